"""Documents: files that all agents share, which take edits and appends under a token cap."""

"""What a policy allows before a run, and what happened after it."""

"""Tasks: a worktree and a branch for work that must touch the same files as other work."""

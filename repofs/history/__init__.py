"""Turns the work of agents into git history, and takes it back."""

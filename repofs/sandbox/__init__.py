"""Confines one command with bubblewrap, so that a view is all it has of the tree."""

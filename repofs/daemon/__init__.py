"""The one process per tree that serves every view."""

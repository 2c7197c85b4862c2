"""`Repo`: every job of the API on one object."""

from repofs.api.base import RepoBase


class Repo(RepoBase):
    """A git working tree and its policy. Safe to share between threads."""

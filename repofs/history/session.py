"""What every operation of the committer is given."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from repofs.history.channel import Channel
from repofs.history.git import Git
from repofs.tree import Tree

if TYPE_CHECKING:
    from repofs.history.workspace import Worktree
    from repofs.policy import Policy


class LiveView(NamedTuple):
    """A view of the main tree that was open when the operation began."""

    agent: str
    write_folders: list[str]
    # Folders bound straight from the disk, and whether each is writable.
    direct: list[tuple[str, bool]]


class Session:
    def __init__(self, tree: Tree, channel: Channel) -> None:
        self.tree = tree
        self.channel = channel
        self.git = Git(tree)
        self.views: list[LiveView] = []
        self.epoch = 0

    @cached_property
    def worktree(self) -> "Worktree":
        from repofs.history.workspace import Worktree

        return Worktree(self.tree)

    @property
    def direct_folders(self) -> set[str]:
        """Where agents write straight to the disk, so that no pause holds them back."""
        return {folder for view in self.views for folder, writable in view.direct if writable}

    def policy(self, file: str) -> "Policy":
        from repofs.policy import load_policy

        return load_policy(Path(file), self.tree)

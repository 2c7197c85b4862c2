"""What every operation of the committer is given."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from repofs.history.channel import Channel
from repofs.history.git import Git
from repofs.tree import Tree

if TYPE_CHECKING:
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

    def policy(self, file: str) -> "Policy":
        from repofs.policy import load_policy

        return load_policy(Path(file), self.tree)

"""What the daemon holds, for its operations to share."""

from collections.abc import Callable
from pathlib import Path

import trio

from repofs.daemon.committer import Committer
from repofs.fs.documents import Documents
from repofs.fs.filesystem import Filesystem
from repofs.fs.view import View
from repofs.history.changes import Changes
from repofs.log import Log
from repofs.policy import Policy, load_policy
from repofs.tree import Tree


class Daemon:
    def __init__(self, tree: Tree, nursery: trio.Nursery) -> None:
        self.tree = tree
        self.nursery = nursery
        self.views: dict[str, View] = {}
        self.runs = 0
        self.stopping = False
        self.log = Log(tree)
        self.changes = Changes(tree)
        self.documents = Documents(tree, self.log)
        self.filesystem = Filesystem(tree, self.changes, self.documents)
        self.paused = self.filesystem.paused
        self.changed = self.filesystem.changed
        self.committer = Committer(self)
        self._news = trio.Event()

    def policy(self, file: str) -> Policy:
        return load_policy(Path(file), self.tree)

    def announce(self) -> None:
        """Wake all who wait for a view, run or connection to come or go."""
        self._news.set()
        self._news = trio.Event()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._news.wait()

    async def agents_finished(self) -> None:
        await self.until(lambda: not self.runs)

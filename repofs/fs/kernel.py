"""Tells the kernel which of its caches are out of date."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from queue import SimpleQueue
from threading import Thread
from typing import Any

import pyfuse3
import trio

from repofs.fs.node import Node

# A notice can be stuck behind a lock that the kernel holds for the very request that waits on it.
_PATIENCE_SECONDS = 2.0
_UNBORN_SECONDS = 1.0

Notice = Callable[[], None]
_invalidate_inode: Any = pyfuse3.invalidate_inode
_invalidate_entry: Any = pyfuse3.invalidate_entry


class Kernel:
    def __init__(self) -> None:
        self.unsettled = False
        self._urgent: list[tuple[int, Notice]] = []
        self._unborn: list[Node] = []
        self._under_way: set[trio.Event] = set()
        self._locked: Counter[int] = Counter()
        self._later: SimpleQueue[Notice] = SimpleQueue()
        self._threads = trio.CapacityLimiter(256)
        Thread(target=self._deliver_forever, daemon=True, name="notices").start()

    def drop_attributes(self, node: Node) -> None:
        if _reached(node):  # never blocks
            node.cached = False
        else:
            # Either forgotten, or our reply to its lookup is still on its way to becoming an inode.
            # It stays marked as cached, so that the next change does not pass it by.
            self._unborn.append(node)
            self.unsettled = True

    def drop_pages(self, node: Node) -> None:
        self._urgent.append((0, partial(_invalidate_inode, node.id)))
        self.unsettled = True

    def drop_name(self, folder: int, name: bytes, urgent: bool) -> None:
        """`urgent` is for a name that would give a wrong answer meanwhile, not just `ESTALE`."""
        notice = partial(_invalidate_entry, folder, name)
        if urgent:
            self._urgent.append((folder, notice))
            self.unsettled = True
        else:
            self._later.put(notice)

    @contextmanager
    def locking(self, folders: tuple[int, ...]) -> Iterator[None]:
        """Marks folders that the kernel keeps locked for a request that is waiting."""
        self._locked += Counter(folders)
        try:
            yield
        finally:
            self._locked -= Counter(folders)

    async def settle_all(self) -> None:
        """Like `settle`, for callers that hold no kernel lock and so can wait without limit."""
        await self.settle(patience=math.inf)
        for delivered in list(self._under_way):
            await delivered.wait()

    async def settle(self, patience: float = _PATIENCE_SECONDS) -> None:
        """Wait until what was asked for so far has taken effect."""
        urgent, unborn = self._urgent, self._unborn
        self._urgent, self._unborn, self.unsettled = [], [], False
        ready = []
        for folder, notice in urgent:
            if folder in self._locked:  # waiting for each other would never end
                self._later.put(notice)
            else:
                ready.append(notice)
        if ready:
            delivered = trio.Event()
            self._under_way.add(delivered)
            trio.lowlevel.spawn_system_task(self._deliver_now, ready, delivered)
            with trio.move_on_after(patience):
                await delivered.wait()
        with trio.move_on_after(_UNBORN_SECONDS):
            while unborn := [node for node in unborn if node.lookups and not _reached(node)]:
                await trio.sleep(0.0005)

    async def _deliver_now(self, notices: list[Notice], delivered: trio.Event) -> None:
        await trio.to_thread.run_sync(_deliver, *notices, limiter=self._threads)
        self._under_way.remove(delivered)
        delivered.set()

    def _deliver_forever(self) -> None:
        while True:
            _deliver(self._later.get())


def _reached(node: Node) -> bool:
    try:
        _invalidate_inode(node.id, True)
    except OSError:
        return False
    return True


def _deliver(*notices: Notice) -> None:
    for notice in notices:
        with suppress(OSError):  # the kernel had already let it go
            notice()

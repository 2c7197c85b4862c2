"""Hears of changes made straight on the disk."""

import os
import select

import trio
from inotify_simple import flags

from repofs.fs.entry import Entry
from repofs.fs.kernel import Kernel
from repofs.fs.mirror import NAME_EVENTS, Mirror

# The views' own changes come back as events too; in batches, most of them fold together.
_BATCH_SECONDS = 0.005
_NAME_EVENTS, _OVERFLOW, _IGNORED = int(NAME_EVENTS), int(flags.Q_OVERFLOW), int(flags.IGNORED)


class Watcher:
    def __init__(self, mirror: Mirror, kernel: Kernel) -> None:
        self._mirror = mirror
        self._kernel = kernel
        self._queue = select.poll()
        self._queue.register(mirror.inotify, select.POLLIN)

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            while True:
                await trio.lowlevel.wait_readable(self._mirror.inotify.fileno())
                self.catch_up()
                if self._kernel.unsettled:
                    nursery.start_soon(self._kernel.settle)
                await trio.sleep(_BATCH_SECONDS)

    def is_quiet(self) -> bool:
        return not self._queue.poll(0)

    def catch_up(self) -> None:
        """Take in every change that was complete before this call."""
        if self.is_quiet():
            return
        changes: dict[tuple[int, str], int] = {}
        for watch, mask, _, name in self._mirror.inotify.read(timeout=0):
            changes[watch, name] = changes.get((watch, name), 0) | mask
        for (watch, name), mask in changes.items():
            if mask & _OVERFLOW:
                self._recheck_all()
            elif folder := self._mirror.watched.get(watch):
                self._apply(folder, os.fsencode(name), mask)

    def _apply(self, folder: Entry, name: bytes, mask: int) -> None:
        mirror = self._mirror
        if mask & _IGNORED:
            self._watch_afresh(folder)
        elif not name:
            mirror.touched(folder)
        elif mask & _NAME_EVENTS:
            mirror.names_changed(folder)
            if entry := folder.children.get(name):
                mirror.recheck(entry)
        elif entry := folder.children.get(name):
            mirror.touched(entry)

    def _watch_afresh(self, folder: Entry) -> None:
        """The folder was deleted, though a new one may have taken its name and inode number."""
        if folder.watch is not None:
            del self._mirror.watched[folder.watch]
            folder.watch = None
        self._mirror.recheck(folder)
        if not folder.gone:
            self._mirror.watch(folder)
            for entry in list(folder.children.values()):
                self._mirror.recheck(entry)

    def _recheck_all(self) -> None:
        for folder in list(self._mirror.watched.values()):
            self._watch_afresh(folder)

"""Holds writers back while the committer or a long rename needs part of the tree still."""

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager
from dataclasses import dataclass, field

import trio

from repofs.fs.entry import Volume
from repofs.fs.retry import Retry


def lineage(path: str) -> Iterator[str]:
    """The path and each folder above it, the root included."""
    while path:
        yield path
        path = path.rpartition("/")[0]
    yield ""


@dataclass(eq=False)
class _Pause:
    volume: Volume
    paths: set[str]
    above: set[str]  # moving one of these would change a paused path too
    writes: bool
    is_move: bool
    over: trio.Event = field(default_factory=trio.Event)


class Gate:
    def __init__(self) -> None:
        self.pauses: list[_Pause] = []

    @asynccontextmanager
    async def closed(self, volume: Volume, paths: list[str], writes: bool) -> AsyncIterator[None]:
        with self._holding(volume, paths, writes, is_move=False):
            for move in [pause for pause in self.pauses if pause.is_move]:
                await move.over.wait()
            yield

    def moving(self, volume: Volume, paths: list[str]) -> AbstractContextManager[None]:
        return self._holding(volume, paths, writes=False, is_move=True)

    @contextmanager
    def _holding(
        self, volume: Volume, paths: list[str], writes: bool, is_move: bool
    ) -> Iterator[None]:
        above = {folder for path in paths for folder in lineage(path)}
        pause = _Pause(volume, set(paths), above, writes, is_move)
        self.pauses.append(pause)
        try:
            yield
        finally:
            self.pauses.remove(pause)
            pause.over.set()

    def check(self, volume: Volume, raw_path: bytes, already_open: bool = False) -> None:
        path = os.fsdecode(raw_path)
        for pause in self.pauses:
            near = path in pause.above or not pause.paths.isdisjoint(lineage(path))
            if near and pause.volume is volume and (pause.writes or not already_open):
                raise Retry(pause.over.wait)

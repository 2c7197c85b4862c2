"""Holds writers back while the committer reads or changes the tree."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import trio

from repofs.fs.retry import Retry


def lineage(path: str) -> Iterator[str]:
    """The path and each folder above it, the root included."""
    while path:
        yield path
        path = path.rpartition("/")[0]
    yield ""


@dataclass(eq=False)
class _Pause:
    paths: set[str]
    above: set[str]  # moving one of these would change a paused path too
    writes: bool
    over: trio.Event = field(default_factory=trio.Event)


class Gate:
    def __init__(self) -> None:
        self.pauses: list[_Pause] = []

    @contextmanager
    def closed(self, paths: list[str] | None, writes: bool) -> Iterator[None]:
        held = {""} if paths is None else set(paths)
        pause = _Pause(held, {folder for path in held for folder in lineage(path)}, writes)
        self.pauses.append(pause)
        try:
            yield
        finally:
            self.pauses.remove(pause)
            pause.over.set()

    def check(self, path: str, already_open: bool = False) -> None:
        for pause in self.pauses:
            near = path in pause.above or not pause.paths.isdisjoint(lineage(path))
            if near and (pause.writes or not already_open):
                raise Retry(pause.over.wait)

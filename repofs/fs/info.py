"""The files of `.repofs/` that tell an agent where it stands."""

import time
from collections.abc import Callable

from repofs.fs.special import SpecialFile, SpecialHandle


class TextFile(SpecialFile):
    def __init__(self, text: Callable[[], str]) -> None:
        self._text = text

    def size(self, pid: int) -> int:
        return len(self._content())

    def modified_ns(self) -> int:
        return time.time_ns()

    def open(self, flags: int, pid: int) -> SpecialHandle:
        return _Snapshot(self._content())

    def _content(self) -> bytes:
        return self._text().encode(errors="backslashreplace")


class _Snapshot(SpecialHandle):
    def __init__(self, content: bytes) -> None:
        self._content = content

    def read(self, offset: int, size: int) -> bytes:
        return self._content[offset : offset + size]

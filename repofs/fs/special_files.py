"""Routes requests on special files to them, and logs what they refuse."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from pyfuse3 import FileInfo, FUSEError

from repofs.errors import Refusal
from repofs.fs.core import Core
from repofs.fs.mirror import stale
from repofs.fs.node import VirtualNode
from repofs.fs.retry import in_thread
from repofs.fs.special import SpecialHandle
from repofs.fs.view import View


def keeps_document(node: VirtualNode, operation: str) -> FUSEError:
    if node.file is None or not node.file.writable:
        return node.view.deny(operation, node.path)
    reason = "a shared document cannot be deleted, emptied, linked or renamed"
    advice = "Append to it, or edit the part that you want changed."
    return node.view.refuse(
        operation, node.path, Refusal(errno.EACCES, reason, advice, "documents")
    )


class SpecialFiles:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._open: dict[int, tuple[VirtualNode, SpecialHandle]] = {}

    def open(self, node: VirtualNode, flags: int, pid: int) -> FileInfo:
        assert node.file is not None
        self._core.handles.check_room(node.view)
        if flags & (os.O_ACCMODE | os.O_TRUNC) and not node.file.writable:
            raise node.view.deny("write", node.path)
        with self._judged(node, "write" if flags & os.O_ACCMODE else "open"):
            handle = node.file.open(flags, pid)
        number = next(self._core.handles.numbers)
        self._open[number] = node, handle
        node.view.open_files += 1
        return FileInfo(number, direct_io=True, keep_cache=False)

    def read(self, number: int, offset: int, size: int) -> bytes:
        with self._using(number, "open") as handle:
            return handle.read(offset, size)

    def write(self, number: int, offset: int, data: bytes) -> int:
        with self._using(number, "write") as handle:
            handle.write(offset, data)
        return len(data)

    def truncate(self, number: int, size: int) -> None:
        with self._using(number, "truncate") as handle:
            handle.truncate(size)

    def flush(self, number: int) -> None:
        with self._using(number, "write") as handle:
            handle.flush()

    def fsync(self, number: int) -> None:
        with self._using(number, "write") as handle:
            slow = handle.fsync()
        if slow is not None:
            raise in_thread(slow, self._open[number][0].view.threads, then_done=True)

    def release(self, number: int) -> None:
        if number in self._open:
            node, handle = self._open.pop(number)
            node.view.open_files -= 1
            with self._judged(node, "write"):
                handle.release()

    def replace(self, node: VirtualNode, content: bytes, pid: int) -> None:
        assert node.file is not None
        with self._judged(node, "write"):
            node.file.replace(content, pid)

    def revoke(self, view: View) -> None:
        for number, (node, handle) in list(self._open.items()):
            if node.view is view:
                del self._open[number]
                handle.abandon()

    @contextmanager
    def _using(self, number: int, operation: str) -> Iterator[SpecialHandle]:
        if number not in self._open:
            raise stale()
        node, handle = self._open[number]
        with self._judged(node, operation):
            yield handle

    @contextmanager
    def _judged(self, node: VirtualNode, operation: str) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            raise node.view.refuse(operation, node.path, refusal) from None

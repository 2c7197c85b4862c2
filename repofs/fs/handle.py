"""Open files, and taking them back."""

import errno
import os
import resource
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import TYPE_CHECKING

from repofs.errors import Refusal
from repofs.fs.entry import Entry
from repofs.fs.kernel import Kernel
from repofs.fs.node import Node

if TYPE_CHECKING:
    from repofs.fs.view import View

_DAEMON_DESCRIPTORS = 256


class FileHandle:
    __slots__ = (
        *(
            "created",
            "entry",
            "fd",
            "flags",
            "logged",
            "node",
            "opened_as",
            "readable",
            "told_size",
            "view",
            "writable",
        ),
    )

    def __init__(self, fd: int, flags: int, node: Node, view: "View", entry: Entry) -> None:
        self.fd = fd
        self.flags = flags
        self.node = node
        self.view = view
        self.entry = entry
        self.opened_as = entry.path  # where it went later may be hidden
        self.readable = True
        self.writable = flags & os.O_ACCMODE != os.O_RDONLY
        self.created = False
        self.logged = False
        # The size that the kernel heard with this descriptor, until it is first used to write.
        self.told_size: int | None = node.size


class Handles:
    def __init__(self, kernel: Kernel) -> None:
        self.numbers = count(1)
        self.files: dict[int, FileHandle] = {}
        self.by_identity: dict[int, list[FileHandle]] = {}
        self._kernel = kernel
        self._capacity = resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _DAEMON_DESCRIPTORS

    def check_room(self, view: "View") -> None:
        # A view may hold as many as are still free, so a hoarder always leaves half to the others.
        if view.open_files >= self._capacity - len(self.files):
            reason = f"this agent already has {view.open_files} files open"
            raise view.refuse("open", "", Refusal(errno.EMFILE, reason, "Close some first."))

    def add(self, handle: FileHandle) -> int:
        number = next(self.numbers)
        self.files[number] = handle
        self.by_identity.setdefault(handle.entry.identity, []).append(handle)
        if handle.writable and any(other.writable for other in handle.node.handles):
            handle.node.crowded = True
        handle.node.handles += (handle,)
        handle.view.open_files += 1
        return number

    def close(self, number: int) -> FileHandle:
        handle = self.files.pop(number)
        node, same_file = handle.node, self.by_identity[handle.entry.identity]
        if len(same_file) == 1:
            del self.by_identity[handle.entry.identity]
            node.handles = ()
        else:
            same_file.remove(handle)
            node.handles = tuple(other for other in node.handles if other is not handle)
        handle.view.open_files -= 1
        os.close(handle.fd)
        return handle

    def of_file(self, identity: int) -> Iterator[FileHandle]:
        return iter(self.by_identity.get(identity, ()))

    def revoke_writing(self, handle: FileHandle) -> None:
        if handle.writable:
            handle.writable = False
            # A descriptor that is open for writing would keep the file out of every barrier.
            with suppress(OSError):
                reader = os.open(f"/proc/self/fd/{handle.fd}", os.O_RDONLY | os.O_NONBLOCK)
                os.dup2(reader, handle.fd, inheritable=False)
                os.close(reader)

    def revoke(self, handle: FileHandle) -> None:
        self.revoke_writing(handle)
        handle.readable = False
        self._kernel.drop_pages(handle.node)

    def revoke_if_moved(self, identity: int) -> None:
        """The file left its name behind our back. If it lives on, it may be anyone's now."""
        for handle in self.of_file(identity):
            if os.fstat(handle.fd).st_nlink:
                self.revoke_writing(handle)

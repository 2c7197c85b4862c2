"""Modes, times, sizes, extended attributes, and what `access` says."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from pyfuse3 import EntryAttributes, FUSEError, RequestContext, SetattrFields, StatvfsData

from repofs.errors import Refusal
from repofs.fs.core import APPEND, WRITE, Core, by_descriptor, check_mode
from repofs.fs.entry import Entry, attributes_of
from repofs.fs.files import Files
from repofs.fs.handle import FileHandle
from repofs.fs.lookup import nameless_attributes
from repofs.fs.mirror import stale
from repofs.fs.node import Node, VirtualNode
from repofs.fs.special_files import SpecialFiles, keeps_document
from repofs.fs.view import View
from repofs.tree import AGENT_MARK

_STATVFS = ("bsize", "frsize", "blocks", "bfree", "bavail", "files", "ffree", "favail", "namemax")
_MARK = os.fsencode(AGENT_MARK)


def _passes_through(name: bytes) -> bool:
    # The other namespaces hold capabilities and ACLs, which could hand out rights.
    return name.startswith(b"user.") and name != _MARK


class Metadata:
    def __init__(self, core: Core, files: Files, special: SpecialFiles, root_fd: int) -> None:
        self._core = core
        self._files = files
        self._special = special
        self._root_fd = root_fd

    @contextmanager
    def _opened(self, node: Node) -> Iterator[tuple[Entry, int, os.stat_result]]:
        """The node's file, by name or else through a descriptor that is open on it."""
        if (entry := node.entry) is not None:
            fd, info = self._core.mirror.open(entry)
            try:
                yield entry, fd, info
            finally:
                os.close(fd)
        elif node.handles and node.handles[0].readable:
            handle = node.handles[0]
            yield handle.entry, handle.fd, os.fstat(handle.fd)
        else:
            raise stale()

    @contextmanager
    def _changing(
        self, node: Node, view: View, operation: str, handle: FileHandle | None = None
    ) -> Iterator[tuple[int, os.stat_result]]:
        with self._opened(node) as (entry, fd, info):
            # Whoever is still writing a new file in an append zone may finish it off.
            finishing = node.level is APPEND and any(own.created for own in node.handles)
            if node.level is not WRITE and not (finishing and operation == "setattr"):
                raise view.deny(
                    operation, view.shown_path(entry.volume, entry.path), entry.is_folder
                )
            writer = handle or next((own for own in node.handles if own.writable), None)
            if writer is not None:
                self._files.check_writable(writer, operation)
            elif node.entry is not None:
                self._core.before_modifying(view, node, entry)
            elif info.st_nlink:
                raise stale()  # it has moved, and may be someone else's now
            yield fd, info
            self._core.mirror.touched(entry, by=node, content=operation == "truncate")
            if writer is None:
                self._core.after_modifying(view, node, entry)
            if writer is None or not writer.logged:
                view.record(operation, entry.volume, entry.path)

    def setattr(
        self,
        id: int,
        wanted: EntryAttributes,
        fields: SetattrFields,
        number: int | None,
        context: RequestContext,
    ) -> EntryAttributes:
        core = self._core
        node = core.node(id)
        if isinstance(node, VirtualNode):
            return self._set_special(node, wanted, fields, number, context.pid)
        handle = None if number is None else core.handles.files.get(number)
        view = handle.view if handle else core.caller(node, context.pid)
        resizing = fields.update_size
        if resizing and node.level is APPEND:
            with self._opened(node) as (_, _, info):
                if wanted.st_size == info.st_size:  # as editors do after writing
                    return self._reply(node, info)
        with self._changing(node, view, "truncate" if resizing else "setattr", handle) as (
            fd,
            info,
        ):
            _check_ordinary(view, node, wanted, fields, info)
            path = by_descriptor(fd)
            if resizing and handle is not None:
                os.ftruncate(handle.fd, wanted.st_size)
                handle.told_size = None
            elif resizing:
                check_mode(info, stat.S_IWUSR)
                os.truncate(path, wanted.st_size)
            if fields.update_uid or fields.update_gid:
                os.chown(path, -1, -1)  # moves only the ctime
            if fields.update_mode:
                os.chmod(path, stat.S_IMODE(wanted.st_mode))
            if fields.update_atime or (fields.update_mtime and not resizing):
                accessed = wanted.st_atime_ns if fields.update_atime else info.st_atime_ns
                modified = wanted.st_mtime_ns if fields.update_mtime else info.st_mtime_ns
                os.utime(path, ns=(accessed, modified))
            info = os.fstat(fd)
            if resizing:
                node.size, node.old_sizes = info.st_size, ()
        return self._reply(node, info)

    def _reply(self, node: Node, info: os.stat_result) -> EntryAttributes:
        return self._core.attributes(node, info) if node.entry else nameless_attributes(node, info)

    def _set_special(
        self,
        node: VirtualNode,
        wanted: EntryAttributes,
        fields: SetattrFields,
        number: int | None,
        pid: int,
    ) -> EntryAttributes:
        """Tools copy a mode or a time back after saving; a document lets that pass unheeded."""
        if node.level is not WRITE or (fields.update_size and number is None):
            raise keeps_document(node, "truncate" if fields.update_size else "setattr")
        if fields.update_size and number is not None:
            self._special.truncate(number, wanted.st_size)
        return node.attributes(pid)

    def access(self, id: int, mask: int, context: RequestContext) -> bool:
        if id not in self._core.nodes:  # the folder of views
            return not mask & os.W_OK
        node = self._core.node(id)
        if isinstance(node, VirtualNode):
            mode = node.attributes(context.pid).st_mode
        elif node.last is not None:
            mode = node.last.st_mode
        else:
            with self._opened(node) as (_, fd, info):
                mode = info.st_mode
                if not os.access(by_descriptor(fd), mask):
                    return False
        if mask & os.W_OK and node.level < APPEND:
            # Tools take EROFS on a folder as a fact to work around, and EACCES as a failure.
            raise FUSEError(errno.EROFS if stat.S_ISDIR(mode) else errno.EACCES)
        return mode >> 6 & mask == mask

    def statfs(self, context: RequestContext) -> StatvfsData:
        real, reply = os.fstatvfs(self._root_fd), StatvfsData()
        for field in _STATVFS:
            setattr(reply, f"f_{field}", getattr(real, f"f_{field}"))
        return reply

    def getxattr(self, id: int, name: bytes, context: RequestContext) -> bytes:
        if not _passes_through(name) or isinstance(node := self._core.node(id), VirtualNode):
            raise FUSEError(errno.ENODATA)
        with self._opened(node) as (_, fd, info):
            check_mode(info, stat.S_IRUSR)
            return os.getxattr(by_descriptor(fd), name)

    def listxattr(self, id: int, context: RequestContext) -> list[bytes]:
        if id not in self._core.nodes or isinstance(node := self._core.node(id), VirtualNode):
            return []
        if node.last is not None and not node.handles:
            return []
        with self._opened(node) as (_, fd, _):
            return list(filter(_passes_through, map(os.fsencode, os.listxattr(by_descriptor(fd)))))

    def setxattr(self, id: int, name: bytes, value: bytes, context: RequestContext) -> None:
        with self._changing_xattr(id, name, context.pid) as path:
            os.setxattr(path, name, value)

    def removexattr(self, id: int, name: bytes, context: RequestContext) -> None:
        with self._changing_xattr(id, name, context.pid) as path:
            os.removexattr(path, name)

    @contextmanager
    def _changing_xattr(self, id: int, name: bytes, pid: int) -> Iterator[bytes]:
        node = self._core.node(id)
        if isinstance(node, VirtualNode) or not _passes_through(name):
            raise FUSEError(errno.ENOTSUP)
        with self._changing(node, self._core.caller(node, pid), "setattr") as (fd, info):
            if not any(own.writable for own in node.handles):  # as root's `cp -a` expects
                check_mode(info, stat.S_IWUSR)
            yield by_descriptor(fd)


def _check_ordinary(
    view: View, node: Node, wanted: EntryAttributes, fields: SetattrFields, info: os.stat_result
) -> None:
    shown = attributes_of(info) if fields.update_uid or fields.update_gid else wanted
    new_owner = (fields.update_uid and wanted.st_uid != shown.st_uid) or (
        fields.update_gid and wanted.st_gid != shown.st_gid
    )
    forbidden = stat.S_ISUID if stat.S_ISDIR(info.st_mode) else stat.S_ISUID | stat.S_ISGID
    if new_owner or (fields.update_mode and wanted.st_mode & forbidden):
        refusal = Refusal(errno.EPERM, "agents cannot set an owner or a setuid bit")
        raise view.refuse("setattr", node.path, refusal)

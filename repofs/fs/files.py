"""Opening, reading and writing files."""

import errno
import mmap
import os
import stat
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial

import trio
from pyfuse3 import FileInfo, FUSEError, RequestContext, notify_store

from repofs.errors import Refusal
from repofs.fs.core import APPEND, HIDDEN, WRITE, Core, by_descriptor, check_mode
from repofs.fs.entry import Entry, settled
from repofs.fs.handle import FileHandle
from repofs.fs.lookup import Retries
from repofs.fs.mirror import stale
from repofs.fs.node import OLD_SIZES, Node, VirtualNode
from repofs.fs.retry import Retry, in_thread
from repofs.fs.special_files import SpecialFiles
from repofs.fs.view import View
from repofs.policy import Level

SET_ID = stat.S_ISUID | stat.S_ISGID
_MODE_BITS = {os.O_RDONLY: 0o400, os.O_WRONLY: 0o200, os.O_RDWR: 0o600, os.O_ACCMODE: 0o600}
_EXECUTING = 0x20  # the kernel's own open, for execve
_SENT_AHEAD_BYTES = 128 * 1024


def disk_flags(flags: int, level: Level) -> int:
    """After a cached `O_SYNC` write the kernel asks for an fsync, which can wait in a thread."""
    return flags & (os.O_ACCMODE | (os.O_SYNC if level is APPEND else 0))


def _send_ahead(node: Node, fd: int, size: int) -> bool:
    """Fill the kernel's cache now, sparing the request to read. Only for a node that nobody has
    open: otherwise its pages may be locked by a request that waits for us."""
    try:
        content = os.pread(fd, size, 0)
        notify_store(node.id, 0, content)
    except OSError:
        return False
    return len(content) == size


def _is_append(handle: FileHandle, offset: int, length: int) -> bool:
    """The kernel sends an append at its own idea of the end, which may be old. Other writes on such
    a descriptor come from a mapping, in whole pages up to the end, or follow an `F_SETFL`."""
    node = handle.node
    if offset == node.size:
        return True
    ends = (*node.old_sizes, *(own.told_size for own in node.handles if own.writable))
    last_page = offset + length == node.size and offset not in ends
    pages = offset % mmap.PAGESIZE == 0 and (length % mmap.PAGESIZE == 0 or last_page)
    mapped = pages and handle.flags & os.O_RDWR
    return bool(node.old_sizes or node.crowded) and not mapped


def _true_writer(revoked: FileHandle, offset: int, length: int) -> FileHandle:
    """The kernel writes mapped pages back through any one descriptor that has mapped the file.
    On a shared node that may be a closed view's, while the pages are a live peer's."""
    node = revoked.node
    whole = offset % mmap.PAGESIZE == 0 and (
        length % mmap.PAGESIZE == 0 or offset + length == node.size
    )
    if not (whole and node.shared and revoked.flags & os.O_RDWR) or revoked.view.live:
        return revoked
    return next((own for own in node.handles if own.writable and own.flags & os.O_RDWR), revoked)


class Files:
    def __init__(self, core: Core, retries: Retries, special: SpecialFiles) -> None:
        self._core = core
        self._retries = retries
        self._special = special
        self._files = core.handles.files

    def open(self, id: int, flags: int, context: RequestContext) -> FileInfo:
        node, pid = self._core.node(id), context.pid
        if isinstance(node, VirtualNode):
            return self._special.open(node, flags, pid)
        view = self._core.caller(node, pid)
        try:
            opened = self.open_node(node, view, flags, pid)
        except FUSEError as error:
            if error.errno == errno.ESTALE:
                self._retries.note(self._retries.opening, pid)
            raise
        if pid in self._retries.opening:
            self._retries.finish_open(pid)
        return opened

    def open_node(self, node: Node, view: View, flags: int, pid: int) -> FileInfo:
        core, entry = self._core, node.entry
        core.handles.check_room(view)
        changing = flags & (os.O_ACCMODE | os.O_TRUNC)
        if entry is not None:
            if not entry.volume.governed:
                self._prepare_graft(view, entry, pid)
            if changing:
                self._check_may_change(node, view, entry, flags)
                core.before_modifying(view, node, entry)
        try:
            entry, fd, info = self._open_on_disk(node, view, flags, pid)
        except BlockingIOError:  # the committer holds a lease on it for an instant
            raise Retry(partial(trio.sleep, 0.001)) from None
        try:
            needed = _MODE_BITS[flags & os.O_ACCMODE] | (stat.S_IWUSR if changing else 0)
            check_mode(info, 0 if flags & _EXECUTING else needed)
            if changing and info.st_mode & SET_ID:
                os.fchmod(fd, stat.S_IMODE(info.st_mode) & ~SET_ID)
            if flags & os.O_TRUNC and node.level is WRITE:
                os.truncate(by_descriptor(fd), 0)
                node.size, node.old_sizes = 0, ()
                core.mirror.touched(entry, by=node, content=True)
                view.record("truncate", entry.volume, entry.path)
        except BaseException:
            os.close(fd)
            raise
        if view.log_reads and flags & os.O_ACCMODE != os.O_WRONLY:
            view.record_read(entry, "open")
        unchanged = node.pages == info.st_ctime_ns
        if not unchanged:
            node.pages = settled(info.st_ctime_ns)
            if info.st_size != node.size and not flags & os.O_TRUNC:
                core.mirror.touched(entry)  # changed on disk, and inotify has yet to say so
            elif not (changing or node.handles) and 0 < info.st_size <= _SENT_AHEAD_BYTES:
                unchanged = _send_ahead(node, fd, info.st_size)
        return self.register(FileHandle(fd, flags, node, view, entry), unchanged)

    def register(self, handle: FileHandle, keep_cache: bool) -> FileInfo:
        node = handle.node
        # Past the page cache a write arrives whole, and with no request for its security label.
        # A descriptor that can read too may be mapped, which needs the cache.
        direct = handle.writable and (
            handle.flags & (os.O_ACCMODE | os.O_DSYNC) == os.O_WRONLY or node.level is APPEND
        )
        number = self._core.handles.add(handle)
        self._core.hints.give(node.id)
        return FileInfo(number, direct, keep_cache)

    def _prepare_graft(self, view: View, entry: Entry, pid: int) -> None:
        graft = view.grafts.get(entry.volume)
        hook = graft.before_open if graft else None
        if hook and (work := hook(os.fsdecode(entry.path), pid)):
            raise Retry(partial(self._then_catch_up, work, view, entry))

    async def _then_catch_up(self, work: Awaitable[None], view: View, entry: Entry) -> None:
        try:
            await work
        except Refusal as refusal:
            raise view.refuse("open", view.shown_path(entry.volume, entry.path), refusal) from None
        self._core.watcher.catch_up()

    def _check_may_change(self, node: Node, view: View, entry: Entry, flags: int) -> None:
        if node.level is WRITE:
            return
        if node.level is not APPEND or (
            flags & os.O_TRUNC and self._core.mirror.stat(entry).st_size
        ):
            raise view.deny("write", view.shown_path(entry.volume, entry.path))

    def _open_on_disk(
        self, node: Node, view: View, flags: int, pid: int
    ) -> tuple[Entry, int, os.stat_result]:
        # O_NONBLOCK: the name may have become a FIFO.
        mode = disk_flags(flags, node.level) | os.O_NONBLOCK
        while (entry := node.entry) is not None:
            with suppress(FUSEError):
                return entry, *self._core.mirror.open(entry, mode)
        # No name leads here any more: reopen it for /proc/self/fd, or for a second attempt.
        source = pinned = self._retries.pinned(pid, node)
        if source is None and node.handles and (node.last is not None or node.shared):
            source = node.handles[0].entry, node.handles[0].fd
        if source is None or not all(handle.readable for handle in node.handles):
            raise stale()
        entry, fd = source
        info = os.fstat(fd)
        if flags & (os.O_ACCMODE | os.O_TRUNC) and (node.level is not WRITE or info.st_nlink):
            raise stale()  # it has moved, and may be someone else's now
        hidden = view.place_of(entry.volume, entry.path).file is HIDDEN
        if info.st_nlink and (hidden or (node.peers and not pinned)):
            raise stale()  # or out of sight of whichever peer is calling
        return entry, os.open(by_descriptor(fd), mode), info

    def read(self, number: int, offset: int, size: int) -> bytes:
        handle = self._files.get(number)
        if handle is None:
            return self._special.read(number, offset, size)
        if not handle.readable:
            raise stale()
        return os.pread(handle.fd, size, offset)

    def write(self, number: int, offset: int, data: bytes) -> int:
        handle = self._files.get(number)
        if handle is None:
            return self._special.write(number, offset, data)
        if not handle.writable:
            handle = _true_writer(handle, offset, len(data))
        node, entry = handle.node, handle.entry
        self.check_writable(handle, "write")
        appending = handle.flags & os.O_APPEND and _is_append(handle, offset, len(data))
        if node.level is APPEND and not appending:
            if offset != os.fstat(handle.fd).st_size:
                raise handle.view.deny("write", os.fsdecode(entry.path))
            appending = True
        written = os.pwritev(handle.fd, (data,), offset, os.RWF_APPEND if appending else 0)
        handle.told_size = None
        if offset == node.size:
            node.old_sizes = ()
            node.crowded = node.crowded and len(node.handles) > 1
        elif appending and offset < node.size:
            node.old_sizes = (
                offset + written,
                *node.old_sizes[:OLD_SIZES],
            )
        node.size = max(node.size, offset + written)
        self._core.mirror.touched(entry, by=node, content=True)
        if not handle.logged:
            handle.logged = True
            handle.view.record("write", entry.volume, entry.path)
        return written

    def check_writable(self, handle: FileHandle, operation: str) -> None:
        entry = handle.entry
        if self._core.gate.pauses:
            self._core.gate.check(entry.volume, entry.path, already_open=True)
        if not handle.writable:
            reason = "the file was moved, rolled back or taken from you after you opened it"
            refusal = Refusal(errno.EACCES, reason, "Open it again by name.")
            raise handle.view.refuse(operation, os.fsdecode(handle.opened_as), refusal)

    def flush(self, number: int) -> None:
        if number not in self._files:
            self._special.flush(number)

    def fsync(self, number: int, data_only: bool) -> None:
        handle = self._files.get(number)
        if handle is None:
            return self._special.fsync(number)
        sync = partial(os.fdatasync if data_only else os.fsync, handle.fd)
        raise in_thread(sync, handle.view.threads, then_done=True)

    def release(self, number: int) -> None:
        if number not in self._files:
            return self._special.release(number)
        handle = self._core.handles.close(number)
        entry = handle.entry
        others = handle.node.handles
        if handle.writable and not any(own.writable and own.view is handle.view for own in others):
            self._core.after_modifying(handle.view, handle.node, entry)
        if not entry.nodes:
            self._core.mirror.prune(entry)

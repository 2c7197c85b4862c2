"""Listing folders."""

import errno
import os
import stat
from bisect import bisect
from typing import Any

import pyfuse3
from pyfuse3 import FUSEError, ReaddirToken, RequestContext

from repofs.fs.core import HIDDEN, Core
from repofs.fs.entry import CACHED_SECONDS, Entry, settled
from repofs.fs.lookup import Lookups, is_visible
from repofs.fs.mirror import stale
from repofs.fs.node import Node, VirtualNode, virtual_attributes
from repofs.fs.retry import in_thread

# A folder this large on disk is read in a thread.
_LARGE_FOLDER_BYTES = 256 * 1024
_DOTS = (b".", b"..")
_reply: Any = pyfuse3.readdir_reply


def _offset_after(name: bytes) -> int:
    """Depends on the name alone. A reader may begin in the kernel's cached listing and come to us
    midway, when that is evicted; a position in a list would then skip or repeat names."""
    return (hash(name) >> 2) + (1 << 61) + len(_DOTS) + 1


class _Listing:
    """The names as they stood when this reader first asked, in the order of their offsets."""

    __slots__ = ("names", "node", "read_in_thread")

    def __init__(self, node: Node | None) -> None:
        self.node = node
        self.names: tuple[bytes, ...] = ()
        self.read_in_thread: tuple[bytes, ...] | None = None


class Listings:
    def __init__(self, core: Core, lookups: Lookups) -> None:
        self._core = core
        self._lookups = lookups
        self._open: dict[int, _Listing] = {}
        self._readers: dict[Node | None, int] = {}

    def opendir(self, id: int, context: RequestContext) -> int:
        core = self._core
        core.watcher.catch_up()
        node = None if id == pyfuse3.ROOT_INODE else core.node(id)
        if node is not None and not isinstance(node, VirtualNode) and node.last is None:
            entry = node.entry
            if entry is None:
                raise stale()
            known = entry.attributes or core.mirror.describe(entry, core.mirror.stat(entry))
            if not known.st_mode & stat.S_IRUSR:
                raise FUSEError(errno.EACCES)
            self._let_kernel_cache(node, known.st_ctime_ns)
            if node.view.log_reads:
                node.view.record_read(entry, "list")
        number = next(core.handles.numbers)
        self._open[number] = _Listing(node)
        self._readers[node] = self._readers.get(node, 0) + 1
        return number

    def _let_kernel_cache(self, node: Node, ctime_ns: int) -> None:
        if node.pages == ctime_ns:
            self._core.hints.give(node.id, keep_listing=True)
        elif node not in self._readers and settled(ctime_ns):
            # With no other reader, which could fill the cache from an older listing.
            node.pages = ctime_ns if self._core.hints.give(node.id) else None

    def releasedir(self, number: int) -> None:
        node = self._open.pop(number).node
        if (others := self._readers.pop(node) - 1) > 0:
            self._readers[node] = others

    def fsyncdir(self, number: int, data_only: bool) -> None:
        node = self._open[number].node
        if node is not None and node.entry is not None:
            fd, _ = self._core.mirror.open(node.entry, os.O_RDONLY | os.O_DIRECTORY)
            raise in_thread(lambda: _sync_and_close(fd), node.view.threads, then_done=True)

    def readdir(self, number: int, start: int, token: ReaddirToken) -> None:
        listing = self._open[number]
        node = listing.node
        if node is not None and not node.view.live:
            raise stale()
        if start == 0 or not listing.names:
            listing.names = (*_DOTS, *sorted(self._names(listing), key=hash))
        names = listing.names
        first = (
            start if start <= len(_DOTS) else bisect(names, start, len(_DOTS), key=_offset_after)
        )
        if first < len(names):
            self._send(node, names, first, token)

    def _names(self, listing: _Listing) -> tuple[bytes, ...]:
        node = listing.node
        if node is None:
            return tuple(self._core.views)
        names = () if node.entry is None else self._names_on_disk(listing, node, node.entry)
        if extras := node.extras:
            listed = (n for n, e in extras.items() if not isinstance(e, VirtualNode) or e.listed)
            names = (*(name for name in names if name not in extras), *listed)
        return names

    def _names_on_disk(self, listing: _Listing, node: Node, folder: Entry) -> tuple[bytes, ...]:
        if (names := listing.read_in_thread) is not None:
            listing.read_in_thread = None
            return names
        self._core.watcher.catch_up()
        if folder.listing is not None:
            return tuple(folder.listing)
        fd, info = self._core.mirror.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        if info.st_size > _LARGE_FOLDER_BYTES:

            def read() -> None:
                listing.read_in_thread = _list_and_close(fd)

            raise in_thread(read, node.view.threads)
        names = _list_and_close(fd)
        if folder.watch is not None:
            folder.listing = dict.fromkeys(names)
        return names

    def _send(
        self, folder: Node | None, names: tuple[bytes, ...], start: int, token: ReaddirToken
    ) -> None:
        parent = folder and folder.entry
        fd = None
        try:
            for index in range(start, len(names)):
                name = names[index]
                offset = index + 1 if index < len(_DOTS) else _offset_after(name)
                if index < len(_DOTS) or not (folder and parent) or name in (folder.extras or ()):
                    if not self._send_unusual(folder, name, token, offset):
                        return
                    continue
                entry = parent.children.get(name)
                node = entry and entry.nodes.get(folder.view)
                attributes = entry and entry.attributes
                if not (node and attributes):
                    place = folder.place.child(os.fsdecode(name))
                    if place.file is HIDDEN and place.folder is HIDDEN:
                        continue
                    if entry and attributes and name != b".git":
                        if (place.folder if entry.is_folder else place.file) is HIDDEN:
                            continue
                    else:
                        fd = self._core.mirror.open(parent)[0] if fd is None else fd
                        try:
                            info = os.lstat(name, dir_fd=fd)
                        except FileNotFoundError:
                            continue
                        if not is_visible(place, parent, fd, name, info):
                            continue
                        entry = self._core.mirror.child(parent, name, info)
                        attributes = self._core.mirror.describe(entry, info)
                    node = self._core.node_for(folder.view, entry, place)
                attributes.st_ino = node.id
                uncached = node.shared or parent.watch is None or not parent.searchable
                attributes.entry_timeout = 0 if uncached else CACHED_SECONDS
                if not _reply(token, name, attributes, offset):
                    if not node.lookups:
                        self._core.drop(node)
                    return
                node.tell_size(attributes.st_size)
                node.lookups += 1
                node.cached = True
        finally:
            if fd is not None:
                os.close(fd)

    def _send_unusual(self, folder: Node | None, name: bytes, token: ReaddirToken, at: int) -> bool:
        """Send a name that is not in the folder on disk. False if there was no room for it."""
        if name in _DOTS:  # the kernel counts no reference for these
            above = folder and folder.entry and folder.entry.parent
            node = above.nodes.get(folder.view) if folder and above and name == b".." else folder
            dot = virtual_attributes(node.id if node else pyfuse3.ROOT_INODE, stat.S_IFDIR, 0)
            return bool(_reply(token, name, dot, at))
        try:
            attributes = self._lookups.extra(folder, name, pid=0)
        except (FUSEError, FileNotFoundError):
            return True
        sent = bool(_reply(token, name, attributes, at))
        if not sent:
            self._core.forget([(attributes.st_ino, 1)])
        return sent


def _list_and_close(fd: int) -> tuple[bytes, ...]:
    try:
        return tuple(os.listdir(b"/proc/self/fd/%d" % fd))
    finally:
        os.close(fd)


def _sync_and_close(fd: int) -> None:
    try:
        os.fsync(fd)
    finally:
        os.close(fd)

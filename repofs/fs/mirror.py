"""Keeps entries, and through them the kernel's caches, true to the disk.

The kernel caches names and attributes for an hour, and missing names not at all. A change
invalidates the attributes of every other node of that file. A node whose name is gone answers
`ESTALE`, on which the kernel looks the path up again.
"""

import errno
import os
import stat
from contextlib import suppress
from typing import TYPE_CHECKING

import pyfuse3
from inotify_simple import INotify, flags

from repofs.fs.entry import CACHED_SECONDS, Entry, Volume, attributes_of, identity
from repofs.fs.handle import Handles
from repofs.fs.kernel import Kernel
from repofs.fs.node import Node

if TYPE_CHECKING:
    from repofs.fs.view import View

NAME_EVENTS = flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO
_EVENTS = NAME_EVENTS | flags.MODIFY | flags.ATTRIB | flags.CLOSE_WRITE | flags.EXCL_UNLINK
_VANISHED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


def stale() -> pyfuse3.FUSEError:
    return pyfuse3.FUSEError(errno.ESTALE)


class Mirror:
    def __init__(self, kernel: Kernel, handles: Handles) -> None:
        self.inotify = INotify(nonblocking=True)
        self.watched: dict[int, Entry] = {}
        self._kernel = kernel
        self._handles = handles
        self._by_identity: dict[int, Entry] = {}

    def open(self, entry: Entry, mode: int = os.O_PATH) -> tuple[int, os.stat_result]:
        """A descriptor for the very file that `entry` knew, or else `ESTALE`."""
        try:
            fd = entry.open(mode)
        except OSError as error:
            if error.errno not in (*_VANISHED, errno.EISDIR, errno.ENXIO):
                raise
        else:
            info = os.fstat(fd)
            if identity(info) == entry.identity:
                return fd, info
            os.close(fd)
        self.removed(entry)
        raise stale()

    def stat(self, entry: Entry) -> os.stat_result:
        fd, info = self.open(entry)
        os.close(fd)
        return info

    def child(self, folder: Entry, name: bytes, info: os.stat_result) -> Entry:
        """The entry for a name just seen on disk, with its attributes brought up to date."""
        entry = folder.children.get(name)
        if entry is not None and entry.identity != identity(info):
            self.removed(entry)
            entry = None
        if entry is None:
            entry = Entry(folder.volume, folder, name, info)
            self._join_twins(entry)
            folder.children[name] = entry
            if entry.is_folder:
                self.watch(entry)
        return entry

    def resolve(self, volume: Volume, path: bytes) -> tuple[Entry, os.stat_result]:
        entry, info = volume.root, os.fstat(volume.fd)
        for name in path.split(b"/") if path else ():
            fd, _ = self.open(entry)
            try:
                info = os.lstat(name, dir_fd=fd)
            finally:
                os.close(fd)
            entry = self.child(entry, name, info)
        return entry, info

    def describe(self, entry: Entry, info: os.stat_result) -> pyfuse3.EntryAttributes:
        """Attributes for the kernel, which may keep them only if we would hear of a change."""
        attributes = attributes_of(info)
        if entry.is_folder and entry.searchable != bool(info.st_mode & stat.S_IXUSR):
            entry.searchable, entry.listing = not entry.searchable, None
            for child in entry.children.values():  # the kernel checks no mode on a cached name
                for view in child.nodes:
                    self.drop_name(child, view, urgent=False)
        heard = entry.parent is None or entry.parent.watch is not None
        attributes.entry_timeout = CACHED_SECONDS if heard else 0
        # A write through another name of the file would tell only that name's folder.
        if heard and (entry.watch is not None if entry.is_folder else info.st_nlink == 1):
            attributes.attr_timeout = CACHED_SECONDS
            entry.attributes = attributes
        else:
            attributes.attr_timeout = 0
        return attributes

    def watch(self, folder: Entry) -> None:
        """Out of watches, the folder is simply never cached."""
        with suppress(OSError):
            fd = folder.open()
            try:
                watch = self.inotify.add_watch(f"/proc/self/fd/{fd}", _EVENTS | flags.ONLYDIR)
            finally:
                os.close(fd)
            if self.watched.setdefault(watch, folder) is folder:
                folder.watch = watch

    def touched(self, entry: Entry, by: Node | None = None, content: bool = False) -> None:
        """The file changed. The kernel already knows it of the node it was changed `by`."""
        for name in entry.twins or (entry,):
            name.attributes = None
            for node in name.nodes.values():
                if node is not by:
                    if content and node.handles:
                        self._kernel.drop_pages(node)
                    elif node.cached:
                        self._kernel.drop_attributes(node)

    def names_changed(self, folder: Entry, by: Node | None = None) -> None:
        folder.listing = None
        self.touched(folder, by)

    def recheck(self, entry: Entry) -> None:
        """Compare one entry with the disk, after something else may have changed it."""
        if not entry.gone:
            with suppress(pyfuse3.FUSEError, OSError):
                self.stat(entry)
            self.names_changed(entry)

    def removed(self, top: Entry, by: "View | None" = None) -> None:
        """The name is gone, or now belongs to another file."""
        if top.parent is None or top.gone:
            return
        for view, node in top.nodes.items():
            if view is not by:
                # With a descriptor open we cannot tell fstat from stat, so the name must go first.
                self.drop_name(top, view, urgent=bool(node.handles))
        del top.parent.children[top.name]
        top.parent.listing = None
        for entry in top.subtree():
            if by is None:
                self._handles.revoke_if_moved(entry.identity)
            self._discard(entry)
            for view, node in list(entry.nodes.items()):
                seen = view is by or node.shared
                twin = next((t for t in entry.twins or () if node in t.nodes.values()), None)
                if seen and twin is not None:
                    node.entry = twin
                else:
                    self.cut(node)
            if entry.twins:
                self.touched(entry.twins[0])
            entry.nodes.clear()

    def drop_name(self, entry: Entry, view: "View", urgent: bool) -> None:
        folder = entry.parent and entry.parent.nodes.get(view)
        if folder and not entry.nodes[view].shared:  # shared names are never cached
            self._kernel.drop_name(folder.id, entry.name, urgent)

    def cut(self, node: Node) -> None:
        """Part a node from all its names. Its open descriptors go on working."""
        entry, node.entry = node.entry, None
        if entry is None:
            return
        node.former = entry
        for name in (entry, *(entry.twins or ())):
            for view in list(name.nodes) if node.shared else (node.view,):
                if name.nodes.get(view) is node:
                    del name.nodes[view]
        if node.cached and node.lookups and node.last is None:
            self._kernel.drop_attributes(node)

    def prune(self, entry: Entry) -> None:
        """Forget an entry that nothing needs, and the folders above that only it needed."""
        while entry.parent and not (entry.gone or entry.nodes or entry.children):
            if entry.identity in self._handles.by_identity:
                return
            del entry.parent.children[entry.name]
            if not entry.parent.children:
                entry.parent.children = {}  # a dict never shrinks by itself
                entry.parent.listing = None
            self._discard(entry)
            entry = entry.parent

    def compact(self) -> None:
        self._by_identity = dict(self._by_identity.items())
        for entry in self._by_identity.values():
            entry.nodes = dict(entry.nodes.items())

    def release(self, volume: Volume) -> None:
        for entry in volume.root.subtree():
            self._discard(entry)
            for node in list(entry.nodes.values()):
                node.cached = False
                self.cut(node)
        os.close(volume.fd)

    def _join_twins(self, entry: Entry) -> None:
        known = self._by_identity.get(entry.identity)
        if known is not None:
            # It may be a name that has gone unnoticed, and whose inode number was used again.
            for name in list(known.twins or (known,)):
                self.recheck(name)
        known = self._by_identity.setdefault(entry.identity, entry)
        if known is not entry and not entry.is_folder:
            known.twins = entry.twins = known.twins or [known]
            known.twins.append(entry)

    def _discard(self, entry: Entry) -> None:
        entry.gone = True
        if entry.twins:
            entry.twins.remove(entry)
        if self._by_identity.get(entry.identity) is entry:
            if entry.twins:
                self._by_identity[entry.identity] = entry.twins[0]
            else:
                del self._by_identity[entry.identity]
        if entry.watch is not None:
            del self.watched[entry.watch]
            with suppress(OSError):  # a deleted folder takes its watch with it
                self.inotify.rm_watch(entry.watch)
            entry.watch = None

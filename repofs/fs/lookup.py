"""Finding names and reading attributes."""

import errno
import os
import stat
import time
from contextlib import suppress

import pyfuse3
from pyfuse3 import EntryAttributes, FUSEError, RequestContext

from repofs.beneath import is_missing
from repofs.fs.core import HIDDEN, Core, check_mode, is_operators_git, look
from repofs.fs.entry import Entry, attributes_of
from repofs.fs.mirror import stale
from repofs.fs.node import Borrowed, Node, VirtualNode, virtual_attributes
from repofs.policy import Place

_RETRY_SECONDS = 1.0
# Never cached: a file made straight on the disk must be found by the very next open.
_MISSING = EntryAttributes()
_MISSING.entry_timeout = 0


class Retries:
    """The kernel repeats a call once after `ESTALE`. Should the file be replaced again in between,
    the second attempt must still get an answer, so we remember who is on a second attempt."""

    def __init__(self) -> None:
        self.statting: dict[int, float] = {}
        self.opening: dict[int, float] = {}
        self._pins: dict[int, tuple[Node, Entry, int]] = {}

    def note(self, calls: dict[int, float], pid: int) -> None:
        now = time.monotonic()
        for old in [other for other, since in calls.items() if now - since > _RETRY_SECONDS]:
            del calls[old]
            self.unpin(old)
        calls[pid] = now

    def pin(self, pid: int, node: Node, entry: Entry, fd: int) -> None:
        self.unpin(pid)
        self._pins[pid] = node, entry, fd

    def pinned(self, pid: int, node: Node) -> tuple[Entry, int] | None:
        pin = self._pins.get(pid)
        return pin[1:] if pin and pin[0] is node else None

    def unpin(self, pid: int) -> None:
        if pin := self._pins.pop(pid, None):
            os.close(pin[2])

    def finish_open(self, pid: int) -> None:
        self.opening.pop(pid, None)
        self.unpin(pid)


def is_visible(place: Place, folder: Entry, fd: int, name: bytes, info: os.stat_result) -> bool:
    level = place.folder if stat.S_ISDIR(info.st_mode) else place.file
    return level is not HIDDEN and not is_operators_git(folder, fd, name)


class Lookups:
    def __init__(self, core: Core) -> None:
        self._core = core
        self.retries = Retries()

    def lookup(self, folder_id: int, name: bytes, context: RequestContext) -> EntryAttributes:
        core, pid = self._core, context.pid
        if folder_id == pyfuse3.ROOT_INODE:
            return self.extra(None, name, pid)
        folder = core.node(folder_id)
        view, parent = folder.view, folder.entry
        if folder.extras and name in folder.extras:
            return self.extra(folder, name, pid)
        if parent is None:
            raise FUSEError(errno.ENOENT) if isinstance(folder, VirtualNode) else stale()
        if name not in parent.children and parent.searchable and self._is_missing(parent, name):
            return _MISSING
        fd, folder_info = core.mirror.open(parent)
        try:
            check_mode(folder_info, stat.S_IXUSR)
            info = look(fd, name)
            if info is None:
                if name in parent.children:
                    core.mirror.removed(parent.children[name])
                return _MISSING
            place = folder.place.child(os.fsdecode(name))
            if not is_visible(place, parent, fd, name, info):
                path = os.fsdecode(parent.below(name))
                raise view.deny("lookup", path, stat.S_ISDIR(info.st_mode), errno.ENOENT)
        finally:
            os.close(fd)
        entry = core.mirror.child(parent, name, info)
        node = core.node_for(view, entry, place)
        if pid in self.retries.opening and not entry.is_folder:
            with suppress(OSError):
                self.retries.pin(pid, node, entry, entry.open())
        return core.introduce(node, view, info, pid)

    def _is_missing(self, folder: Entry, name: bytes) -> bool:
        """Most lookups that reach us are for missing names, since the kernel keeps the others."""
        if folder.listing is not None and self._core.watcher.is_quiet():
            return name not in folder.listing
        return is_missing(folder.volume.fd, folder.below(name))

    def extra(self, folder: Node | None, name: bytes, pid: int) -> EntryAttributes:
        """Look up a name that is not in the folder on disk; with no folder, a view's root."""
        core = self._core
        view = folder.view if folder else core.views.get(name)
        if view is None:
            raise FUSEError(errno.ENOENT)
        root = Borrowed(view.volumes[0], b"", view.agent.root)
        extra = (folder.extras or {}).get(name) if folder else root
        if extra is None:
            raise FUSEError(errno.ENOENT)
        if isinstance(extra, VirtualNode):
            attributes = extra.attributes(pid)
            core.nodes[extra.id] = extra
            extra.lookups += 1
            return attributes
        entry, info = core.mirror.resolve(extra.volume, extra.path)
        attributes = core.introduce(core.node_for(view, entry, extra.place), view, info, pid)
        if not entry.is_folder:
            attributes.entry_timeout = 0  # no folder of this view would hear of its removal
        return attributes

    def getattr(self, id: int, context: RequestContext) -> EntryAttributes:
        core = self._core
        if id == pyfuse3.ROOT_INODE:
            return virtual_attributes(id, stat.S_IFDIR | 0o500, 0)
        node = core.node(id)
        if (entry := node.entry) is not None:
            try:
                return core.attributes(node, core.mirror.stat(entry))
            except PermissionError:  # a folder above it has been closed since it was opened
                if not node.handles:
                    raise
            except FUSEError:
                if node.entry is not None:  # another of its names is left
                    return self.getattr(id, context)
        if isinstance(node, VirtualNode):
            return node.attributes(context.pid)
        if node.handles:
            return nameless_attributes(node, os.fstat(node.handles[0].fd))
        if node.last is not None:
            return node.last
        return self._successor(node, context.pid)

    def _successor(self, node: Node, pid: int) -> EntryAttributes:
        """A stat of a name that the kernel still takes for a file that is gone."""
        since = self.retries.statting.pop(pid, 0.0)
        former = node.former
        if time.monotonic() - since > _RETRY_SECONDS or former is None or former.is_folder:
            self.retries.note(self.retries.statting, pid)
            raise stale()
        self.retries.statting[pid] = since
        entry, info = self._core.mirror.resolve(former.volume, former.path)
        same_type = entry.identity & 15 == former.identity & 15
        if not same_type or node.view.place_of(entry.volume, entry.path).file is HIDDEN:
            raise stale()
        return nameless_attributes(node, info)

    def readlink(self, id: int, context: RequestContext) -> bytes:
        node = self._core.node(id)
        if node.entry is None:
            raise stale()
        fd, _ = self._core.mirror.open(node.entry)
        try:
            if node.view.log_reads:
                node.view.record_read(node.entry, "readlink")
            return os.readlink(b"", dir_fd=fd)
        finally:
            os.close(fd)


def nameless_attributes(node: Node, info: os.stat_result) -> EntryAttributes:
    attributes = attributes_of(info)
    attributes.st_ino = node.id
    attributes.attr_timeout = 0
    node.tell_size(info.st_size)
    return attributes

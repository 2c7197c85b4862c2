"""What all handlers share: the nodes that the kernel knows, and the one way into the tree."""

import ctypes
import errno
import os
import stat
from itertools import count
from typing import NamedTuple

import pyfuse3
from pyfuse3 import EntryAttributes, FUSEError

from repofs.fs.entry import IS_ROOT, Entry
from repofs.fs.gate import Gate
from repofs.fs.handle import Handles
from repofs.fs.hints import Hints
from repofs.fs.kernel import Kernel
from repofs.fs.mirror import Mirror, stale
from repofs.fs.node import Node, VirtualNode
from repofs.fs.recorder import How, Recorder
from repofs.fs.retry import in_thread
from repofs.fs.special import SpecialFile
from repofs.fs.view import View
from repofs.fs.watcher import Watcher
from repofs.policy import Level, Place
from repofs.tree import made_by_agent

# An inode number is the disk's, with the view's slot below it: it stays the same when the kernel
# forgets the file and asks again.
SLOT_BITS = 10
FIRST_VIEW_SLOT = 2
_SHARED_SLOT = 1
_ID_MASK = (1 << 62) - 1
_ID_STEP = 1 << 42
_PIDS_KEPT = 4096
_WORTH_COMPACTING = 50_000
HIDDEN, READ, APPEND, WRITE = Level.HIDDEN, Level.READ, Level.APPEND, Level.WRITE


class Spot(NamedTuple):
    """A name that a view is about to change, with an open descriptor for its folder."""

    folder: Node
    parent: Entry
    fd: int
    name: bytes
    place: Place
    info: os.stat_result | None  # what is there now

    @property
    def path(self) -> bytes:
        return self.parent.below(self.name)

    @property
    def shown(self) -> str:
        return self.folder.view.shown_path(self.parent.volume, self.path)

    def level_of(self, info: os.stat_result) -> Level:
        return self.place.folder if stat.S_ISDIR(info.st_mode) else self.place.file

    def __enter__(self) -> "Spot":
        return self

    def __exit__(self, *exception: object) -> None:
        os.close(self.fd)


def by_descriptor(fd: int, name: bytes = b"") -> bytes:
    """A path for calls that take no descriptor. It leads to that very file or folder."""
    return b"/proc/self/fd/%d/%s" % (fd, name) if name else b"/proc/self/fd/%d" % fd


def look(folder_fd: int, name: bytes) -> os.stat_result | None:
    try:
        return os.lstat(name, dir_fd=folder_fd)
    except FileNotFoundError:
        return None


def is_operators_git(folder: Entry, fd: int, name: bytes) -> bool:
    return (
        name == b".git"
        and folder.volume.governed
        and not made_by_agent(os.fsdecode(by_descriptor(fd, name)))
    )


def check_mode(info: os.stat_result, owner_bits: int) -> None:
    if IS_ROOT and info.st_mode & owner_bits != owner_bits:
        raise FUSEError(errno.EACCES)


class Core:
    def __init__(self, changes: Recorder) -> None:
        self.kernel = Kernel()
        self.handles = Handles(self.kernel)
        self.mirror = Mirror(self.kernel, self.handles)
        self.watcher = Watcher(self.mirror, self.kernel)
        self.hints = Hints()
        self.gate = Gate()
        self.changes = changes
        self.nodes: dict[int, Node] = {}
        self.views: dict[bytes, View] = {}
        self._dropped = 0
        self._virtual_ids = count(1 << SLOT_BITS, 1 << SLOT_BITS)
        # A shared node is looked up anew for each use, which tells us whose thread is calling.
        self._callers: dict[int, View | None] = {}

    def node(self, id: int) -> Node:
        node = self.nodes.get(id)
        if node is None:
            raise FUSEError(errno.EACCES if id == pyfuse3.ROOT_INODE else errno.ESTALE)
        if not (node.view.live or node.shared):
            raise stale()
        return node

    def caller(self, node: Node, pid: int) -> View:
        """Whom to name for a request. On a shared node this decides no right: all have `write`."""
        if not node.shared:
            return node.view
        # With no lookup, the call came by a descriptor: a revoked one, unless none is open.
        view = self._callers.get(pid) or min(
            (handle.view for handle in node.handles), key=lambda v: v.live, default=node.view
        )
        if view is None or not view.live:
            raise stale()
        return view

    def forget_callers(self, view: View) -> None:
        """Its threads stay refused, without keeping the closed view in memory."""
        self._callers.update({pid: None for pid, own in self._callers.items() if own is view})

    def virtual(
        self, view: View, path: str, file: SpecialFile | None = None, listed: bool = True
    ) -> VirtualNode:
        node = VirtualNode(next(self._virtual_ids), view, path, file, listed)
        node.extras = view.extras.setdefault(os.fsencode(path), {}) if file is None else None
        return node

    def node_for(self, view: View, entry: Entry, place: Place) -> Node:
        """This view's node for a visible entry."""
        node = entry.nodes.get(view)
        if node is not None:
            return node
        level = place.folder if entry.is_folder else place.file
        shared = place.common and level is WRITE and not entry.is_folder
        if shared or entry.twins:
            others = (other for name in entry.twins or (entry,) for other in name.nodes.values())
            alike = (other for other in others if (other.level, other.shared) == (level, shared))
            node = next((other for other in alike if shared or other.view is view), None)
        if node is None:
            id = (entry.number << SLOT_BITS | (_SHARED_SLOT if shared else view.slot)) & _ID_MASK
            while id in self.nodes or id == pyfuse3.ROOT_INODE:
                id += _ID_STEP
            node = self.nodes[id] = Node(id, view, entry, place, level)
            node.shared = shared
            if entry.is_folder:
                node.extras = view.extras_in(entry)
        elif node.view is not view:
            node.peers = True
            # The kernel may never forget a shared node, so closed views are dropped here.
            for closed in [v for v, its in entry.nodes.items() if its is node and not v.live]:
                del entry.nodes[closed]
        entry.nodes[view] = node
        return node

    def introduce(self, node: Node, view: View, info: os.stat_result, pid: int) -> EntryAttributes:
        """The reply that gives the kernel one more reference to a node."""
        attributes = self.attributes(node, info)
        node.lookups += 1
        if node.shared:
            attributes.entry_timeout = 0
            if len(self._callers) > _PIDS_KEPT:
                del self._callers[next(iter(self._callers))]
            self._callers[pid] = view
        return attributes

    def attributes(self, node: Node, info: os.stat_result) -> EntryAttributes:
        assert node.entry is not None
        attributes = self.mirror.describe(node.entry, info)
        attributes.st_ino = node.id
        node.cached = True
        node.tell_size(info.st_size)
        return attributes

    def forget(self, references: list[tuple[int, int]]) -> None:
        for id, times in references:
            node = self.nodes.get(id)
            if node is not None:
                node.lookups -= times
                if node.lookups <= 0:
                    self.drop(node)
        if self._dropped > max(_WORTH_COMPACTING, len(self.nodes)):
            self._compact()

    def _compact(self) -> None:
        """Give memory back: neither dicts nor the C allocator shrink by themselves."""
        self._dropped = 0
        self.nodes = dict(self.nodes.items())
        self.mirror.compact()
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc only
            trim(0)

    def drop(self, node: Node) -> None:
        del self.nodes[node.id]
        self._dropped += 1
        if (entry := node.entry) is not None:
            self.mirror.cut(node)
            for name in list(entry.twins or (entry,)):
                self.mirror.prune(name)

    def reach(self, folder_id: int, name: bytes, operation: str) -> Spot:
        """Every change to a name starts here. No symlink is followed on the way to its folder."""
        folder = self.node(folder_id)
        parent, text = folder.entry, os.fsdecode(name)
        if parent is None:
            if isinstance(folder, VirtualNode):
                raise folder.view.deny(operation, f"{folder.path}/{text}")
            raise stale()
        if self.gate.pauses:
            self.gate.check(parent.volume, parent.below(name))
        fd, folder_info = self.mirror.open(parent)
        try:
            check_mode(folder_info, 0o300)
            info = look(fd, name)
            spot = Spot(folder, parent, fd, name, folder.place.child(text), info)
            if info and is_operators_git(parent, fd, name):
                raise folder.view.deny(operation, spot.shown)
        except BaseException:
            os.close(fd)
            raise
        return spot

    def before_change(self, view: View, spot: Spot, how: How) -> None:
        """Let history keep what the file holds, before this agent changes it."""
        if spot.parent.volume.recorded and not spot.place.scratch:
            self.keep(view, spot.path, spot.fd, spot.name, how)

    def before_modifying(self, view: View, node: Node, entry: Entry) -> None:
        if self.gate.pauses:
            self.gate.check(entry.volume, entry.path)
        for name, place in self._names_of(view, node, entry):
            if name.volume.recorded and name.parent and not (place.scratch or name.is_folder):
                fd, _ = self.mirror.open(name.parent)
                try:
                    self.keep(view, name.path, fd, name.name, "modify")
                finally:
                    os.close(fd)

    def after_modifying(self, view: View, node: Node, entry: Entry) -> None:
        for name, place in self._names_of(view, node, entry):
            self.after_change(view, name, place)

    def _names_of(self, view: View, node: Node, entry: Entry) -> list[tuple[Entry, Place]]:
        """A write changes the file under each hard link, and the kernel does not say which."""
        names = [(entry, node.place)]
        for twin in entry.twins or ():
            if twin is not entry and twin.nodes.get(view) is node:
                names.append((twin, view.agent.place(os.fsdecode(twin.path))))
        return names

    def keep(self, view: View, path: bytes, fd: int, name: bytes, how: How) -> None:
        slow = self.changes.before(view.agent, os.fsdecode(path), fd, name, how)
        if slow is not None:
            raise in_thread(slow, view.threads)

    def after_change(self, view: View, entry: Entry, place: Place) -> None:
        """Let history tell this agent's change from whatever is done to the file next."""
        if (
            entry.volume.recorded
            and entry.parent
            and not (place.scratch or entry.gone or entry.is_folder)
        ):
            fd, _ = self.mirror.open(entry.parent)
            try:
                self.changes.after(view.agent, os.fsdecode(entry.path), fd, entry.name)
            finally:
                os.close(fd)

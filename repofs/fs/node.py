"""What the kernel holds: inodes, each with the rights of the view it belongs to."""

import os
import stat
from typing import TYPE_CHECKING, NamedTuple, cast

import pyfuse3

from repofs.fs.entry import CACHED_SECONDS, OWNER, Entry, Volume
from repofs.fs.special import SpecialFile
from repofs.policy import Level, Place

if TYPE_CHECKING:
    from repofs.fs.handle import FileHandle
    from repofs.fs.view import View

OLD_SIZES = 64


class _Everywhere:
    """Stands in for the policy where it does not apply."""

    common = document = scratch = shelters = False

    def __init__(self, level: Level) -> None:
        self.file = self.folder = level
        self.may_make_folder = level is Level.WRITE

    def child(self, name: str) -> "_Everywhere":
        return self


ALL_WRITABLE = cast(Place, _Everywhere(Level.WRITE))
ALL_READABLE = cast(Place, _Everywhere(Level.READ))


class Borrowed(NamedTuple):
    """A name in a view that stands for a path of another volume."""

    volume: Volume
    path: bytes
    place: Place


class Node:
    """Belongs to one view, except that the writers of a scratch or shared file share one node:
    only then does the kernel make their locks and mappings meet."""

    __slots__ = (
        *(
            "cached",
            "crowded",
            "entry",
            "extras",
            "former",
            "handles",
            "id",
            "last",
            "level",
            "lookups",
            "old_sizes",
            "pages",
        ),
        *("peers", "place", "shared", "size", "view"),
    )

    def __init__(self, id: int, view: "View", entry: Entry | None, place: Place, level: Level):
        self.id = id
        self.view = view
        self.entry = entry  # None once the node no longer stands for a name on disk
        self.former: Entry | None = None
        self.place = place
        self.level = level
        self.shared = False
        self.peers = False  # a second view has been given this shared node
        self.lookups = 0
        self.cached = False  # the kernel may hold its attributes
        self.size = 0  # as the kernel last heard it
        self.old_sizes: tuple[int, ...] = ()  # which the kernel may still be appending at
        # Two writers have had it open. The kernel takes the size in the reply to a `create`
        # however late that arrives, so any offset may now be an append.
        self.crowded = False
        self.pages: int | None = None  # the ctime at which the kernel's cached content was good
        self.handles: tuple[FileHandle, ...] = ()
        self.extras: dict[bytes, Extra] | None = None
        # Set once the name was removed in a way that the kernel saw, so no path leads here.
        self.last: pyfuse3.EntryAttributes | None = None

    def tell_size(self, size: int) -> None:
        if size != self.size:
            if self.lookups:
                self.old_sizes = (self.size, *self.old_sizes[:OLD_SIZES])
            self.size = size

    @property
    def path(self) -> str:
        return "" if self.entry is None else os.fsdecode(self.entry.path)


class VirtualNode(Node):
    """A special file, or without `file` a read-only folder of nothing but extras."""

    __slots__ = ("file", "listed", "shown_path")

    def __init__(self, id: int, view: "View", path: str, file: SpecialFile | None, listed: bool):
        writable = file is not None and file.writable
        super().__init__(id, view, None, ALL_READABLE, Level.WRITE if writable else Level.READ)
        self.file = file
        self.listed = listed
        self.shown_path = path

    @property
    def path(self) -> str:
        return self.shown_path

    def attributes(self, pid: int) -> pyfuse3.EntryAttributes:
        if self.file is None:
            return virtual_attributes(self.id, stat.S_IFDIR | 0o555, self.view.since_ns)
        mode = stat.S_IFREG | (0o644 if self.file.writable else 0o444)
        attributes = virtual_attributes(self.id, mode, self.file.modified_ns())
        attributes.st_size = self.file.size(pid)
        attributes.st_blocks = -(-attributes.st_size // 512)
        return attributes


def virtual_attributes(id: int, mode: int, time_ns: int) -> pyfuse3.EntryAttributes:
    attributes = pyfuse3.EntryAttributes()
    attributes.st_ino = id
    attributes.st_mode = mode
    attributes.st_uid, attributes.st_gid = OWNER
    attributes.st_atime_ns = attributes.st_mtime_ns = attributes.st_ctime_ns = time_ns
    attributes.entry_timeout = CACHED_SECONDS
    attributes.attr_timeout = 0
    return attributes


Extra = Borrowed | VirtualNode

"""What the daemon knows of the disk. One `Entry` per name serves every view."""

import os
import stat
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pyfuse3

from repofs.beneath import FOLDER, open_beneath

if TYPE_CHECKING:
    from repofs.fs.node import Node
    from repofs.fs.view import View

# A root daemon passes every permission check, so it applies the owner's mode bits itself.
IS_ROOT = os.geteuid() == 0
OWNER = os.geteuid(), os.getegid()
CACHED_SECONDS = 3600.0
_CLOCK_TICK_NS = 20_000_000


def settled(ctime_ns: int) -> int | None:
    """The timestamp, unless it is so recent that another change could leave it as it is."""
    return ctime_ns if time.time_ns() - ctime_ns > _CLOCK_TICK_NS else None


def identity(info: os.stat_result) -> int:
    """Equal for two names of one file. The type is part of it, since inode numbers are reused."""
    return (info.st_dev << 64 | info.st_ino) << 4 | info.st_mode >> 12


def attributes_of(info: os.stat_result) -> pyfuse3.EntryAttributes:
    attributes = pyfuse3.EntryAttributes()
    attributes.st_mode = info.st_mode
    attributes.st_nlink = info.st_nlink
    attributes.st_size = info.st_size
    attributes.st_blocks = info.st_blocks
    attributes.st_atime_ns = info.st_atime_ns
    attributes.st_mtime_ns = info.st_mtime_ns
    attributes.st_ctime_ns = info.st_ctime_ns
    if not IS_ROOT:  # under root, agents stand in for the owner of every file
        attributes.st_uid = info.st_uid
        attributes.st_gid = info.st_gid
    return attributes


class Volume:
    """A folder that views are cut from: the tree, a task's worktree, or a graft."""

    def __init__(self, folder: Path, governed: bool, recorded: bool = False) -> None:
        self.fd = os.open(folder, FOLDER)
        self.governed = governed  # the policy and the log apply
        self.recorded = recorded  # barriers commit it
        self.users = 0
        self.root = Entry(self, None, b"", os.fstat(self.fd))


class Entry:
    __slots__ = (
        *("attributes", "children", "gone", "identity", "is_folder", "listing", "name"),
        *("nodes", "number", "parent", "path", "searchable", "twins", "volume", "watch"),
    )

    def __init__(
        self, volume: Volume, parent: "Entry | None", name: bytes, info: os.stat_result
    ) -> None:
        self.volume = volume
        self.parent = parent
        self.name = name
        self.path: bytes = b"" if parent is None else parent.below(name)
        self.identity = identity(info)
        self.number = info.st_ino
        self.is_folder = stat.S_ISDIR(info.st_mode)
        self.searchable = True
        self.gone = False
        self.nodes: dict[View, Node] = {}
        self.children: dict[bytes, Entry] = {}
        self.twins: list[Entry] | None = None  # every known name of this file, if it has several
        self.watch: int | None = None
        # Both are kept only while inotify would tell us of a change.
        self.attributes: pyfuse3.EntryAttributes | None = None
        self.listing: dict[bytes, None] | None = None

    def below(self, name: bytes) -> bytes:
        return self.path + b"/" + name if self.path else name

    def open(self, flags: int = os.O_PATH) -> int:
        return open_beneath(self.volume.fd, self.path, flags | os.O_NOFOLLOW)

    def subtree(self) -> Iterator["Entry"]:
        """This entry and all known below it, parents first."""
        pending = [self]
        while pending:
            entry = pending.pop()
            yield entry
            pending.extend(entry.children.values())

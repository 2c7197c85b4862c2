"""Reads the tree without following a symlink, and never takes a half-written file for whole."""

import errno
import fcntl
import os
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from repofs.beneath import FOLDER, open_beneath
from repofs.history.content import IN_MEMORY_BYTES, Content
from repofs.history.copies import keep_copy
from repofs.history.paths import join, split

READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
# Before Linux 6.13, two changes this close together may get the same timestamp.
_TICK_NS = 20_000_000

Stamp = list[int]


class Busy(Exception):
    """The file is being written."""


class Listing(NamedTuple):
    files: list[str]  # and symlinks
    folders: list[str]
    specials: list[str]  # FIFOs and sockets


def stamp(info: os.stat_result) -> Stamp:
    """Changes with a file's content or mode, but not when it is linked or moved."""
    return [info.st_ino, info.st_mode, info.st_size, info.st_mtime_ns]


def is_file(info: os.stat_result | None) -> bool:
    return info is not None and (stat.S_ISREG(info.st_mode) or stat.S_ISLNK(info.st_mode))


def is_folder(info: os.stat_result | None) -> bool:
    return info is not None and stat.S_ISDIR(info.st_mode)


def age_ns(info: os.stat_result) -> int:
    return abs(time.time_ns() - info.st_ctime_ns)


def just_changed(info: os.stat_result) -> bool:
    return age_ns(info) < _TICK_NS


def has_writer(fd: int) -> bool:
    """Whether any process, in a view or not, has this file open for writing."""
    try:
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        # Other errors mean another user's file, or a filesystem without leases.
        return error.errno == errno.EAGAIN
    fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    return False


@contextmanager
def owned(fd: int) -> Iterator[int]:
    try:
        yield fd
    finally:
        os.close(fd)


class Disk:
    def __init__(self, root: Path, spool: Path) -> None:
        self._root = os.open(root, FOLDER)
        self._spool = spool

    def close(self) -> None:
        os.close(self._root)

    def open(self, path: str, flags: int = FOLDER) -> int:
        return open_beneath(self._root, os.fsencode(path), flags)

    def make_folder(self, path: str) -> int:
        with suppress(FileNotFoundError):
            return self.open(path)
        fd = self.open("")
        for name in path.split("/"):
            with owned(fd) as parent:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=parent)
                fd = open_beneath(parent, os.fsencode(name))
        return fd

    def stat(self, path: str) -> os.stat_result | None:
        try:
            with owned(self.open(path, os.O_PATH | os.O_NOFOLLOW)) as fd:
                return os.fstat(fd)
        except OSError as error:
            if error.errno in ABSENT:
                return None
            raise

    def list(self, folder: str, opened: Callable[[str, int], None] | None = None) -> Listing:
        """Empty if the folder is gone or unreadable. `opened` is called before it is read."""
        found = Listing([], [], [])
        try:
            with owned(self.open(folder, os.O_RDONLY | os.O_DIRECTORY)) as fd:
                if opened:
                    opened(folder, fd)
                with os.scandir(fd) as entries:
                    for entry in entries:
                        if entry.is_file(follow_symlinks=False) or entry.is_symlink():
                            kind = found.files
                        else:
                            kind = found.folders if entry.is_dir() else found.specials
                        kind.append(join(folder, entry.name))
        except OSError as error:
            if error.errno not in (*ABSENT, errno.EACCES):
                raise
        return found

    def walk(self, path: str, enter: Callable[[str], bool] = lambda folder: True) -> Listing:
        """The file at `path`, or everything below it; parents come before their children."""
        if is_file(self.stat(path)):
            return Listing([path], [], [])
        found = self.list(path)
        for folder in found.folders:
            if enter(folder):
                for everything, more in zip(found, self.list(folder), strict=True):
                    everything += more
        return found

    def read(self, path: str, whole: bool) -> tuple[Content, os.stat_result] | None:
        """The file or symlink at `path`. With `whole`, raises `Busy` if it may be half-written."""
        info = self.stat(path)
        if info is None or not is_file(info):
            return None
        try:
            if stat.S_ISLNK(info.st_mode):
                folder, name = split(path)
                with owned(self.open(folder)) as fd:
                    return Content(info.st_mode, os.readlink(os.fsencode(name), dir_fd=fd)), info
            with owned(self.open(path, READ)) as fd:
                return self._read_open(fd, whole)
        except OSError as error:
            if error.errno not in (*ABSENT, errno.EINVAL, errno.ENXIO):
                raise
            if whole:  # it was swapped for something else just now
                raise Busy from None
            return None

    def _read_open(self, fd: int, whole: bool) -> tuple[Content, os.stat_result] | None:
        info = os.fstat(fd)
        if not stat.S_ISREG(info.st_mode):
            return None
        # The lease is not held while reading: that would stall writers, or fail those that
        # open without blocking. Looking before and after tells as much.
        if whole and has_writer(fd):
            raise Busy
        data: bytes | Path
        if info.st_size > IN_MEMORY_BYTES:
            data = self._spool / keep_copy(fd, self._spool)
        else:
            data = os.pread(fd, info.st_size, 0)
        if whole:
            if has_writer(fd):
                raise Busy
            now = os.fstat(fd)
            if (stamp(now), now.st_ctime_ns) != (stamp(info), info.st_ctime_ns):
                raise Busy
            in_doubt = isinstance(data, bytes) and just_changed(info)
            if in_doubt and os.pread(fd, info.st_size + 1, 0) != data:
                raise Busy
        return Content(info.st_mode, data), info

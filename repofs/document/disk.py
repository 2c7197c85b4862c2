"""The document's file in the tree: replaced whole, without losing what the operator writes.

A new version is exchanged with the file, not renamed over it. The displaced file then shows
whether the operator got in between our last look and the exchange, and it is kept for as long as
someone still has it open for writing.
"""

import ctypes
import errno
import fcntl
import os
import signal
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from repofs.beneath import open_beneath
from repofs.document.changes import to_bytes, to_text
from repofs.document.rules import MAX_BYTES
from repofs.errors import Refusal

# Room for an operator's text that is over every cap, so that agents can still shrink it.
MAX_READ_BYTES = 4 * MAX_BYTES
# An open that found the old file just before the exchange has this long to complete.
GRACE_SECONDS = 0.25
SWEEP_BATCH = 8

_AT_FDCWD = -100
_RENAME_NOREPLACE = 1
_RENAME_EXCHANGE = 2
_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_renameat2 = ctypes.CDLL(None, use_errno=True).renameat2


class Look(NamedTuple):
    text: str
    being_written: bool


@dataclass
class Displaced:
    file: Path
    base: str
    since: float
    suspect: bool = False  # seen changed, or open for writing


class DiskFile:
    def __init__(self, root_fd: int, path: str, swap_folder: Path) -> None:
        self._root_fd = root_fd
        self._path = path
        self._parent, _, self._name = os.fsencode(path).rpartition(b"/")
        self._swap_folder = swap_folder
        swap_folder.mkdir(mode=0o700, exist_ok=True)
        self._known: tuple[int, ...] | None = None
        self._status: os.stat_result | None = None
        self.displaced: list[Displaced] = []

    @contextmanager
    def _folder(self, make: bool = False) -> Iterator[int]:
        if make:
            self._make_parents()
        try:
            fd = open_beneath(self._root_fd, self._parent)
        except OSError as error:
            if error.errno in (errno.ELOOP, errno.ENOTDIR):
                raise self._unusable("is below a symlink or a file") from None
            raise
        try:
            yield fd
        finally:
            os.close(fd)

    def _make_parents(self) -> None:
        names = self._parent.split(b"/") if self._parent else []
        for depth, name in enumerate(names):
            with suppress(OSError):  # opening the folder reports whatever matters
                above = open_beneath(self._root_fd, b"/".join(names[:depth]))
                try:
                    os.mkdir(name, dir_fd=above)
                finally:
                    os.close(above)

    def _unusable(self, why: str) -> Refusal:
        advice = f"The operator must make it a plain file of at most {MAX_READ_BYTES:,} bytes"
        return Refusal(errno.EIO, f"the document {self._path} {why}", advice)

    def create(self) -> None:
        with self._folder(make=True) as folder, suppress(FileExistsError):
            os.close(os.open(self._name, os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder))

    def look(self) -> Look | None:
        """The file's text, or None if it is as we last knew it. A missing file is empty."""
        try:
            with self._folder() as folder:
                status = os.stat(self._name, dir_fd=folder, follow_symlinks=False)
                if _signature(status) == self._known:
                    return None
                if not stat.S_ISREG(status.st_mode):
                    raise self._unusable("is not a plain file")
                if status.st_size > MAX_READ_BYTES:
                    raise self._unusable("is too large")
                look = _look_at(os.open(self._name, _READ, dir_fd=folder))
        except FileNotFoundError:
            self._known = self._status = None
            return Look("", False)
        self._status = status
        self._known = None if look.being_written else _signature(status)
        return look

    def is_empty_since(self, moment: float) -> bool:
        self.look()
        self.forget()
        return bool(self._status and not self._status.st_size and self._status.st_mtime < moment)

    def forget(self) -> None:
        """Make the next `look` read the file."""
        self._known = None

    def stage(self, number: int, text: str) -> None:
        """Write version `number` aside, ready for `install`."""
        file = self._swap_folder / str(number)
        try:
            self._fill(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666), text)
        except OSError:
            self.unstage(number)
            raise

    def unstage(self, number: int) -> None:
        (self._swap_folder / str(number)).unlink(missing_ok=True)

    def _fill(self, fd: int, text: str) -> None:
        with open(fd, "wb") as file:
            if self._status:
                with suppress(PermissionError):
                    os.fchown(fd, self._status.st_uid, self._status.st_gid)
                os.fchmod(fd, self._status.st_mode & 0o777)
            file.write(to_bytes(text))

    def install(self, number: int, text: str, previous: str) -> None:
        """Put the staged version in the place of the file, which should hold `previous`."""
        staged = self._swap_folder / str(number)
        # Not the signature of the file once in place: that could already be the operator's next.
        self._known = None
        with self._folder(make=self._status is None) as folder:
            code = errno.EEXIST
            while code == errno.EEXIST:
                code = self._rename(staged, folder, _RENAME_EXCHANGE)
                if not code:
                    self._watch(staged, previous)
                elif code == errno.ENOENT:
                    code = self._rename(staged, folder, _RENAME_NOREPLACE)
            if code in (errno.EXDEV, errno.EINVAL):
                self._replace_plainly(folder, text)
                staged.unlink()
            elif code:
                raise OSError(code, os.strerror(code), self._path)

    def _rename(self, staged: Path, folder: int, flag: int) -> int:
        failed = _renameat2(_AT_FDCWD, bytes(staged), folder, self._name, flag)
        return ctypes.get_errno() if failed else 0

    def _replace_plainly(self, folder: int, text: str) -> None:
        """For a git folder on another filesystem, or a filesystem that cannot exchange."""
        beside = b".repofs-document.tmp"
        with suppress(FileNotFoundError):
            os.unlink(beside, dir_fd=folder)
        fd = os.open(beside, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder)
        try:
            self._fill(fd, text)
            os.rename(beside, self._name, src_dir_fd=folder, dst_dir_fd=folder)
        except OSError:
            os.unlink(beside, dir_fd=folder)
            raise

    def _watch(self, file: Path, base: str) -> None:
        suspect = _look_at_swapped(file) != Look(base, False)
        self.displaced.append(Displaced(file, base, time.monotonic(), suspect))

    def leftovers(self) -> list[tuple[int, str]]:
        """The number and text of each staged or displaced file that an earlier daemon left."""
        files = sorted(self._swap_folder.iterdir(), key=lambda file: int(file.name))
        looks = ((int(file.name), _look_at_swapped(file)) for file in files)
        return [(number, look.text) for number, look in looks if look]

    def adopt(self, number: int, base: str) -> None:
        self._watch(self._swap_folder / str(number), base)

    def late_writes(self, sweep: bool) -> Iterator[tuple[str, str]]:
        """(before, after) for each displaced file that the operator changed and has closed.

        The file is dropped once the caller asks for the next. Files that have given no cause
        for suspicion are looked at only in a `sweep`, when their time of grace is over.
        """
        expired = time.monotonic() - GRACE_SECONDS
        due = (
            [one for one in self.displaced if not one.suspect and one.since < expired]
            if sweep
            else []
        )
        for entry in [one for one in self.displaced if one.suspect] + due[:SWEEP_BATCH]:
            look = _look_at_swapped(entry.file)
            if look and look.being_written:
                entry.suspect = True
                continue
            if look and look.text != entry.base:
                yield entry.base, look.text
            self.displaced.remove(entry)
            if look:
                entry.file.unlink()

    def sync(self) -> None:
        with suppress(FileNotFoundError, Refusal), self._folder() as folder:
            sync_file(self._name, folder)
            sync_file(b".", folder)


def sync_file(path: bytes, folder: int | None = None) -> None:
    fd = os.open(path, _READ, dir_fd=folder)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def _signature(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _look_at_swapped(file: Path) -> Look | None:
    """None for what is no text of ours to merge; it is left where it lies."""
    try:
        status = file.lstat()
        if stat.S_ISREG(status.st_mode) and status.st_size <= MAX_READ_BYTES:
            return _look_at(os.open(file, _READ))
    except (FileNotFoundError, PermissionError):
        pass
    return None


def _look_at(fd: int) -> Look:
    with open(fd, "rb", buffering=0) as file:
        being_written = False
        try:
            # A read lease is refused while anyone has the file open for writing, and holds back
            # new writers until we close. Their signal must be one that is ignored by default.
            fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError as error:
            being_written = error.errno == errno.EAGAIN
        return Look(to_text(file.readall()), being_written)

"""Changes files in the tree. Every function may be run again after a crash halfway through."""

import errno
import os
import shutil
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from repofs.history.copies import copy_content
from repofs.history.disk import ABSENT, READ, Disk, has_writer, is_folder, owned
from repofs.history.paths import split

_SIBLING = ".repofs-new"
_FULL = (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def noting_failure(path: str, failures: list[str]) -> Iterator[None]:
    """One file must not hold up the rest. A full disk does, until a later try."""
    try:
        yield
    except OSError as error:
        if error.errno in _FULL:
            raise
        failures.append(f"{path} ({error.strerror})")


@contextmanager
def _parent(disk: Disk, path: str, make: bool = False) -> Iterator[tuple[int, str]]:
    """The folder that holds `path`, made writable meanwhile if its owner had locked it."""
    folder, name = split(path)
    with owned(disk.make_folder(folder) if make else disk.open(folder)) as fd:
        mode = stat.S_IMODE(os.fstat(fd).st_mode)
        locked = not mode & stat.S_IWUSR
        if locked:
            os.chmod(_through(fd), mode | stat.S_IWUSR)
        try:
            yield fd, name
        finally:
            if locked:
                os.chmod(_through(fd), mode)


def _through(fd: int) -> str:
    return f"/proc/self/fd/{fd}"


def remove(disk: Disk, path: str, displaced: Path) -> None:
    """The old file goes to `displaced`, in case it was written after it was saved."""
    with _parent(disk, path) as (folder, name):
        try:
            os.rename(name, displaced, src_dir_fd=folder)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            os.unlink(name, dir_fd=folder)


def put(disk: Disk, path: str, staged: Path, displaced: Path) -> None:
    """Readers see the old file or the new one. The old one stays at hand as `displaced`."""
    staged.lstat()  # if it is missing, fail before touching anything
    if is_folder(disk.stat(path)):
        clear_folders(disk, [path, *disk.walk(path).folders], keep=())
    with _parent(disk, path, make=True) as (folder, name):
        with suppress(OSError):
            os.link(name, displaced, src_dir_fd=folder, follow_symlinks=False)
        try:
            os.rename(staged, name, dst_dir_fd=folder)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            if staged.is_symlink():
                _clear_sibling(folder)
                os.symlink(os.readlink(staged), _SIBLING, dir_fd=folder)
                os.rename(_SIBLING, name, src_dir_fd=folder, dst_dir_fd=folder)
            else:
                with open(staged, "rb") as source:
                    _replace_with_copy(source.fileno(), folder, name)
            staged.unlink()


def _clear_sibling(folder: int) -> None:
    with suppress(FileNotFoundError):
        os.unlink(_SIBLING, dir_fd=folder)


def _replace_with_copy(source: int, folder: int, name: str) -> None:
    _clear_sibling(folder)
    with owned(os.open(_SIBLING, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)) as fd:
        copy_content(source, fd)
        shutil.copystat(_through(source), _through(fd))
    os.rename(_SIBLING, name, src_dir_fd=folder, dst_dir_fd=folder)


def clear_folders(disk: Disk, folders: Iterable[str], keep: Collection[str]) -> list[str]:
    """Remove those of `folders` that are empty but for FIFOs and sockets, and return them."""
    removed = []
    for path in sorted(set(folders) - {"", *keep}, reverse=True):
        with suppress(OSError):
            inside = disk.list(path)
            if not inside.files and not inside.folders:
                for special in inside.specials:
                    unlink(disk, special)
                with _parent(disk, path) as (folder, name):
                    os.rmdir(name, dir_fd=folder)
                removed.append(path)
    return removed


def unlink(disk: Disk, path: str) -> None:
    with _parent(disk, path) as (folder, name):
        os.unlink(name, dir_fd=folder)


def copy_folder(disk: Disk, source: str, target: str) -> None:
    """A new folder like `source`: a descriptor for the old one then leads nowhere near it."""
    with owned(disk.make_folder(target)) as new:
        try:
            with owned(disk.open(source)) as old:
                shutil.copystat(_through(old), _through(new))
        except OSError as error:
            if error.errno not in ABSENT:
                raise


def move(disk: Disk, source: str, target: str, always_copy: bool) -> None:
    """Move a file so that no descriptor or hard link from before can write to it."""
    if disk.stat(target) is None and disk.stat(source) is not None:
        with _parent(disk, source) as (old, name), _parent(disk, target, make=True) as (new, _):
            os.rename(name, split(target)[1], src_dir_fd=old, dst_dir_fd=new)
    info = disk.stat(target)
    if info and stat.S_ISREG(info.st_mode):
        with _parent(disk, target) as (folder, name), owned(disk.open(target, READ)) as fd:
            if always_copy or info.st_nlink > 1 or has_writer(fd):
                _replace_with_copy(fd, folder, name)

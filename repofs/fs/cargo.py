"""What a rename carries along, and whether it may."""

import errno
import os
import stat
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pyfuse3 import FUSEError

from repofs.beneath import open_beneath
from repofs.errors import Refusal
from repofs.fs.core import WRITE, Spot, is_operators_git
from repofs.fs.entry import Volume
from repofs.fs.names import check_no_detour, check_plain_if_git_reads
from repofs.policy import Place, same_writers


class Moving(NamedTuple):
    old_path: bytes
    new_path: bytes
    old_place: Place
    new_place: Place
    info: os.stat_result

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.info.st_mode)

    @property
    def stays_writable(self) -> bool:
        before, after = self.old_place, self.new_place
        if self.is_folder:
            return before.folder is after.folder is WRITE
        return before.file is after.file is WRITE and not (before.document or after.document)


def cargo(old: Spot, info: os.stat_result, new: Spot, mail: bool = False) -> Iterator[Moving]:
    """All that would move. Raises unless each is writable before and after; `mail` need not be."""
    view = old.folder.view
    check_plain_if_git_reads(new.name, info.st_mode)
    top = Moving(old.path, new.path, old.place, new.place, info)
    if not (top.stays_writable or mail):
        raise view.deny("rename", new.shown, top.is_folder)
    if view.leaves_direct(old.parent.volume, old.path, new.path):
        raise FUSEError(errno.EXDEV)
    for item in _with_contents(old, top) if old.parent.volume.governed else ():
        if item is not top and not item.stays_writable:
            raise _cannot_move(old)
        check_no_detour(new, item.new_place, item.info.st_mode)
        if not item.is_folder and item.info.st_nlink > 1:
            paths = os.fsdecode(item.old_path), os.fsdecode(item.new_path)
            if mail or not same_writers(view.agent, *paths):
                raise FUSEError(errno.EXDEV)  # its other names would go on writing it
        yield item


def _with_contents(old: Spot, top: Moving) -> Iterator[Moving]:
    yield top
    folders = [top] if top.is_folder else []
    while folders:
        folder = folders.pop()
        fd = open_beneath(old.parent.volume.fd, folder.old_path, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for text in os.listdir(fd):
                name = os.fsencode(text)
                if is_operators_git(old.parent, fd, name):
                    raise _cannot_move(old)
                item = Moving(
                    folder.old_path + b"/" + name,
                    folder.new_path + b"/" + name,
                    folder.old_place.child(text),
                    folder.new_place.child(text),
                    os.lstat(name, dir_fd=fd),
                )
                yield item
                if item.is_folder:
                    folders.append(item)
        finally:
            os.close(fd)


def recorded_files(
    volume: Volume, moving: Iterable[Moving], moved: bool
) -> Iterator[tuple[Moving, int, bytes]]:
    """Each file that history follows, with its present folder and name."""
    for item in moving if volume.recorded else ():
        if not item.is_folder:
            folder, _, name = (item.new_path if moved else item.old_path).rpartition(b"/")
            fd = open_beneath(volume.fd, folder)
            try:
                yield item, fd, name
            finally:
                os.close(fd)


def _cannot_move(folder: Spot) -> FUSEError:
    reason = "a folder moves only if you may write all that is in it, before and after"
    advice = "Move your own files out of it one by one."
    return folder.folder.view.refuse("rename", folder.shown, Refusal(errno.EACCES, reason, advice))

"""The sandbox's file system, as a table from path to what is mounted there."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from repofs.beneath import open_beneath

_MAX_LINKS = 40


class Mount(NamedTuple):
    option: str  # bubblewrap's
    source: str | bytes | None = None  # a host path, a link's target or a file's content


COVER = Mount("--tmpfs")
_HOST_OPTIONS = ("--ro-bind", "--dev-bind")


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def ancestors(path: str) -> Iterator[str]:
    """The folders above `path`, nearest first, without the root."""
    while path := path.rpartition("/")[0]:
        yield path


def memory_file(content: bytes = b"") -> int:
    fd = os.memfd_create("repofs")
    with open(fd, "wb", closefd=False) as file:
        file.write(content)
        file.seek(0)
    return fd


class Mounts:
    """Host paths appear only under their real names, so one cover hides a folder for good."""

    def __init__(self, off_limits: Iterable[str]) -> None:
        self.table: dict[str, Mount] = {}
        self._off_limits = frozenset(off_limits)
        self._covers = list(self._off_limits)
        self._asked_for: set[str] = set()

    def resolve(self, path: str) -> tuple[str, dict[str, str]] | None:
        """The real name of `path` and the links on the way; None if missing or off limits.

        Unlike realpath, this stops at the tree's edge: agents make the links in there.
        """
        real, links = "", dict[str, str]()
        names = path.split("/")[::-1]
        followed = 0
        while names:
            name = names.pop()
            if name == "..":
                real = real.rpartition("/")[0]
            elif name not in ("", "."):
                step = f"{real}/{name}"
                if step in self._off_limits or followed > _MAX_LINKS:
                    return None
                try:
                    if not stat.S_ISLNK(os.lstat(step).st_mode):
                        real = step
                        continue
                    links[step] = target = os.readlink(step)
                except OSError:
                    return None
                followed += 1
                names += target.split("/")[::-1]
                real = "" if target.startswith("/") else real
        return real or "/", links

    def expose(self, path: str, asked_for: bool = False) -> bool:
        """Show a host path read-only, unless that would replace one of the sandbox's own."""
        if not (found := self.resolve(path)):
            return False
        real, links = found
        option = "--dev-bind" if within(real, "/dev") else "--ro-bind"
        wanted = Mount(option, real)
        if real == "/" or within(real, "/proc") or self.table.get(real, wanted) != wanted:
            return False
        self.table[real] = wanted
        if asked_for:
            self._asked_for.add(real)
        for link, target in links.items():
            self.table.setdefault(link, Mount("--symlink", target))
        return True

    def cover(self, folder: str) -> None:
        """Keep `folder` out of sight, should something above it be exposed."""
        self._covers.append(folder)

    def holder(self, path: str) -> str | None:
        """The nearest mount above `path`."""
        return next((folder for folder in ancestors(path) if folder in self.table), None)

    def comes_from_host(self, path: str) -> bool:
        holder = self.holder(path)
        return holder is not None and self.table[holder].option in _HOST_OPTIONS

    def settle(self) -> list[str]:
        """Add the covers that are needed and drop the mounts that are not; returns the covers."""
        covers = []
        for folder in sorted(self._covers):
            if folder not in self.table and self.comes_from_host(folder) and os.path.isdir(folder):
                self.table[folder] = COVER
                covers.append(folder)
        for path, mount in list(self.table.items()):
            mirrors_host = mount.option == "--symlink" or mount == Mount("--ro-bind", path)
            if mirrors_host and path not in self._asked_for and self.comes_from_host(path):
                del self.table[path]
        return covers

    def arguments(self, descriptors: list[int]) -> list[str]:
        """Bubblewrap's options, outer mounts first. Adds what it opens to `descriptors`."""
        words = []
        for path, (option, source) in sorted(self.table.items()):
            if isinstance(source, bytes):
                descriptors.append(memory_file(source))
                mode = "0555" if source.startswith(b"#!") else "0444"
                words += ["--perms", mode, option, str(descriptors[-1]), path]
            elif source is not None and option.endswith("-fd"):
                descriptors.append(_open_without_links(source))
                words += [option, str(descriptors[-1]), path]
            else:
                words += [option, path] if source is None else [option, source, path]
        return words


def _open_without_links(folder: str) -> int:
    root = os.open("/", os.O_PATH)
    try:
        return open_beneath(root, os.fsencode(folder.lstrip("/")))
    finally:
        os.close(root)


def open_folder_in(home: str, folder: str) -> int:
    """Make `folder` below an agent's home, removing any link or file it left in the way."""
    fd = os.open(home, os.O_PATH | os.O_DIRECTORY)
    for name in filter(None, folder.split("/")):
        try:
            with suppress(FileNotFoundError, IsADirectoryError):
                os.unlink(name, dir_fd=fd)
            with suppress(FileExistsError):
                os.mkdir(name, 0o700, dir_fd=fd)
            below = open_beneath(fd, os.fsencode(name))
        finally:
            os.close(fd)
        fd = below
    return fd


def clear_mount_point(home: str, path: str, mount: Mount) -> None:
    """Bubblewrap follows links on its way to a mount point, so the agent's must go first."""
    folder, _, name = path.rpartition("/")
    fd = open_folder_in(home, folder)
    try:
        with suppress(FileNotFoundError):
            is_link = stat.S_ISLNK(os.lstat(name, dir_fd=fd).st_mode)
            if is_link or mount.option == "--symlink":
                os.unlink(name, dir_fd=fd)
    finally:
        os.close(fd)

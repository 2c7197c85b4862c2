"""The folder that an agent sees as `.git`, and can fill with anything.

So git is never run there, no symlink in it is followed, and only regular files are read.
"""

import os
import re
import secrets
import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from repofs.beneath import FOLDER, open_beneath

OBJECT_ID = re.compile(r"[0-9a-f]{40}(?:[0-9a-f]{24})?")
_OBJECT_FILE = re.compile(r"objects/([0-9a-f]{2}/[0-9a-f]+|pack/[\w-]+\.(pack|idx))")
_MAX_FILE_BYTES = 256 << 20
_MAX_DEPTH = 32
_OPERATIONS_UNDER_WAY = (
    *("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "BISECT_LOG"),
    *("rebase-merge", "rebase-apply", "sequencer", "HEAD.lock"),
)


class Head(NamedTuple):
    ref: str | None  # None when detached
    commit: str | None  # None before the first commit


class OwnFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def _above(self, path: str, create: bool = False) -> Iterator[tuple[int, str]]:
        *folders, name = path.split("/")
        fd = os.open(self.path, FOLDER | os.O_CLOEXEC)
        try:
            for folder in folders:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(folder, dir_fd=fd)
                fd, outer = open_beneath(fd, os.fsencode(folder)), fd
                os.close(outer)
            yield fd, name
        finally:
            os.close(fd)

    def stat(self, path: str) -> os.stat_result | None:
        with suppress(OSError), self._above(path) as (fd, name):
            return os.lstat(name, dir_fd=fd)
        return None

    def version(self, path: str) -> tuple[int, int] | None:
        """Differs once the file has been replaced or written."""
        info = self.stat(path)
        return info and (info.st_ino, info.st_ctime_ns)

    def read(self, path: str) -> bytes | None:
        with suppress(OSError), self._above(path) as (folder, name):
            fd = open_beneath(folder, os.fsencode(name), os.O_RDONLY | os.O_NONBLOCK)
            try:
                info = os.fstat(fd)
                if stat.S_ISREG(info.st_mode) and info.st_size <= _MAX_FILE_BYTES:
                    return os.pread(fd, info.st_size, 0)
            finally:
                os.close(fd)
        return None

    def text(self, path: str) -> str:
        return os.fsdecode(self.read(path) or b"")

    def write(self, path: str, content: bytes, modified_ns: int | None = None) -> None:
        with self._above(path, create=True) as (folder, name):
            draft = f"tmp_{secrets.token_hex(8)}"
            fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=folder)
            try:
                with open(fd, "wb") as file:
                    file.write(content)
                    file.flush()
                    if modified_ns is not None:
                        os.utime(fd, ns=(modified_ns, modified_ns))
                os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
            except OSError:
                os.unlink(draft, dir_fd=folder)
                raise

    def remove(self, path: str) -> None:
        with suppress(OSError), self._above(path) as (folder, name):
            os.unlink(name, dir_fd=folder)

    def files(self, top: str) -> Iterator[str]:
        """The regular files below `top`."""
        found: list[tuple[str, bool]] = []
        with suppress(OSError), self._above(top) as (folder, name):
            fd = open_beneath(folder, os.fsencode(name), os.O_RDONLY | os.O_DIRECTORY)
            try:
                found = [
                    (f"{top}/{entry.name}", is_folder)
                    for entry in os.scandir(fd)
                    if (is_folder := entry.is_dir(follow_symlinks=False))
                    or entry.is_file(follow_symlinks=False)
                ]
            finally:
                os.close(fd)
        for path, is_folder in found:
            if not is_folder:
                yield path
            elif path.count("/") < _MAX_DEPTH:
                yield from self.files(path)

    def link_packs(self, names: Collection[str], source: str) -> None:
        """Leave symlinks to exactly these files of `source` among the agent's packs.

        An alternate would have to be a relative one, which aider's git library cannot follow.
        """
        with self._above("objects/pack/.", create=True) as (folder, _):
            fd = open_beneath(folder, b"", os.O_RDONLY | os.O_DIRECTORY)
            try:
                linked = {entry.name for entry in os.scandir(fd) if entry.is_symlink()}
            finally:
                os.close(fd)
            for name in linked.difference(names):
                self.remove(f"objects/pack/{name}")
                self.remove(f"objects/pack/{Path(name).stem}.keep")
            for name in sorted(set(names) - linked, reverse=True):
                if name.endswith(".pack"):  # `git gc` would copy it otherwise
                    self.write(f"objects/pack/{Path(name).stem}.keep", b"")
                with suppress(FileExistsError):
                    os.symlink(f"{source}/{name}", name, dir_fd=folder)

    def lend_objects(self, destination: Path) -> None:
        """Link the agent's objects, and nothing that could point elsewhere, below `destination`."""
        for path in filter(_OBJECT_FILE.fullmatch, self.files("objects")):
            link = destination / path
            link.parent.mkdir(parents=True, exist_ok=True)
            with suppress(OSError), self._above(path) as (folder, name):
                os.link(name, link, src_dir_fd=folder, follow_symlinks=False)
                # The agent may have swapped the file since it was listed.
                if not stat.S_ISREG(link.lstat().st_mode):
                    link.unlink()

    def refs(self) -> dict[str, str]:
        packed = [line.partition(" ") for line in self.text("packed-refs").split("\n")]
        found = {name: target for target, _, name in packed}
        found |= {name: self.text(name).strip() for name in self.files("refs")}
        return {
            name: target
            for name, target in found.items()
            if _is_ref(name) and OBJECT_ID.fullmatch(target)
        }

    def head(self) -> Head:
        text = self.text("HEAD").strip()
        ref = text.removeprefix("ref: ")
        if _is_ref(ref):
            return Head(ref, self.refs().get(ref))
        return Head(None, text if OBJECT_ID.fullmatch(text) else None)

    def index_is_locked(self) -> bool:
        return self.stat("index.lock") is not None

    def is_between_operations(self, head: Head) -> bool:
        signs = (*_OPERATIONS_UNDER_WAY, f"{head.ref}.lock")
        return not self.index_is_locked() and not any(map(self.stat, signs))

    def remove_locks_older_than(self, time_ns: int) -> None:
        locks = ["index.lock", "HEAD.lock", "config.lock", "packed-refs.lock"]
        for lock in locks + [name for name in self.files("refs") if name.endswith(".lock")]:
            if (info := self.stat(lock)) and info.st_ctime_ns < time_ns:
                self.remove(lock)


def _is_ref(name: str) -> bool:
    return bool(re.fullmatch(r"refs(/[^./\0\s][^/\0\s]*)+", name)) and not name.endswith(".lock")

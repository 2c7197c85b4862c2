"""A file's mode and bytes at one moment."""

import filecmp
import os
import stat
from pathlib import Path
from typing import NamedTuple, Self

from repofs.history.copies import copy_content

IN_MEMORY_BYTES = 4 << 20

FILE = 0o100644
EXECUTABLE = 0o100755
SYMLINK = 0o120000
SUBMODULE = 0o160000
TREE = 0o040000


class Content(NamedTuple):
    mode: int
    # Above `IN_MEMORY_BYTES`, a file of repofs's own that holds the bytes.
    data: bytes | Path

    @classmethod
    def of_file(cls, mode: int, file: Path) -> Self:
        return cls(mode, file if file.stat().st_size > IN_MEMORY_BYTES else file.read_bytes())

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)

    @property
    def git_mode(self) -> int:
        return SYMLINK if self.is_link else EXECUTABLE if self.mode & stat.S_IXUSR else FILE

    def same_data(self, other: Self) -> bool:
        if isinstance(self.data, Path) and isinstance(other.data, Path):
            return filecmp.cmp(self.data, other.data, shallow=False)
        return self.data == other.data

    def write(self, file: Path) -> None:
        if self.is_link and isinstance(self.data, bytes):
            os.symlink(self.data, file)
            return
        with open(file, "xb") as target:
            if isinstance(self.data, bytes):
                target.write(self.data)
            else:
                with open(self.data, "rb") as source:
                    copy_content(source.fileno(), target.fileno())
            os.fchmod(target.fileno(), self.mode & 0o777)


def same(one: Content | None, other: Content | None) -> bool:
    if one is None or other is None:
        return one is other
    return one.mode == other.mode and one.same_data(other)

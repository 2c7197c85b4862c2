"""Reads and writes a git index, keeping every byte that repofs has no reason to change.

dulwich's index drops the cached trees, without which an agent's next commit writes every tree
again, and takes ten times as long: this runs before most git commands.
"""

import hashlib
import os
import struct
from dataclasses import dataclass

from repofs.history.private.listing import File

_EXTENDED = 0x4000
_STAGE = 0x3000
_SKIP_WORKTREE = 0x4000
_STAT_SIZE = 40
_MODE = slice(24, 28)


class UnreadableIndex(ValueError):
    """Damaged, or in a form that an agent switched on and repofs does not write."""


@dataclass(slots=True)
class Entry:
    path: str
    stat: bytes
    object_id: bytes
    flags: int
    more_flags: int

    @property
    def file(self) -> File:
        return File(f"{int.from_bytes(self.stat[_MODE]):06o}", self.object_id.hex())

    @property
    def unmerged(self) -> bool:
        return bool(self.flags & _STAGE)

    @property
    def skipped(self) -> bool:
        return bool(self.more_flags & _SKIP_WORKTREE)

    @property
    def has_stat(self) -> bool:
        return any(self.stat[8:12])

    def skip(self, skipped: bool) -> None:
        self.more_flags = self.more_flags & ~_SKIP_WORKTREE | skipped * _SKIP_WORKTREE

    def set_stat(self, info: os.stat_result | None) -> None:
        """Vouch that a file of this time and size is unchanged; with None, vouch for nothing."""
        seconds, size = (int(info.st_mtime), info.st_size) if info else (0, 0)
        self.stat = struct.pack(">8xI12x4s8xI", seconds % 2**32, self.stat[_MODE], size % 2**32)


@dataclass
class Index:
    object_format: str
    entries: list[Entry]
    extensions: bytes = b""

    @classmethod
    def parse(cls, data: bytes, object_format: str) -> "Index":
        try:
            return cls._parse(data, object_format)
        except (struct.error, ValueError, IndexError) as error:
            raise UnreadableIndex(str(error)) from None

    @classmethod
    def _parse(cls, data: bytes, object_format: str) -> "Index":
        id_size = hashlib.new(object_format).digest_size
        signature, version, count = struct.unpack_from(">4sII", data)
        if signature != b"DIRC" or version not in (2, 3, 4):
            raise ValueError("not an index")
        fixed = struct.Struct(f">{_STAT_SIZE}s{id_size}sH")
        entries, at, name = [], 12, b""
        for _ in range(count):
            start = at
            stat, object_id, flags = fixed.unpack_from(data, at)
            at += fixed.size
            more_flags = 0
            if flags & _EXTENDED:
                more_flags = int.from_bytes(data[at : at + 2])
                at += 2
            if version == 4:
                dropped, at = _number(data, at)
                end = data.index(0, at)
                name, at = name[: len(name) - dropped] + data[at:end], end + 1
            else:
                end = data.index(0, at)
                name, at = data[at:end], start + ((end - start + 8) & ~7)
            entries.append(Entry(os.fsdecode(name), stat, object_id, flags, more_flags))
        return cls(object_format, entries, _lasting_extensions(data[at:-id_size]))

    def __bytes__(self) -> bytes:
        version = 3 if any(entry.more_flags for entry in self.entries) else 2
        parts = [struct.pack(">4sII", b"DIRC", version, len(self.entries))]
        for entry in self.entries:
            if entry.more_flags:
                flags = struct.pack(">HH", entry.flags | _EXTENDED, entry.more_flags)
            else:
                flags = struct.pack(">H", entry.flags & ~_EXTENDED)
            record = entry.stat + entry.object_id + flags + os.fsencode(entry.path)
            parts += record, bytes(8 - len(record) % 8)
        body = b"".join(parts) + self.extensions
        return body + hashlib.new(self.object_format, body).digest()


def _number(data: bytes, at: int) -> tuple[int, int]:
    value = -1
    for end in range(at, at + 8):
        value = (value + 1) << 7 | data[end] & 0x7F
        if data[end] < 0x80:
            return value, end + 1
    raise ValueError("a number without end")


def _lasting_extensions(data: bytes) -> bytes:
    """The extensions that stay true when entries' flags change. The others are only caches."""
    kept, at = b"", 0
    while at < len(data):
        name, size = struct.unpack_from(">4sI", data, at)
        if not name[:1].isupper():
            raise ValueError("a split or sparse index")
        if name in (b"TREE", b"REUC"):
            kept += data[at : at + 8 + size]
        at += 8 + size
    return kept

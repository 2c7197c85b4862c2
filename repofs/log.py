"""Writes the log: JSON Lines, one rotating stream for each agent and kind of record.

A stream has its own budget, so a flood can push out only older records of the same agent and kind.
"""

import json
import os
import time
from collections import defaultdict
from collections.abc import Callable
from json.encoder import encode_basestring_ascii as quote
from pathlib import Path
from typing import Any

from repofs.tree import Tree

FORMAT = 1
KINDS = ("write", "read", "denied", "view", "document", "history", "task", "lost")
SEGMENT_BYTES = 4 << 20
SEGMENTS_KEPT = 4
# An agent's refusals are listed one by one up to this burst and then at this rate.
REFUSAL_BURST = 1000
REFUSALS_PER_SECOND = 10
_REFILL_SECONDS = 5  # in steps, so that a flood reads as long counted stretches

Entry = tuple[int, str, str, dict[str, Any]]  # time, operation, path, details


def log_folder(tree: Tree) -> Path:
    return tree.state / "log"


def stream_folder(tree: Tree, agent: str, kind: str) -> Path:
    return log_folder(tree) / (f"agents/{agent}" if agent else "operator") / kind


def segment_file(stream: Path, number: int) -> Path:
    return stream / f"{number}.jsonl"


def segment_numbers(stream: Path) -> list[int]:
    """Oldest first. Numbering starts at 0, so a higher first number means dropped records."""
    return sorted(int(file.stem) for file in stream.glob("*.jsonl") if file.stem.isdecimal())


class Log:
    """Buffers records until `flush`. Never raises: what cannot be stored is counted as lost."""

    def __init__(self, tree: Tree) -> None:
        self.on_pending: Callable[[], None] | None = None
        self._tree = tree
        self._latest = 0
        self._pending: defaultdict[tuple[str, str], list[Entry]] = defaultdict(list)
        self._streams: dict[tuple[str, str], _Stream] = {}
        self._folders: defaultdict[str, _RefusalFolder] = defaultdict(_RefusalFolder)
        self._lost: defaultdict[str, int] = defaultdict(int)

    def write(self, kind: str, agent: str, operation: str, path: str = "", **details: Any) -> None:
        was_empty = not self._pending
        # Streams are merged by the microsecond, so no two records may share one.
        self._latest = max(time.time_ns(), self._latest + 1000)
        self._pending[agent, kind].append((self._latest, operation, path, details))
        if was_empty and self.on_pending:
            self.on_pending()

    def flush(self) -> None:
        pending, self._pending = self._pending, defaultdict(list)
        for (agent, kind), entries in pending.items():
            folded = self._folders[agent].fold(entries) if kind == "denied" else entries
            if not self._store(agent, kind, folded):
                self._lost[agent] += len(entries)
        for agent, count in list(self._lost.items()):
            if self._store(agent, "lost", [(time.time_ns(), "log", "", {"count": count})]):
                del self._lost[agent]

    def close(self) -> None:
        self.flush()

    def _store(self, agent: str, kind: str, entries: list[Entry]) -> bool:
        head = f'{{"v":{FORMAT},"kind":{quote(kind)},"agent":{quote(agent)},"time_ns":'
        lines = [
            f'{head}{when},"operation":{quote(operation)},"path":{quote(path)}'
            f"{',' + _encode(details)[1:] if details else '}'}\n"
            for when, operation, path, details in entries
        ]
        try:
            if (agent, kind) not in self._streams:
                self._streams[agent, kind] = _Stream(stream_folder(self._tree, agent, kind))
            self._streams[agent, kind].append("".join(lines).encode())
        except OSError:
            # Opened afresh next time, which mends a torn line or a removed folder.
            self._streams.pop((agent, kind), None)
            return False
        return True


_encode = json.JSONEncoder(separators=(",", ":"), default=str).encode


class _Stream:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._number = max(segment_numbers(folder), default=0)
        with open(segment_file(folder, self._number), "ab+") as file:
            size = file.tell()
            if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
                file.write(b"\n")
            self._size = file.tell()

    def append(self, lines: bytes) -> None:
        if self._size >= SEGMENT_BYTES:
            self._number += 1
            self._size = 0
            segment_file(self._folder, self._number - SEGMENTS_KEPT).unlink(missing_ok=True)
        if not self._folder.is_dir():  # the operator cleared the log
            self._folder.mkdir(parents=True)
            self._number = self._size = 0
        with open(segment_file(self._folder, self._number), "ab") as file:
            self._size += file.write(lines)


class _RefusalFolder:
    """Turns one agent's repeated refusals, and those past its allowance, into counts."""

    def __init__(self) -> None:
        self._allowance = float(REFUSAL_BURST)
        self._refilled = time.monotonic()

    def fold(self, entries: list[Entry]) -> list[Entry]:
        if (waited := time.monotonic() - self._refilled) >= _REFILL_SECONDS:
            self._allowance = min(REFUSAL_BURST, self._allowance + waited * REFUSALS_PER_SECOND)
            self._refilled += waited
        kept: dict[tuple[object, ...], Entry] = {}
        for entry in entries:
            _, operation, path, details = entry
            # Another rule or operation always gets a record, so a flood cannot bury it.
            family = (operation, details.get("rule"), details.get("errno"), details.get("probe"))
            key: tuple[object, ...] = (*family, path, details.get("reason"), details.get("draft"))
            if key not in kept:
                if self._allowance >= 1:
                    self._allowance -= 1
                else:
                    key = family
            first = kept.setdefault(key, entry)
            if first is not entry:
                first[3]["count"] = first[3].get("count", 1) + 1
                if path != first[2]:
                    first[3]["other_paths"] = True
        return list(kept.values())

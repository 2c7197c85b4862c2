"""Reads the log back: its streams, filtered and merged in order of time."""

import heapq
import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from repofs import log
from repofs.errors import RepofsError
from repofs.tree import Tree

_EPOCH = datetime.fromtimestamp(0, UTC)
_READ_BYTES = 1 << 16
_FLOOD_GAP = timedelta(seconds=0.5)


@dataclass(frozen=True)
class Record:
    """One line of the log. `agent` is empty for the operator; `count` is above 1 when folded."""

    time: datetime
    kind: str
    agent: str
    operation: str
    path: str
    count: int
    details: Mapping[str, Any]

    @property
    def is_violation(self) -> bool:
        return self.kind == "denied" and not self.details.get("probe")

    @property
    def paths(self) -> list[str]:
        """Both names of a rename or link; otherwise the one path."""
        moved = self.operation in ("rename", "link") and "to" in self.details
        return [self.path, self.details["to"]] if moved else [self.path]


@dataclass(frozen=True)
class Filter:
    agent: str | None = None
    path: str = ""
    kinds: Collection[str] = log.KINDS
    denied: bool = False
    since: datetime | None = None
    until: datetime | None = None

    def admits(self, record: Record) -> bool:
        return (
            (record.is_violation or not self.denied)
            and (self.since is None or record.time >= self.since)
            and (self.until is None or record.time <= self.until)
            and (not self.path or any(f"{p}/".startswith(f"{self.path}/") for p in record.paths))
        )


def logged_agents(tree: Tree) -> list[str]:
    return sorted(folder.name for folder in log.log_folder(tree).glob("agents/*"))


def dropped_before(tree: Tree, agent: str, kind: str) -> datetime | None:
    """The time before which rotation has dropped this stream's records, if it has."""
    stream = log.stream_folder(tree, agent, kind)
    if min(log.segment_numbers(stream), default=0) == 0:
        return None
    return next((record.time for record in _Cursor(stream).advance(None)), None)


class Reader:
    """Each `read` gives the records that the previous one did not."""

    def __init__(self, tree: Tree, wanted: Filter) -> None:
        self._tree = tree
        self._wanted = wanted
        self._cursors: dict[tuple[str, str], _Cursor] = {}

    def read(self) -> Iterator[Record]:
        wanted = self._wanted
        for agent in ["", *logged_agents(self._tree)]:
            for kind in wanted.kinds:
                chosen = wanted.agent in (None, agent) and (kind == "denied" or not wanted.denied)
                if chosen and (agent, kind) not in self._cursors:
                    stream = log.stream_folder(self._tree, agent, kind)
                    if stream.is_dir():
                        self._cursors[agent, kind] = _Cursor(stream)
        streams = [
            _fold_repeats(filter(wanted.admits, cursor.advance(wanted.since)))
            for cursor in self._cursors.values()
        ]
        return heapq.merge(*streams, key=lambda record: record.time)


class _Cursor:
    """A place in one stream. It keeps no file open, since there may be thousands of streams."""

    def __init__(self, stream: Path) -> None:
        self._stream = stream
        self._number = 0
        self._offset = 0

    def advance(self, since: datetime | None) -> Iterator[Record]:
        # A file's time lags the clock by up to a tick, or by two seconds on some filesystems.
        too_old = since.timestamp() - 2 if since else 0
        for number in log.segment_numbers(self._stream):
            if number < self._number:
                continue
            if number > self._number:
                self._number, self._offset = number, 0
            file = log.segment_file(self._stream, number)
            try:
                while file.stat().st_mtime >= too_old and (lines := self._whole_lines(file)):
                    yield from filter(None, (_parse(line, file) for line in lines))
            except FileNotFoundError:  # rotated away just now
                continue

    def _whole_lines(self, file: Path) -> list[bytes]:
        with open(file, "rb") as segment:
            segment.seek(self._offset)
            lines = [line for line in segment.readlines(_READ_BYTES) if line.endswith(b"\n")]
        self._offset += sum(map(len, lines))
        return lines


def _parse(line: bytes, file: Path) -> Record | None:
    try:
        fields = json.loads(line)
        if fields.pop("v") > log.FORMAT:
            raise RepofsError(f"{file} was written by a newer repofs; upgrade to read it")
        time = _EPOCH + timedelta(microseconds=fields.pop("time_ns") // 1000)
        names = [fields.pop(name) for name in ("kind", "agent", "operation", "path")]
        return Record(time, names[0], names[1], names[2], names[3], fields.pop("count", 1), fields)
    except (ValueError, KeyError, TypeError, AttributeError):  # torn by a crash or a full disk
        return None


def _fold_repeats(records: Iterable[Record]) -> Iterator[Record]:
    """Joins an unbroken flood of one refusal, which the writer stored batch by batch."""
    held: Record | None = None
    latest = _EPOCH
    for record in records:
        if held and record.time - latest < _FLOOD_GAP and _repeats(held, record):
            held = replace(held, count=held.count + record.count)
        else:
            if held:
                yield held
            held = record
        latest = record.time
    if held:
        yield held


def _repeats(first: Record, second: Record) -> bool:
    return (
        first.kind == "denied"
        and (first.operation, first.details) == (second.operation, second.details)
        and (first.path == second.path or "other_paths" in first.details)
    )

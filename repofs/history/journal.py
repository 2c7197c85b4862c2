"""Reads the journal that `changes` describes, and works out whose changes still stand."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from repofs.history.layout import check_format, journal_folder
from repofs.history.ledger import Event, Ledger
from repofs.history.paths import parents, within
from repofs.tree import Tree

Image = dict[str, Any]


class Author(NamedTuple):
    name: str
    role: str
    folders: list[str]


@dataclass(slots=True, eq=False)
class Turn:
    segment: "Segment"
    author: Author
    path: str
    before: Image | None
    after: Image | None = None
    finished: bool = False  # whether `after` was recorded
    mixed: bool = False
    # If the turn ended in a removal, which may have failed: the file's size and time then.
    removed: tuple[int, int] | None = None


class Segment:
    def __init__(self, file: Path) -> None:
        self.file = file
        self.epoch = int(file.stem)
        self._offset = 0
        self._authors: dict[str, Author] = {}
        self._latest: dict[tuple[str, str], Turn] = {}
        self._current: dict[str, Turn] = {}
        self._pieces: dict[int, tuple[int, int, int | None]] = {}

    def read_on(self) -> list[Turn]:
        """The turns begun since the last call. Those returned earlier are brought up to date."""
        turns: list[Turn] = []
        size = self.file.stat().st_size if self.file.exists() else 0
        if size <= self._offset:
            return turns
        with open(self.file, "rb") as file:
            file.seek(self._offset)
            while (line := file.readline()).endswith(b"\n"):
                kind, *fields = json.loads(line)
                start = end = self._offset + len(line)
                image = fields[-1] if kind in ("turn", "after") else None
                if image and "bytes" in image:
                    if (end := start + image["bytes"]) > size:
                        break
                    image["record"] = self._offset
                    self._pieces[self._offset] = (start, image["bytes"], image.get("base"))
                    file.seek(end)
                self._offset = end
                turns += self._take(kind, fields)
        return turns

    def _take(self, kind: str, fields: list[Any]) -> list[Turn]:
        if kind == "format":
            check_format(fields[0], self.file)
            return []
        if kind == "agent":
            self._authors[fields[0]] = Author(*fields)
            return []
        agent, path, image = fields
        if kind == "turn":
            turn = Turn(self, self._authors[agent], path, image)
            self._latest[agent, path] = self._current[path] = turn
            return [turn]
        if kind == "mixed":
            self._current[path].mixed = True
            self._latest.get((agent, path), self._current[path]).mixed = True
        else:
            turn = self._current[path]
            turn.finished = kind == "after"
            turn.removed = (image["size"], image["mtime"]) if image and "removed" in image else None
            turn.after = None if turn.removed else image
        return []

    def bytes_at(self, record: int | None) -> bytes:
        pieces = []
        with open(self.file, "rb") as file:
            while record is not None:
                start, length, record = self._pieces[record]
                file.seek(start)
                pieces.append(file.read(length))
        return b"".join(reversed(pieces))


class Journal:
    def __init__(self, tree: Tree, ledger: Ledger) -> None:
        self._folder = journal_folder(tree)
        self._ledger = ledger
        self._seen_events = 0
        self._epoch: int | None = None
        self._segments: list[Segment] = []
        self._uncovered: list[Turn] = []

    def uncovered(self, epoch: int) -> list[Turn]:
        """The turns up to `epoch` that no barrier has recorded, oldest first."""
        events = self._ledger.events()
        if self._epoch is None:
            barrier = self._ledger.latest(kind="barrier")
            self._epoch = barrier["floor"] if barrier else 0
            self._segments = self._segments_of(self._epoch)
        for event in events[self._seen_events :]:
            if event["kind"] == "barrier":
                self._read_through(event["epoch"])
                self._uncovered = still_uncovered(self._uncovered, event)
        self._seen_events = len(events)
        self._read_through(epoch)
        return self._uncovered

    def _read_through(self, epoch: int) -> None:
        assert self._epoch is not None
        while True:
            self._uncovered += [turn for segment in self._segments for turn in segment.read_on()]
            if self._epoch >= epoch:
                return
            self._epoch += 1
            self._segments = self._segments_of(self._epoch)

    def _segments_of(self, epoch: int) -> list[Segment]:
        return [Segment(self._folder / f"{epoch}.{source}") for source in ("views", "direct")]

    def between(self, first: int, last: int) -> list[Turn]:
        segments = (each for epoch in range(first, last + 1) for each in self._segments_of(epoch))
        return [turn for segment in segments for turn in segment.read_on()]

    def pending(self, epoch: int) -> list[Turn]:
        """The turns that wait for a barrier."""
        return self.standing(self.uncovered(epoch))

    def standing(self, turns: list[Turn]) -> list[Turn]:
        """Those of `turns` that no undo, rollback, prune or restore has taken back."""
        voids: dict[str, list[tuple[int, Event]]] = {}
        restored: set[str] = set()
        for event in reversed(self._ledger.events() if turns else []):
            if event["epoch"] < turns[0].segment.epoch:
                break
            if event["id"] not in restored:
                restored.add(event.get("restores", ""))
                for path, first in event.get("voids", {}).items():
                    voids.setdefault(path, []).append((first, event))
        if not voids:
            return turns
        return [
            turn
            for turn in turns
            if not any(
                first <= turn.segment.epoch <= event["epoch"]
                and event.get("agent") in (None, turn.author.name)
                for path in (turn.path, *parents(turn.path))
                for first, event in voids.get(path, ())
            )
        ]


def still_uncovered(turns: list[Turn], barrier: Event) -> list[Turn]:
    scope, left_out = set(barrier["paths"] or [""]), set(barrier["waiting"])
    return [
        turn
        for turn in turns
        if turn.segment.epoch > barrier["epoch"]
        or turn.path in left_out
        or not within(turn.path, scope)
    ]

"""Roles against folders: how many of a folder's files each agent has at each level."""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from repofs.audit.listing import entries_of
from repofs.policy import Agent, Level, Place

# Stands for a file that is not there yet, so that an empty folder has a level too.
_NEW_FILE = "new-file"
_ROWS = 40


@dataclass(frozen=True)
class FolderAccess:
    """`levels` counts files by level's name, once for each agent. It leaves out deeper rows."""

    path: str
    files: int
    levels: list[dict[str, int]]


def folder_access(root: Path, agents: Sequence[Agent]) -> list[FolderAccess]:
    """A row for the root's files, each top folder, and deeper ones where some level changes."""
    counts: dict[str, list[Counter[Level]]] = {}
    files: Counter[str] = Counter()
    if_empty: dict[str, list[Level]] = {}
    queue: deque[tuple[str, list[Place], str]] = deque([("", [a.root for a in agents], "")])
    while queue:
        path, places, row = queue.popleft()
        fresh = [place.child(_NEW_FILE).file for place in places]
        if not row or (fresh != if_empty[row] and len(counts) < _ROWS):
            row = path
            counts[row], if_empty[row] = [Counter() for _ in agents], fresh
        entries = [entry for entry in entries_of(root / path) if entry.name != ".git"]
        folders = [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
        names = [entry.name for entry in entries if not entry.is_dir(follow_symlinks=False)]
        files[row] += len(names)
        for count, place in zip(counts[row], places, strict=True):
            count.update([place.child(name).file for name in names])
        for name in folders:
            below = [place.child(name) for place in places]
            queue.append((f"{path}/{name}".lstrip("/"), below, row))
    return [
        FolderAccess(row, files[row], list(map(_named, counts[row], if_empty[row])))
        for row in sorted(counts, key=lambda row: row.split("/"))
    ]


def _named(count: Counter[Level], if_empty: Level) -> dict[str, int]:
    return {level.name.lower(): count[level] for level in sorted(count or [if_empty], reverse=True)}

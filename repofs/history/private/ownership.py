"""Tells an agent's git which files are the agent's to report, stage and put back."""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from repofs.beneath import FOLDER, open_beneath
from repofs.history.private import settings
from repofs.history.private.authorship import Authorship
from repofs.history.private.index import Entry
from repofs.history.private.listing import GITLINK, Files, folders_above
from repofs.history.private.settings import Reach
from repofs.history.private.sight import Sight
from repofs.history.private.workshop import lines
from repofs.history.searching import pattern_for
from repofs.policy import Level


@dataclass
class Ownership:
    sight: Sight
    reach: Reach
    authorship: Authorship
    dirty: Collection[str]
    # git-lfs and its like are not set up in a view, where git would put a pointer in their place.
    filtered: Collection[str]

    def is_mine(self, path: str) -> bool:
        agent, place = self.sight.agent, self.sight.place(path)
        if place is None or place.file < Level.APPEND or place.scratch:
            return False
        if path in self.filtered or path in agent.policy.documents:
            return False
        if self.reach is Reach.WRITABLE or self.authorship.alone:
            return True
        sole_writer = place.file == Level.WRITE and not place.common
        authors = self.authorship.authors.get(path, ())
        if agent.name in authors and (self.reach is Reach.OWN or len(authors) == 1):
            return True
        return sole_writer and (path not in self.dirty or (not authors and self._unwatched(path)))

    def _unwatched(self, path: str) -> bool:
        return any(folder in self.authorship.unwatched for folder in ("", *folders_above(path)))

    def patterns(self, tracked: set[str], others: Iterable[str]) -> dict[str, bytes]:
        """The pattern files, given the paths in the index and any that a commit may hold."""
        nested = {path[:-1] for path in self.dirty if path.endswith("/")}
        known = tracked.union(others, (path for path in self.dirty if not path.endswith("/")))
        if nested:
            inside = self.authorship.authors
            known.update(path for path in inside if not nested.isdisjoint(folders_above(path)))
        mine = set(filter(self.is_mine, known))
        my_folders = _folders_holding(mine)
        closed: dict[str, str | None] = {}
        foreign = {path for path in nested - my_folders if self.sight.level(path, True)}
        for path in known - mine:
            if self.sight.level(path):
                folder = path.rpartition("/")[0]
                if folder not in closed:
                    closed[folder] = self._closed_folder(path, my_folders)
                foreign.add(closed[folder] or path)
        # New files are let through by name: a list of peers' files would be out of date at once.
        new = set() if self.reach is Reach.WRITABLE else mine - tracked
        shown = [f"!{pattern_for(path)}" for path in sorted(new | _folders_holding(new))]
        avoided = [pattern_for(path) for path in sorted(foreign - my_folders)]
        return {
            settings.SPARSE: lines(["/*", *(f"!{pattern}" for pattern in avoided)]),
            settings.STATUS_IGNORES: lines(["*", *shown]),
            # `git add` objects to a tracked file in an ignored folder.
            settings.ADD_IGNORES: lines(["*", "!*/", *(f"{each}/" for each in avoided), *shown]),
        }

    def _closed_folder(self, path: str, my_folders: set[str]) -> str | None:
        """The outermost folder above `path` in which nothing is or could become the agent's."""
        for folder in folders_above(path):
            place = self.sight.place(folder)
            if place and folder not in my_folders and (place.scratch or not place.may_make_folder):
                return folder
        return None

    def mark(self, entries: list[Entry], base: Files, root: Path, index_time_ns: int) -> bool:
        """Skip others' files, and spare git from reading unchanged ones. True if any changed."""
        changed = False
        with _Disk(root) as disk:
            for entry in entries:
                before = (entry.stat, entry.more_flags)
                mine = entry.unmerged or (self.is_mine(entry.path) and entry.file.mode != GITLINK)
                entry.skip(not mine)
                if mine and entry.path in self.dirty:
                    # git compares only size and mtime here, which a rename or `cp -p` can keep.
                    info = disk.stat(entry.path)
                    if info and info.st_ctime_ns > index_time_ns:
                        entry.set_stat(None)
                elif mine and not entry.has_stat and base.get(entry.path) == entry.file:
                    entry.set_stat(disk.stat(entry.path))
                changed |= before != (entry.stat, entry.more_flags)
        return changed


class _Disk:
    """`lstat` for paths in order, following no symlink."""

    def __init__(self, root: Path) -> None:
        self._root = os.open(root, FOLDER | os.O_CLOEXEC)
        self._folder, self._fd = "", os.dup(self._root)

    def stat(self, path: str) -> os.stat_result | None:
        folder, _, name = path.rpartition("/")
        with suppress(OSError):
            if folder != self._folder:
                fd = open_beneath(self._root, os.fsencode(folder))
                os.close(self._fd)
                self._folder, self._fd = folder, fd
            return os.lstat(name, dir_fd=self._fd)
        return None

    def __enter__(self) -> "_Disk":
        return self

    def __exit__(self, *exception: object) -> None:
        os.close(self._fd)
        os.close(self._root)


def _folders_holding(paths: Iterable[str]) -> set[str]:
    parents = {path.rpartition("/")[0] for path in paths} - {""}
    return parents.union(*map(folders_above, parents))

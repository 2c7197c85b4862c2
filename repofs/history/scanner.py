"""Knows which files may differ from the last commit, so that a barrier need not look at the rest.

The first scan looks at everything and sets an inotify watch on each folder. Later ones read only
the events, and start afresh if any were lost or the rules have changed.
"""

import os
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from inotify_simple import INotify, flags

from repofs.history.attributes import RULE_FILES, blocking_rule_file
from repofs.history.disk import is_file, is_folder, stamp
from repofs.history.git import GitError
from repofs.history.paths import git_accepts, in_dot_git, join, split, within

if TYPE_CHECKING:
    from repofs.history.workspace import Workspace

_EVENTS = (
    flags.MODIFY
    | flags.ATTRIB
    | flags.CLOSE_WRITE
    | flags.CREATE
    | flags.DELETE
    | flags.MOVED_FROM
    | flags.MOVED_TO
)


class Scanner:
    def __init__(self) -> None:
        self._inotify: INotify | None = None
        self._watched: dict[int, str] = {}
        self._unwatched: set[str] = set()
        self._suspects: set[str] = set()
        self._tree: str | None = None
        self._rules: object = None

    def close(self) -> None:
        if self._inotify:
            self._inotify.close()
        self._inotify = None

    def suspects(self, workspace: "Workspace") -> set[str]:
        """Every path at which disk and commit may differ. Ignored files may be among them."""
        try:
            moved = workspace.objects.differences(self._tree, workspace.tree) if self._rules else {}
        except GitError:  # the operator has dropped the commit that we last saw
            self._rules, moved = None, {}
        rules = _outside_rules(workspace)
        if rules != self._rules or any(within(path, self._unwatched) for path in moved):
            self._scan(workspace)
        else:
            self._suspects.update(moved)
            self.changed_since(workspace)
        self._rules, self._tree = rules, workspace.tree
        facts = workspace.index_facts
        return self._suspects | facts.staged.keys() | facts.submodules.keys()

    def changed_since(self, workspace: "Workspace") -> set[str]:
        """Paths that may have changed since this or `suspects` was last called."""
        rules, self._rules = self._rules, None  # a failure halfway has swallowed events
        changed = self._read_events(workspace)
        if changed is None:
            changed = self._suspects | self._scan(workspace)
        self._suspects |= changed
        self._rules = rules
        return changed

    def settle(self, paths: Collection[str], tree: str | None, edits: Collection[str]) -> None:
        """`edits` took the branch to `tree`, and `paths` agree with it or do not belong in it."""
        self._suspects.difference_update(paths)
        self._tree = tree
        if any(within(path, self._unwatched) for path in edits):
            self._rules = None

    def _read_events(self, workspace: "Workspace") -> set[str] | None:
        if self._inotify is None:
            return None
        files: set[str] = set()
        folders: set[str] = set()
        touched: set[str] = set()
        for event in self._inotify.read(timeout=0):
            if event.mask & flags.Q_OVERFLOW or event.name in RULE_FILES:
                return None
            if event.mask & flags.IGNORED:
                self._watched.pop(event.wd, None)
            elif event.name and event.wd in self._watched:
                path = join(self._watched[event.wd], event.name)
                if event.mask & flags.ISDIR:
                    (touched if event.mask & flags.ATTRIB else folders).add(path)
                else:
                    files.add(path)
        if touched:  # a change of mode matters only if it lets us in
            folders |= touched.difference(self._watched.values(), self._unwatched)
        for path in files:
            # A write is reported only under the name it was made through.
            info = workspace.stat_if_allowed(path)
            if info and is_file(info) and info.st_nlink > 1:
                return None
        if folders:
            files.update(path for path in self._suspects if within(path, folders))
            for folder in folders:
                files.update(workspace.objects.files(workspace.tree, folder))
            present = [path for path in folders if is_folder(workspace.stat_if_allowed(path))]
            files.update(self._watch(workspace, present))
        return files

    def _scan(self, workspace: "Workspace") -> set[str]:
        self._rules = None
        if self._inotify:
            # Closing an inotify descriptor waits for the kernel; old watches are harmless.
            self._inotify.read(timeout=0)
        else:
            try:
                self._inotify = INotify()
            except OSError:
                self._inotify = None
        self._watched, self._unwatched = {}, set()
        found = set(self._watch(workspace, [""]))
        tracked = workspace.index.paths()
        found.difference_update(tracked)
        found.update(workspace.index.modified(workspace.attributes.without_filters))
        if not workspace.untracked_scratch_already():
            found.update(filter(workspace.is_uncommitted, tracked))
        self._suspects = found
        return found

    def _watch(self, workspace: "Workspace", level: list[str]) -> list[str]:
        """Watch these folders and those below, and return the files in them."""
        files: list[str] = []
        while level:
            level = [
                folder
                for folder in level
                if not in_dot_git(folder) and not workspace.is_foreign(folder)
            ]
            ignored = {
                folder
                for folder in workspace.attributes.ignored(
                    [f for f in level if f and git_accepts(f)]
                )
                if not workspace.objects.find(workspace.tree, folder)
            }
            self._unwatched |= ignored
            listings = [workspace.disk.list(f, self._add) for f in level if f not in ignored]
            level = []
            for listing in listings:
                files += listing.files
                level += listing.folders
                for path in listing.specials:
                    if split(path)[1] in RULE_FILES:
                        raise blocking_rule_file(path)
        return files

    def _add(self, folder: str, fd: int) -> None:
        if self._inotify:
            try:
                self._watched[self._inotify.add_watch(f"/proc/self/fd/{fd}", _EVENTS)] = folder
            except OSError:  # out of watches: every scan will look at everything
                self.close()


def _outside_rules(workspace: "Workspace") -> object:
    """Differs whenever something that no watch covers changes which files belong in a commit."""
    settings = workspace.attributes.settings
    home = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    own = os.path.expanduser(settings.get("core.excludesfile", f"{home}/git/ignore"))
    files = [workspace.common / "info/exclude", workspace.root / Path(own)]
    facts = workspace.index_facts
    stamps = [stamp(file.stat()) if os.path.exists(file) else None for file in files]
    return workspace.policy.digest, settings, stamps, facts.frozen, facts.submodules.keys()

"""Recording the tree, and taking changes back."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from repofs.api.base import RepoBase, StrPath
from repofs.errors import UsageError

ARCHIVE_FOLDER = "Pruned_Strategies"
MAX_AGE_DAYS = 14
MAX_MIB = 1024


@dataclass(frozen=True)
class LeftOut:
    path: str
    reason: str


@dataclass(frozen=True)
class Commit:
    id: str
    agent: str | None  # None for the changes that no agent made
    folder: str
    paths: tuple[str, ...]


@dataclass(frozen=True)
class Barrier:
    id: str
    commit: str | None  # where the branch is now
    label: str | None
    commits: tuple[Commit, ...]
    left_out: tuple[LeftOut, ...]
    paused_ms: float


@dataclass(frozen=True)
class Snapshot:
    id: str
    commit: str
    left_out: tuple[LeftOut, ...]
    unfinished: tuple[str, ...]  # saved as they were, though still open for writing


@dataclass(frozen=True)
class Rewritten:
    """What a rollback, prune, restore or undo did, or with `dry_run` would do."""

    saved: str | None  # `restore` this to get back what was removed or overwritten
    commit: str | None
    written: tuple[str, ...]
    removed: tuple[str, ...]
    kept: tuple[str, ...]  # left in place, since history does not hold them
    dry_run: bool
    archive: str | None = None


@dataclass(frozen=True)
class ChangedFile:
    path: str
    status: Literal["added", "modified", "deleted"]
    note: str | None  # why the patch may not show exactly this agent's work


@dataclass(frozen=True)
class AgentDiff:
    agent: str
    files: tuple[ChangedFile, ...]
    patch: str


@dataclass(frozen=True)
class HistoryEvent:
    id: str
    kind: Literal["barrier", "rollback", "prune", "snapshot", "restore", "undo", "merge"]
    time: float
    label: str | None  # a barrier's own, or the target of a rollback or restore
    message: str
    paths: tuple[str, ...]
    agents: tuple[str, ...]
    files: int
    commit: str | None
    archive: str | None
    saved: str | None


@dataclass(frozen=True)
class Collected:
    expired: tuple[str, ...]
    kept: tuple[str, ...]
    kept_bytes: int
    freed_bytes: int
    dry_run: bool


_ITEMS = {"left_out": LeftOut, "commits": Commit, "files": ChangedFile}


def _frozen(fields: dict[str, Any]) -> dict[str, Any]:
    return {
        key: tuple(_ITEMS[key](**_frozen(item)) if key in _ITEMS else item for item in value)
        if isinstance(value, list)
        else value
        for key, value in fields.items()
    }


class History(RepoBase):
    def _commit_call(self, operation: str, **arguments: Any) -> dict[str, Any]:
        if any("\0" in value for value in arguments.values() if isinstance(value, str)):
            raise UsageError("a name or message cannot hold a NUL character")
        return _frozen(self._call(operation, policy=str(self.policy_file), **arguments))

    def _path(self, path: StrPath) -> str:
        if "\0" in os.fspath(path):
            raise UsageError("a path cannot hold a NUL character")
        return self.tree.relative(path)

    def barrier(
        self,
        paths: StrPath | Sequence[StrPath] = (),
        *,
        message: str | None = None,
        label: str | None = None,
        wait: bool = False,
    ) -> Barrier:
        """Commit the tree, or only `paths`. `wait` first lets the running agents finish."""
        named = [paths] if isinstance(paths, str | os.PathLike) else paths
        scope = [self._path(path) for path in named]
        return Barrier(
            **self._commit_call("barrier", paths=scope, message=message, label=label, wait=wait)
        )

    def rollback(self, path: StrPath, to: str, *, dry_run: bool = False) -> Rewritten:
        """Put one folder or file back as it was at a label or commit, as a new commit."""
        return Rewritten(
            **self._commit_call("rollback", path=self._path(path), to=to, dry_run=dry_run)
        )

    def prune(
        self, path: StrPath, *, into: StrPath = ARCHIVE_FOLDER, dry_run: bool = False
    ) -> Rewritten:
        """Move a folder's contents to `into/NAME_pruned_NN`, and commit that."""
        source, target = self._path(path), self._path(into)
        return Rewritten(**self._commit_call("prune", path=source, into=target, dry_run=dry_run))

    def snapshot(self, message: str | None = None) -> Snapshot:
        """Save the tree's files without touching the branch, the index or the stash."""
        return Snapshot(**self._commit_call("snapshot", message=message))

    def restore(self, id: str, *, dry_run: bool = False) -> Rewritten:
        """Bring back a snapshot, or what another command `saved`."""
        if not id:
            raise UsageError("name a snapshot; a command that changed nothing saved none")
        return Rewritten(**self._commit_call("restore", id=id, dry_run=dry_run))

    def diff(self, agent: str, *, since: str | None = None) -> AgentDiff:
        """What one agent has changed since the last barrier, or since the one named."""
        return AgentDiff(**self._commit_call("diff", agent=agent, since=since))

    def undo(
        self, agent: str, *, since: str | None = None, force: bool = False, dry_run: bool = False
    ) -> Rewritten:
        """Take back what `diff` shows. On a conflict, raises and changes nothing unless `force`."""
        return Rewritten(
            **self._commit_call("undo", agent=agent, since=since, force=force, dry_run=dry_run)
        )

    def history(self, limit: int | None = None) -> list[HistoryEvent]:
        """Barriers, rollbacks, prunes, snapshots, restores and undos, newest first."""
        if limit is not None and limit < 0:
            raise UsageError("the limit cannot be negative")
        return [HistoryEvent(**_frozen(event)) for event in self._call("history", limit=limit)]

    def gc(
        self, *, max_age_days: float = MAX_AGE_DAYS, max_mib: float = MAX_MIB, dry_run: bool = False
    ) -> Collected:
        """Expire snapshots and saves that are too old, then the oldest that exceed the budget."""
        if not all(0 <= limit < math.inf for limit in (max_age_days, max_mib)):
            raise UsageError("the age and the budget must be numbers from 0 up")
        limits = {"max_age_days": max_age_days, "max_bytes": int(max_mib * 2**20)}
        return Collected(**_frozen(self._call("gc", **limits, dry_run=dry_run)))

"""Tasks: a worktree and a branch for work that must touch the same files as other work."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from repofs.api.base import RepoBase, StrPath


@dataclass(frozen=True)
class Task:
    name: str
    status: str  # pending, in progress, completed
    worktree: str  # active, kept, missing, removed
    agent: str | None
    running: tuple[str, ...]
    branch: str | None
    path: Path | None
    url: str | None
    unmerged: int  # commits that are neither merged nor pushed
    uncommitted: int  # files


@dataclass(frozen=True)
class TaskMerge:
    task: Task
    commit: str | None  # None if there were conflicts
    conflicts: tuple[str, ...]
    # Changes that no commit could take, such as oversized files. They stay in the worktree.
    left_out: tuple[str, ...]

    @property
    def ok(self) -> bool:
        return self.commit is not None


@dataclass(frozen=True)
class TaskRemoval:
    task: Task  # its branch remains if it holds unmerged work
    shelf: Path | None  # where files went that no commit holds


def _task(fields: dict[str, Any]) -> Task:
    path = fields["path"] and Path(fields["path"])
    fields.update(path=path, running=tuple(fields["running"]))
    return Task(**fields)


class Tasks(RepoBase):
    def task_create(self, name: str, start: StrPath | None = None) -> Task:
        """Make a worktree on the branch `wt/NAME`, from HEAD, a revision, or `URL[#REVISION]`."""
        if start is not None:
            start = start if isinstance(start, str) else os.path.abspath(start)
        return _task(self._call("task_create", name=name, start=start))

    def task_list(self) -> list[Task]:
        """Every task, oldest first."""
        return [_task(fields) for fields in self._call("task_list")]

    def task_merge(
        self, name: str, *, message: str | None = None, push: bool | str = False
    ) -> TaskMerge:
        """Commit a task's work and merge it, or push its branch to `push` (True: `origin`)."""
        remote = "origin" if push is True else push or None
        policy = str(self.policy_file)
        done = self._call("task_merge", name=name, policy=policy, message=message, push=remote)
        conflicts, left_out = tuple(done["conflicts"]), tuple(done["left_out"])
        return TaskMerge(_task(done["task"]), done["commit"], conflicts, left_out)

    def task_keep(self, name: str) -> Task:
        """Commit a task's work on its branch, and leave its worktree in place."""
        return _task(self._call("task_keep", name=name, policy=str(self.policy_file)))

    def task_remove(self, name: str, *, complete: bool = False) -> TaskRemoval:
        """Save a task's work, then delete its worktree."""
        done = self._call("task_remove", name=name, policy=str(self.policy_file), complete=complete)
        return TaskRemoval(_task(done["task"]), done["shelf"] and Path(done["shelf"]))

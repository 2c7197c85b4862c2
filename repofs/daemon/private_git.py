"""Serves each agent its own git repository as the `.git` of its view."""

import errno
import time
from collections import deque
from collections.abc import Awaitable
from functools import cache
from typing import TYPE_CHECKING

import trio

from repofs.errors import Refusal, RepofsError
from repofs.fs.graft import Graft
from repofs.fs.special import SpecialFile, SpecialHandle
from repofs.history.private import settings
from repofs.history.private.authorship import Authors, Authorship
from repofs.history.private.process import Process, git_command, process
from repofs.history.private.repository import PrivateGit, clear_workshops, home_of
from repofs.history.private.settings import Reach
from repofs.history.tasks.records import Records, worktree_of
from repofs.tree import Tree

if TYPE_CHECKING:
    from repofs.daemon.state import Daemon
    from repofs.policy import Agent

_THREADS = 4
_REMEMBERED_PROCESSES = 256


def grafts(daemon: "Daemon", agent: "Agent", task: str | None) -> list[Graft]:
    if not agent.role.git:
        return []
    keeper = _Keeper(daemon, agent, task)
    return [
        Graft(".git", keeper.git.own.path, True, keeper.before_open),
        Graft(settings.SHOWN, keeper.git.shown, False, keeper.before_open),
        Graft(settings.BY_COMMAND, _Settings(), False),
    ]


class _Common:
    """What the private repositories of one tree share."""

    def __init__(self, tree: Tree) -> None:
        clear_workshops(tree)
        self.threads = trio.CapacityLimiter(_THREADS)
        self.authors = Authors(tree)
        self.barriers = 0
        # By folder: a view's last refresh can outlast the view, into the agent's next launch.
        self.turns: dict[object, trio.Lock] = {}

    def count_barrier(self) -> None:
        self.barriers += 1


_common_to = cache(_Common)


class _Keeper:
    """Refreshes an agent's git just before it is used, and at no other time."""

    def __init__(self, daemon: "Daemon", agent: "Agent", task: str | None) -> None:
        tree = daemon.tree
        self._daemon, self._name, self._task = daemon, agent.name, task
        self._common = _common_to(tree)
        if self._common.count_barrier not in daemon.committer.after_commit:
            daemon.committer.after_commit.append(self._common.count_barrier)
        self._turn = self._common.turns.setdefault(home_of(tree, agent.name, task), trio.Lock())
        worktree = worktree_of(tree, task) if task else tree
        self.git = PrivateGit(tree, worktree, agent, task, trio.from_thread.run_sync)
        self._followed: int | None = None
        self._refreshed: deque[Process] = deque(maxlen=_REMEMBERED_PROCESSES)
        self._discarding: set[Process] = set()

    def before_open(self, path: str, pid: int) -> Awaitable[None] | None:
        # Every git command starts by opening HEAD.
        if path != "HEAD" and self._followed == self._common.barriers:
            return None
        caller = process(pid)
        if self._followed is None:
            return self._refresh(caller)
        if caller in self._refreshed:
            return None
        if caller.command is None:
            return None if self._followed == self._common.barriers else self._refresh(caller)
        # The ground must not move under a command that has begun, nor under its helpers.
        if path != "HEAD" or git_command(caller.parent) is not None:
            return None
        return self._refresh(caller)

    async def _refresh(self, caller: Process) -> None:
        async with self._turn:
            barriers, threads = self._common.barriers, self._common.threads
            try:
                await trio.to_thread.run_sync(self.git.follow, limiter=threads)
                if reach := self._reach(caller):
                    await trio.to_thread.run_sync(self._mark, reach, limiter=threads)
            except (RepofsError, OSError) as error:
                # The cause may name a hidden file, so only the operator hears it.
                self._daemon.log.write(
                    "history", self._name, "git", outcome="failed", error=str(error)
                )
                self._followed = None
                raise Refusal(
                    errno.EIO,
                    "repofs could not bring your git repository up to date",
                    "Try again; the operator finds the cause with `repofs log`",
                ) from error
            self._followed = barriers
            self._refreshed.append(caller)

    def _reach(self, caller: Process) -> Reach | None:
        """Commands share one index, so the narrowest holds while one that discards work runs."""
        reach = settings.reach(caller.command)
        self._discarding = {each for each in self._discarding if process(each.pid) == each}
        if reach is Reach.UNSHARED:
            self._discarding.add(caller)
        return Reach.UNSHARED if reach and self._discarding else reach

    def _mark(self, reach: Reach) -> None:
        self.git.mark_ownership(reach, self._authorship())

    def _authorship(self) -> Authorship:
        if self._task:
            agents = Records(self._daemon.tree).get(self._task).agents
            return Authorship(unwatched=[""], alone=agents == [self._name])
        view = self._daemon.views.get(self._name)
        direct = [folder for folder, writable in view.direct if writable] if view else []
        authors = self._common.authors.since(self.git.files, self._daemon.changes.epoch)
        return Authorship(authors, direct)


class _Text(SpecialHandle):
    def __init__(self, content: bytes) -> None:
        self._content = content

    def read(self, offset: int, size: int) -> bytes:
        return self._content[offset : offset + size]


class _Settings(SpecialFile):
    def size(self, pid: int) -> int:
        return len(settings.for_command(git_command(pid)))

    def modified_ns(self) -> int:
        return time.time_ns()

    def open(self, flags: int, pid: int) -> SpecialHandle:
        return _Text(settings.for_command(git_command(pid)))

"""`Repo` for asyncio and trio programs."""

import math
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar, Unpack

import anyio

from repofs.api.base import StrPath
from repofs.api.launching import Command
from repofs.api.repo import Repo
from repofs.api.running import Job, RunningAgent, RunOptions, RunResult
from repofs.api.views import MountedView, Values

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


async def _in_thread(work: Callable[[], Result], abandon: bool = False) -> Result:
    # Not the shared pool: it holds 40 threads, and each of these may last as long as an agent.
    limiter = anyio.CapacityLimiter(math.inf)
    return await anyio.to_thread.run_sync(work, abandon_on_cancel=abandon, limiter=limiter)


def _awaitable(
    method: Callable[Concatenate[Repo, Arguments], Result],
) -> Callable[Concatenate["AsyncRepo", Arguments], Awaitable[Result]]:
    @wraps(method)
    async def call(self: "AsyncRepo", /, *values: Any, **options: Any) -> Result:
        return await _in_thread(partial(method, self.blocking, *values, **options))

    return call


class _Cancellable(Repo):
    """A `Repo` that can kill, from another thread, every command it has started or will start."""

    def __init__(self, repo: Repo) -> None:
        vars(self).update(vars(repo))
        self._started: list[RunningAgent] = []
        self._cancelled = threading.Event()

    def start(self, *values: Any, **options: Any) -> RunningAgent:
        if self._cancelled.is_set():
            raise InterruptedError
        agent = super().start(*values, **options)
        self._started.append(agent)
        if self._cancelled.is_set():
            agent.kill()
        return agent

    def cancel(self) -> None:
        self._cancelled.set()
        for agent in self._started:
            agent.kill()


class AsyncRepo:
    """Each method does what `Repo`'s does. Cancelling `run` or `run_many` kills their commands;
    any other call, once begun, is carried through."""

    def __init__(self, path: StrPath = ".", policy: StrPath | None = None) -> None:
        self.blocking = Repo(path, policy)

    async def run(
        self,
        role: str,
        command: Command,
        values: Values | None = None,
        **options: Unpack[RunOptions],
    ) -> RunResult:
        return await self._killing_if_cancelled(lambda r: r.run(role, command, values, **options))

    async def run_many(
        self, jobs: Iterable[Job], *, at_once: int = 64, **options: Unpack[RunOptions]
    ) -> list[RunResult]:
        return await self._killing_if_cancelled(
            lambda repo: repo.run_many(jobs, at_once=at_once, **options)
        )

    async def _killing_if_cancelled(self, work: Callable[[Repo], Result]) -> Result:
        repo = _Cancellable(self.blocking)
        try:
            return await _in_thread(partial(work, repo), abandon=True)
        except anyio.get_cancelled_exc_class():
            with anyio.CancelScope(shield=True):
                await _in_thread(repo.cancel)
            raise

    @asynccontextmanager
    async def view(
        self, role: str, values: Values | None = None, **options: Any
    ) -> AsyncIterator[MountedView]:
        """`mount`, for the length of an `async with` block."""
        view = await self.mount(role, values, **options)
        try:
            yield view
        finally:
            with anyio.CancelScope(shield=True):
                await _in_thread(view.unmount)

    init = _awaitable(Repo.init)
    mount = _awaitable(Repo.mount)
    unmount = _awaitable(Repo.unmount)
    status = _awaitable(Repo.status)
    down = _awaitable(Repo.down)
    doc_read = _awaitable(Repo.doc_read)
    doc_append = _awaitable(Repo.doc_append)
    doc_edit = _awaitable(Repo.doc_edit)
    doc_log = _awaitable(Repo.doc_log)
    doc_draft = _awaitable(Repo.doc_draft)
    barrier = _awaitable(Repo.barrier)
    rollback = _awaitable(Repo.rollback)
    prune = _awaitable(Repo.prune)
    snapshot = _awaitable(Repo.snapshot)
    restore = _awaitable(Repo.restore)
    history = _awaitable(Repo.history)
    diff = _awaitable(Repo.diff)
    undo = _awaitable(Repo.undo)
    gc = _awaitable(Repo.gc)
    check = _awaitable(Repo.check)
    explain = _awaitable(Repo.explain)
    list_tree = _awaitable(Repo.list_tree)
    compare = _awaitable(Repo.compare)
    log = _awaitable(Repo.log)
    learn = _awaitable(Repo.learn)
    report = _awaitable(Repo.report)
    task_create = _awaitable(Repo.task_create)
    task_list = _awaitable(Repo.task_list)
    task_merge = _awaitable(Repo.task_merge)
    task_keep = _awaitable(Repo.task_keep)
    task_remove = _awaitable(Repo.task_remove)

"""Running commands as agents, each confined to its view."""

import os
import subprocess
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from signal import SIGKILL
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack

from repofs.api.base import StrPath
from repofs.api.views import Values, Views
from repofs.errors import RepofsError, UsageError

if TYPE_CHECKING:
    from repofs.sandbox.process import Confined, Outcome, Wiring

Command = Sequence[StrPath]
_LONGEST_WORD = 128 * 1024 - 1  # the kernel's limit for one argument


class AgentOptions(TypedDict, total=False):
    """Who runs, and where."""

    name: str | None
    wait: bool  # queue behind an agent that writes the same paths, instead of being refused
    task: str | None
    fast: bool
    log_reads: bool
    cwd: StrPath  # from the tree's root
    env: Mapping[str, str]  # set for the command, on top of what the role lets through
    agent: str | None  # an agent profile's name, when the program's own name does not tell


class RunOptions(AgentOptions, total=False):
    stdin: str | bytes  # default: none
    capture: bool  # default: true; otherwise output goes where this program's goes
    timeout: float | None


@dataclass(frozen=True)
class RunResult:
    """How a command ended. `returncode` is as a shell gives it: 128 plus a fatal signal."""

    name: str
    returncode: int
    stdout: str
    stderr: str
    stopped: str | None = None  # why repofs ended it: a timeout (124) or a lost view (125)

    def check(self) -> Self:
        """Raise unless the command succeeded."""
        if self.returncode:
            cause = self.stopped or self.stderr.strip()[-2000:]
            raise RepofsError(f"{self.name} exited with status {self.returncode}: {cause}")
        return self


@dataclass(frozen=True)
class Job:
    """One command for `run_many`."""

    role: str
    command: Command
    values: Values | None = None
    _: KW_ONLY
    name: str | None = None
    task: str | None = None
    stdin: str | bytes = b""


class RunningAgent:
    """A command under way. It dies with this program, or at the end of its `with` block."""

    def __init__(self, name: str, confined: "Confined") -> None:
        self.name = name
        self._confined = confined

    @property
    def running(self) -> bool:
        return not self._confined.ended.is_set()

    def wait(self, timeout: float | None = None) -> RunResult:
        """Wait until the command is gone and its claim released, or raise `TimeoutError`."""
        return _result(self.name, self._confined.wait(timeout))

    def send_signal(self, number: int) -> None:
        self._confined.send_signal(number)

    def kill(self) -> None:
        """End the command and all that it started, and wait for that."""
        self.send_signal(SIGKILL)
        self._confined.ended.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.kill()


class Running(Views):
    def run(
        self,
        role: str,
        command: Command,
        values: Values | None = None,
        **options: Unpack[RunOptions],
    ) -> RunResult:
        """Run `command` confined to a view of `role`, and wait for it."""
        with self.start(role, command, values, **options) as agent:
            return agent.wait()

    def start(
        self,
        role: str,
        command: Command,
        values: Values | None = None,
        **options: Unpack[RunOptions],
    ) -> RunningAgent:
        """Like `run`, but return as soon as the command is launched."""
        from repofs.sandbox.mounts import memory_file
        from repofs.sandbox.process import Wiring

        _refuse_unknown(options, RunOptions)
        output = subprocess.PIPE if options.get("capture", True) else None
        stdin = memory_file(os.fsencode(options.get("stdin", b"")))
        try:
            wiring = Wiring(stdin, output, output, timeout=options.get("timeout"))
            name, launch = self._prepare(role, command, values, options)
            return RunningAgent(name, launch(wiring))
        finally:
            os.close(stdin)

    def run_many(
        self, jobs: Iterable[Job], *, at_once: int = 64, **options: Unpack[RunOptions]
    ) -> list[RunResult]:
        """Run the jobs side by side, and return their results in order.

        Jobs that would write the same paths take turns, unless `wait=False`. If one cannot be
        launched, the others finish before its error is raised. An interrupt kills them all.
        """
        from concurrent.futures import ThreadPoolExecutor

        started: list[RunningAgent] = []
        interrupted = False

        def run(job: Job) -> RunResult:
            own: Any = {key: getattr(job, key) for key in ("name", "task", "stdin")}
            merged: Any = {"wait": True, **options, **{k: v for k, v in own.items() if v}}
            with self.start(job.role, job.command, job.values, **merged) as agent:
                started.append(agent)
                if interrupted:
                    agent.kill()
                return agent.wait()

        pool = ThreadPoolExecutor(at_once)
        try:
            futures = [pool.submit(run, job) for job in jobs]
            for future in futures:
                future.exception()
        except BaseException:
            interrupted = True
            for agent in started:
                agent.kill()
            raise
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        return [future.result() for future in futures]

    def _run_in_foreground(
        self, role: str, command: Command, values: Values | None, **options: Unpack[AgentOptions]
    ) -> RunResult:
        """What `repofs run` does. It takes over the process's signals for good."""
        from repofs.sandbox.foreground import run_in_foreground

        name, launch = self._prepare(role, command, values, options)
        return _result(name, run_in_foreground(launch))

    def _prepare(
        self, role: str, command: Command, values: Values | None, options: AgentOptions
    ) -> "tuple[str, Callable[[Wiring], Confined]]":
        """Claim the view and lay out the sandbox. The launch takes the claim over."""
        from repofs.sandbox.agents import find_profile
        from repofs.sandbox.layout import Layout
        from repofs.sandbox.process import Confined

        words = _words(command)
        folder = self.tree.relative(options.get("cwd", ""))
        outside = {**os.environ, **options.get("env", {})}
        profile, kind = None, ""
        if file := find_profile(words[0], options.get("agent"), outside, str(self.tree.root)):
            from repofs.sandbox.agents.fitting import fit
            from repofs.sandbox.agents.profile import load_profile

            profile, kind = load_profile(file), Path(file).stem
            if kind == os.path.basename(words[0]):
                words[1:1] = profile.arguments
        with ExitStack() as cleanup:
            lease = self._lease(
                role,
                values,
                name=options.get("name"),
                wait=options.get("wait", False),
                task=options.get("task"),
                fast=options.get("fast", False),
                log_reads=options.get("log_reads", False),
                placeholders=profile.placeholders if profile else [],
            )
            cleanup.callback(lease.close)
            if folder and not os.path.isdir(lease.path / folder):
                raise UsageError(f"{lease.name} sees no folder {folder}; start in the tree's root")
            layout = Layout(self.tree, role, lease.name, outside, kind)
            layout.show_view(lease.path, folder, lease.direct)
            layout.follow_role(lease.sandbox, also_pass=options.get("env", ()))
            if profile:
                fit(profile, layout, lease.rules, cleanup)
            held = cleanup.pop_all()
        return lease.name, lambda wiring: Confined(layout, words, lease, held, wiring)


def _words(command: Command) -> list[str]:
    if isinstance(command, str | bytes) or not command:
        raise UsageError('a command is a list of words, such as ["sh", "-c", "make test"]')
    words = [os.fsdecode(word) for word in command]
    if any("\0" in word or len(os.fsencode(word)) > _LONGEST_WORD for word in words):
        raise UsageError("no word of a command can hold a NUL or 128 KiB; send it as `stdin`")
    return words


def _refuse_unknown(options: Iterable[str], known: type) -> None:
    if unknown := set(options) - set(known.__annotations__):
        raise TypeError(f"unknown option `{unknown.pop()}`; use {', '.join(known.__annotations__)}")


def _result(name: str, outcome: "Outcome") -> RunResult:
    stdout, stderr = os.fsdecode(outcome.stdout), os.fsdecode(outcome.stderr)
    return RunResult(name, outcome.status, stdout, stderr, outcome.stopped)

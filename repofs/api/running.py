"""Running commands as agents, each confined to its view."""

import os
import subprocess
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from signal import SIGKILL
from typing import TYPE_CHECKING, Any, Self, Unpack

from repofs.api.launching import AgentOptions, Command, Launching
from repofs.api.leases import Values
from repofs.errors import RepofsError

if TYPE_CHECKING:
    from repofs.sandbox.process import Confined, Outcome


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


class Running(Launching):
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
        given = os.fsencode(options.get("stdin", b""))
        # Not an empty file: ripgrep and its like would search that instead of the folder.
        stdin = memory_file(given) if given else os.open(os.devnull, os.O_RDONLY)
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


def _refuse_unknown(options: Iterable[str], known: type) -> None:
    if unknown := set(options) - set(known.__annotations__):
        raise TypeError(f"unknown option `{unknown.pop()}`; use {', '.join(known.__annotations__)}")


def _result(name: str, outcome: "Outcome") -> RunResult:
    stdout, stderr = os.fsdecode(outcome.stdout), os.fsdecode(outcome.stderr)
    return RunResult(name, outcome.status, stdout, stderr, outcome.stopped)

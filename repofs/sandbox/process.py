"""One confined command, watched from its launch until nothing of it is left."""

import json
import os
import select
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple, Protocol

from repofs.errors import EXIT_RUN_FAILED, RepofsError
from repofs.sandbox import kernel
from repofs.sandbox.layout import Layout
from repofs.sandbox.mounts import memory_file

EXIT_TIMED_OUT = 124
_TEARDOWN_MS = 5000


class Claim(Protocol):
    """What the command runs under. It is readable once it has been taken away."""

    mark: str  # put first on bubblewrap's command line, where the daemon looks for it

    def fileno(self) -> int: ...
    def why(self) -> str: ...


class Wiring(NamedTuple):
    """How the command is tied to whoever starts it."""

    stdin: int | None = None
    stdout: int | None = None
    stderr: int | None = None
    inherited: Sequence[int] = ()
    timeout: float | None = None
    # Stay in the caller's process group, as a terminal's job control needs.
    same_job: bool = False
    # Blocked by the caller, so that bubblewrap outlives them; the command gets them back.
    held_signals: Collection[int] = ()
    on_end: Callable[[], None] | None = None


class Outcome(NamedTuple):
    status: int
    stdout: bytes
    stderr: bytes
    stopped: str | None  # why repofs ended the command, if it did


class Confined:
    """Owns a thread for the command's whole life.

    Bubblewrap dies with the thread that started it, not the process. Landlock and a mount
    namespace also bind one thread, so none of them touches the caller.
    """

    def __init__(
        self, layout: Layout, command: list[str], claim: Claim, held: ExitStack, wiring: Wiring
    ) -> None:
        """`held` is closed once the command is gone, or has failed to start."""
        self._held = held
        self._claim = claim
        self._wiring = wiring
        self._outcome: Outcome | BaseException | None = None
        self._launched = threading.Event()
        self.ended = threading.Event()
        self.pid = 0  # bubblewrap's
        self._report: int | None = None
        self._report_lock = threading.Lock()
        threading.Thread(target=self._live, args=(layout, command), daemon=True).start()
        self._launched.wait()
        if not self.pid:
            self.wait()

    def wait(self, timeout: float | None = None) -> Outcome:
        if not self.ended.wait(timeout) or self._outcome is None:
            raise TimeoutError("the command is still running")
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        return self._outcome

    def command_pid(self) -> int | None:
        """The command's process as the host numbers it, while there is one."""
        if init := self._init_pid():
            with suppress(OSError), open(f"/proc/{init}/task/{init}/children") as children:
                # Orphans that the sandbox's first process adopts are listed after the command.
                return next(map(int, children.read().split()), None)
        return None

    def send_signal(self, number: int) -> None:
        while not (pid := self.command_pid()):
            if self.ended.wait(0.002):
                return
        with suppress(ProcessLookupError):
            os.kill(pid, number)

    def _init_pid(self) -> int | None:
        return self._reported().get("child-pid")

    def _reported(self) -> dict[str, int]:
        with self._report_lock:
            lines = b"" if self._report is None else os.pread(self._report, 4096, 0)
        return {k: v for line in lines.split(b"\n")[:-1] for k, v in json.loads(line).items()}

    def _live(self, layout: Layout, command: list[str]) -> None:
        try:
            with self._held as cleanup:
                self._report = memory_file()
                cleanup.callback(self._close_report, self._report)
                process = cleanup.enter_context(self._launch(layout, command, self._report))
                cleanup.callback(process.kill)
                self.pid = process.pid
                self._launched.set()
                self._outcome = self._watch(process)
        except OSError as error:
            self._outcome = _not_confined(str(error))
        except BaseException as error:
            self._outcome = error
        self.ended.set()
        self._launched.set()
        if self._wiring.on_end:
            self._wiring.on_end()

    def _close_report(self, report: int) -> None:
        with self._report_lock:
            self._report = None
        os.close(report)

    def _launch(self, layout: Layout, command: list[str], report: int) -> "subprocess.Popen[bytes]":
        wiring = self._wiring
        descriptors: list[int] = []
        try:
            words = [_bubblewrap(layout), "--unsetenv", self._claim.mark]
            # These could make bubblewrap itself load a library that an agent wrote.
            environment = dict(layout.environment)
            for name in [name for name in environment if name.startswith(("LD_", "GCONV_"))]:
                words += ["--setenv", name, environment.pop(name)]
            words += layout.arguments(command[0], descriptors)
            words += ["--json-status-fd", str(report), "--", *_starter(command, wiring)]
            kernel.scope_this_thread()
            return subprocess.Popen(
                words,
                stdin=wiring.stdin,
                stdout=wiring.stdout,
                stderr=wiring.stderr,
                pass_fds=[*descriptors, report, *wiring.inherited],
                env=environment,
                cwd="/",
                start_new_session=not wiring.same_job,
            )
        finally:
            for fd in descriptors:
                os.close(fd)

    def _watch(self, process: "subprocess.Popen[bytes]") -> Outcome:
        stdout, stderr = bytearray(), bytearray()
        pipes = ((process.stdout, stdout), (process.stderr, stderr))
        outputs = {pipe.fileno(): collected for pipe, collected in pipes if pipe}
        stop = self._collect(process.pid, outputs)
        self._kill_everything(process)
        for fd, collected in outputs.items():
            os.set_blocking(fd, False)
            with suppress(BlockingIOError):
                while chunk := os.read(fd, 1 << 16):
                    collected += chunk
        status = self._reported().get("exit-code")
        # A command that fails because its view went away may well be the first to notice.
        if stop is None and status != 0 and _readable(self._claim.fileno(), 0):
            stop = EXIT_RUN_FAILED, self._claim.why()
        if stop:
            return Outcome(stop[0], bytes(stdout), bytes(stderr), stop[1])
        if status is None:
            # It never got as far as the command: either a step failed or a signal came first.
            status = process.returncode if process.returncode >= 0 else 128 - process.returncode
            if status <= 128:
                cause = os.fsdecode(bytes(stderr)).strip()
                raise _not_confined(cause or "bubblewrap says why above")
        return Outcome(status, bytes(stdout), bytes(stderr), None)

    def _collect(self, pid: int, outputs: dict[int, bytearray]) -> tuple[int, str] | None:
        """Gather output until the command ends, or must be ended: then returns status and cause."""
        timeout = self._wiring.timeout
        started = time.monotonic()
        exited = os.pidfd_open(pid)
        try:
            events = select.poll()
            for fd in (exited, self._claim.fileno(), *outputs):
                events.register(fd, select.POLLIN)
            while True:
                left = None if timeout is None else started + timeout - time.monotonic()
                if left is not None and left <= 0:
                    return EXIT_TIMED_OUT, f"the command ran past its limit of {timeout:g} s"
                for fd, _ in events.poll(left and min(left, 86400) * 1000):
                    if fd == exited:
                        return None
                    if fd not in outputs:
                        return EXIT_RUN_FAILED, self._claim.why()
                    if chunk := os.read(fd, 1 << 16):
                        outputs[fd] += chunk
                    else:
                        events.unregister(fd)
        finally:
            os.close(exited)

    def _kill_everything(self, process: "subprocess.Popen[bytes]") -> None:
        # Killing bubblewrap itself in its first moments would strand its child.
        while not (init := self._init_pid()) and process.poll() is None:
            time.sleep(0.001)
        if init:
            with suppress(ProcessLookupError):
                handle = os.pidfd_open(init)
                try:
                    if process.poll() is None:
                        signal.pidfd_send_signal(handle, signal.SIGKILL)
                    # The first process of a namespace is the last to go.
                    _readable(handle, _TEARDOWN_MS)
                finally:
                    os.close(handle)
        process.wait()


def _readable(fd: int, milliseconds: int) -> bool:
    events = select.poll()
    events.register(fd, select.POLLIN)
    return bool(events.poll(milliseconds))


def _starter(command: list[str], wiring: Wiring) -> list[str]:
    """`env` unblocks signals, and exits as a shell does if the program cannot be run."""
    held = ",".join(str(int(number)) for number in wiring.held_signals)
    # It would take a program with `=` in its name for a variable.
    detour = ["nice", "-n", "0", "--"] if "=" in command[0] or command[0] == "-" else []
    return [
        "/usr/bin/env",
        *([f"--default-signal={held}"] if held else []),
        "--",
        *detour,
        *command,
    ]


def _bubblewrap(layout: Layout) -> str:
    # Never one from the tree, whatever PATH says: agents write there.
    for folder in filter(os.path.isabs, ("/usr/bin", *os.get_exec_path())):
        if found := layout.mounts.resolve(f"{folder}/bwrap"):
            return found[0]
    raise RepofsError("`run` needs bubblewrap; install the package `bubblewrap`")


def _not_confined(cause: str) -> RepofsError:
    return RepofsError(
        f"the sandbox could not be set up, so the command was not run ({cause})."
        " `repofs doctor` checks this machine and names the cure"
    )

"""Makes this process stand in for a confined command: signals, job control and exit status."""

import os
import signal
import stat
import threading
from collections.abc import Callable
from contextlib import suppress
from signal import Signals

from repofs.sandbox.process import Confined, Outcome, Wiring

_ENDINGS = {Signals.SIGHUP, Signals.SIGINT, Signals.SIGTERM}
_JOB_CONTROL = {Signals.SIGTSTP, Signals.SIGTTIN, Signals.SIGTTOU, Signals.SIGCONT}
_RELAYED = {
    *_ENDINGS,
    *(Signals.SIGQUIT, Signals.SIGALRM, Signals.SIGUSR1, Signals.SIGUSR2, Signals.SIGWINCH),
    *_JOB_CONTROL,
}
_SI_KERNEL = 0x80
# Only a parent is told that a process stopped, and the command's parent is bubblewrap.
_STOP_CHECK_SECONDS = 0.1


def run_in_foreground(start: Callable[[Wiring], Confined]) -> Outcome:
    """Start the command on this process's own streams and relay signals until it ends.

    A command that died of a signal sent here takes this process with it, as shells expect.
    """
    held = {number for number in _RELAYED if signal.getsignal(number) != signal.SIG_IGN}
    awaited = {*held, Signals.SIGCHLD}
    terminal = _has_terminal()
    this_thread = threading.get_ident()
    stdin = _detached_stdin()
    wiring = Wiring(
        stdin=stdin,
        inherited=_inherited_pipes(),
        same_job=terminal,
        held_signals=held,
        on_end=lambda: signal.pthread_kill(this_thread, Signals.SIGCHLD),
    )
    signal.signal(Signals.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    confined = start(wiring)
    received: set[int] = set()
    relayed_stop = False
    while not confined.ended.is_set():
        info = signal.sigtimedwait(awaited, _STOP_CHECK_SECONDS if terminal else 3600)
        if info is None:
            if terminal and _status(confined.command_pid(), "State").startswith("T"):
                _raise(Signals.SIGTSTP)
        elif info.si_signo != Signals.SIGCHLD:
            if info.si_signo == Signals.SIGCONT:
                # A shell continues the whole job, and a late copy could undo the next stop.
                relay = not terminal or relayed_stop
            else:
                relay = not (terminal and _reached_command(confined, info, received))
            if info.si_signo in _JOB_CONTROL:
                relayed_stop = relay and info.si_signo != Signals.SIGCONT
            if relay:
                confined.send_signal(info.si_signo)
            received.add(info.si_signo)
    outcome = confined.wait()
    if stdin is not None:
        os.lseek(0, os.lseek(stdin, 0, os.SEEK_CUR), os.SEEK_CUR)
    if outcome.status - 128 in {*received, *signal.sigpending()} & _ENDINGS:
        _raise(outcome.status - 128)
    return outcome


def _reached_command(confined: Confined, info: signal.struct_siginfo, earlier: set[int]) -> bool:
    """Whether a signal went to the whole job, so that relaying it would deliver it twice."""
    if confined.command_pid() is None:
        return False
    if info.si_code == _SI_KERNEL:
        # A hang-up goes to the session's leader alone.
        return info.si_signo != Signals.SIGHUP or os.getsid(0) != os.getpid()
    # Bubblewrap is in the job too and blocks these signals, so it keeps the first of each.
    pending = int(_status(confined.pid, "ShdPnd") or "0", 16)
    return info.si_signo not in earlier and bool(pending >> (info.si_signo - 1) & 1)


def _raise(number: int) -> None:
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.pthread_sigmask(signal.SIG_BLOCK, [number])


def _status(pid: int | None, field: str) -> str:
    with suppress(OSError), open(f"/proc/{pid}/status", "rb") as status:
        return os.fsdecode(status.read()).partition(f"\n{field}:\t")[2].partition("\n")[0]
    return ""


def _has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True


def _inherited_pipes() -> list[int]:
    """Pipes such as a shell's `<(...)`. Any other descriptor could be a way out."""
    pipes = []
    for fd in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):
            if fd > 2 and os.get_inheritable(fd) and stat.S_ISFIFO(os.fstat(fd).st_mode):
                pipes.append(fd)
    return pipes


def _detached_stdin() -> int | None:
    """A copy of the file on standard input, which /proc/self/fd/0 would reopen for writing."""
    mode = os.fstat(0).st_mode
    if stat.S_ISDIR(mode):
        return os.open(os.devnull, os.O_RDONLY)
    if not stat.S_ISREG(mode):
        return None
    import shutil
    import tempfile

    start = os.lseek(0, 0, os.SEEK_CUR)
    with open(0, "rb", buffering=0, closefd=False) as source, tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(source, copy)
        source.seek(start)
        copy.seek(0)
        return os.dup(copy.fileno())

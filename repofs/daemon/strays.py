"""Ends the sandbox of a `run` that was killed.

Bubblewrap dies with its parent, but asks for that only once it is up: a run killed in the middle
of its launch can leave it alive. Each lease therefore has a mark for bubblewrap's command line.
"""

import os
import signal
from contextlib import suppress

import trio

_LOOK_AGAIN_AFTER = (0.05, 0.5, 5.0)


def new_mark() -> str:
    return f"repofs-{os.urandom(16).hex()}"


async def kill_latecomers(mark: str) -> None:
    """A child that was forked but had not yet become bubblewrap bore no mark at the first look."""
    for seconds in _LOOK_AGAIN_AFTER:
        await trio.sleep(seconds)
        await trio.to_thread.run_sync(kill_marked, mark)


def kill_marked(mark: str) -> None:
    # Again after each find: the process may have forked since the listing was taken.
    while sum(_kill_if_marked(pid, mark.encode()) for pid in os.listdir("/proc") if pid.isdigit()):
        pass


def _kill_if_marked(pid: str, mark: bytes) -> bool:
    with suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as words:
        if words.read(256).split(b"\0")[1:3] == [b"--unsetenv", mark]:
            os.kill(int(pid), signal.SIGKILL)
            return True
    return False

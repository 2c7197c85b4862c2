"""What /proc tells about the process behind a request. FUSE names it only at `open`."""

import os
import signal
import stat
from contextlib import suppress
from typing import NamedTuple, Self

_PF_EXITING = 0x4
_PF_SIGNALED = 0x400
_LAUNCHERS = {b"sh", b"ash", b"dash", b"bash", b"ksh", b"zsh", b"timeout"}
_MAX_DESCRIPTORS = 256
_MAX_DESCENDANTS = 32
# Indexes into /proc/PID/stat, counted from the field after the command's name.
_STATE, _FLAGS, _STARTED, _EXIT_CODE = 0, 6, 19, 49


class Process(NamedTuple):
    pid: int
    started: bytes  # tells it from a later process with the same pid

    @classmethod
    def of_thread(cls, thread: int) -> Self | None:
        group = _read(f"/proc/{thread}/status").partition(b"\nTgid:")[2].split(maxsplit=1)
        fields = _fields(int(group[0])) if group else []
        return cls(int(group[0]), fields[_STARTED]) if fields else None

    def was_killed(self) -> bool:
        fields = _fields(self.pid)
        return bool(fields) and fields[_STARTED] == self.started and _signal_of(fields) != 0

    def is_losing_a_command(self, name: str) -> bool:
        """Whether a command that it started to write `name` is dying of a signal right now."""
        # A program whose own output is the file is the writer, and may well kill its workers.
        if not _is_launcher(self.pid) and _is_named(f"/proc/{self.pid}/fd/1", name):
            return False
        family = _children(self.pid)
        for pid in family:
            fields = _fields(pid)
            # `yes | head` ends by SIGPIPE, and a zombie closed its files earlier.
            if fields and fields[_STATE] != b"Z" and _signal_of(fields) not in (0, signal.SIGPIPE):
                return True
            if len(family) < _MAX_DESCENDANTS and _is_launcher(pid):
                family += _children(pid)
        return False

    def may_still_write(self, name: str) -> bool:
        """False only if it certainly has no file called `name` open for writing."""
        fields = _fields(self.pid)
        if not fields or fields[_STARTED] != self.started or int(fields[_FLAGS]) & _PF_EXITING:
            return False
        folder = f"/proc/{self.pid}/fd"
        try:
            with os.scandir(folder) as descriptors:
                for count, descriptor in enumerate(descriptors):
                    if count == _MAX_DESCRIPTORS:
                        return True
                    with suppress(FileNotFoundError):
                        mode = descriptor.stat(follow_symlinks=False).st_mode
                        if mode & stat.S_IWUSR and _is_named(descriptor.path, name):
                            return True
        except OSError:
            return True
        return False


def _is_named(descriptor: str, name: str) -> bool:
    # Never follow the link: that would be a request to this very daemon.
    try:
        return os.readlink(descriptor).removesuffix(" (deleted)").endswith("/" + name)
    except FileNotFoundError:
        return False
    except OSError:
        return True


def _is_launcher(pid: int) -> bool:
    return _read(f"/proc/{pid}/comm").strip() in _LAUNCHERS


def _read(path: str) -> bytes:
    try:
        fd = os.open(path, os.O_RDONLY)
        try:
            return os.read(fd, 1024)
        finally:
            os.close(fd)
    except OSError:
        return b""


def _fields(pid: int) -> list[bytes]:
    # The main thread's own file: the process's adds up all threads, and costs more.
    return _read(f"/proc/{pid}/task/{pid}/stat").rpartition(b")")[2].split()


def _children(pid: int) -> list[int]:
    return [*map(int, _read(f"/proc/{pid}/task/{pid}/children").split()[:_MAX_DESCENDANTS])]


def _signal_of(fields: list[bytes]) -> int:
    # The flag alone is also set on a thread whose sibling called exit.
    return int(fields[_EXIT_CODE]) & 0x7F if int(fields[_FLAGS]) & _PF_SIGNALED else 0

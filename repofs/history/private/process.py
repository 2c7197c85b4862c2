"""Which git command a process is. This only picks settings; no access depends on it."""

import os
from typing import NamedTuple

_OPTIONS_WITH_VALUE = {
    *("-C", "-c", "--git-dir", "--work-tree", "--namespace"),
    *("--super-prefix", "--config-env", "--attr-source"),
}


class Process(NamedTuple):
    """Equal only for one program run: pids come round again, and a shell may `exec` git."""

    pid: int
    started: int
    parent: int
    command: str | None


def process(pid: int) -> Process:
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            fields = stat.read().rpartition(b")")[2].split()
        return Process(pid, int(fields[19]), int(fields[1]), git_command(pid))
    except (OSError, IndexError):
        return Process(pid, 0, 0, None)


def git_command(pid: int) -> str | None:
    """`status` for `git -C src status -s`; None for a program that is not git."""
    try:
        with open(f"/proc/{pid}/cmdline", "rb") as cmdline:
            words = iter(os.fsdecode(cmdline.read()).split("\0"))
    except OSError:
        return None
    program = os.path.basename(next(words))
    if program != "git":
        return program.removeprefix("git-") if program.startswith("git-") else None
    for word in words:
        if word in _OPTIONS_WITH_VALUE:
            next(words, None)
        elif not word.startswith("-"):
            applies = word == "stash" and next(words, None) in ("apply", "pop")
            return "stash apply" if applies else word
    return ""

"""Waits for other programs' git locks, and clears those that nobody can own."""

import os
import random
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from repofs.errors import RepofsError

OLD_SECONDS = 10.0
PATIENCE_SECONDS = 15.0


def wait_for(lock: Path, repository: Sequence[Path]) -> None:
    """Return once `lock` is gone. `repository` is every folder its owner could be working in."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    delay = 0.005
    with suppress(FileNotFoundError, NotADirectoryError):
        while True:
            info = lock.lstat()
            owner = "another program"
            if time.time() - info.st_mtime > OLD_SECONDS:
                if (pid := _possible_owner(lock, info, repository)) is not None:
                    owner = f"process {pid}"
                elif lock.lstat()[:7] == info[:7] and lock.lstat().st_mtime == info.st_mtime:
                    return lock.unlink()
            if time.monotonic() > deadline:
                raise RepofsError(f"{owner} holds {lock}; let it finish or end it, then try again")
            time.sleep(delay * random.uniform(0.5, 1.5))
            delay = min(delay * 2, 0.25)


def _possible_owner(lock: Path, info: os.stat_result, repository: Sequence[Path]) -> int | None:
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(FileNotFoundError, ProcessLookupError):
            if _could_own(process, os.path.realpath(lock), info.st_uid, repository):
                return int(process.name)
    return None


def _could_own(process: Path, lock: str, uid: int, repository: Sequence[Path]) -> bool:
    # git closes a lock that it still holds, for example while the user edits a message.
    is_git = (process / "comm").read_bytes().startswith(b"git")
    try:
        if is_git and _works_in(process, repository):
            return True
        for link in (process / "fd").iterdir():
            with suppress(FileNotFoundError):
                if os.readlink(link) == lock:
                    return True
    except PermissionError:
        return is_git and process.stat().st_uid == uid
    return False


def _works_in(process: Path, repository: Sequence[Path]) -> bool:
    folder = (process / "cwd").readlink()
    words = os.fsdecode((process / "cmdline").read_bytes()).split("\0")
    variables = os.fsdecode((process / "environ").read_bytes()).split("\0")
    words += [variable for variable in variables if variable.startswith("GIT_")]
    named = [os.path.normpath(folder / word.rpartition("=")[2]) for word in words]
    return any(Path(name).is_relative_to(ours) for name in named for ours in repository)

"""Frees a git that, in searching a tree, has opened a FIFO and waits for a writer."""

import os
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from repofs.beneath import FOLDER, open_beneath

# Besides all that is in a nested `.git`. A gitfile can make any folder one.
_GIT_READS = {".gitignore", ".gitattributes", ".gitmodules", "HEAD", "commondir", "packed-refs"}
_PATIENCE_SECONDS = 0.5
_RETRIES = 100


@contextmanager
def fifos_read_as_empty(root: Path) -> Iterator[None]:
    """Costs a search of `root` only if the block is slow."""
    done = threading.Event()
    threading.Thread(target=_watch, args=(root, done), daemon=True).start()
    try:
        yield
    finally:
        done.set()


def _watch(root: Path, done: threading.Event) -> None:
    pause = _PATIENCE_SECONDS
    while not done.wait(pause):
        pause *= 2
        found = list(_fifos(root, done))
        # git may open each one several times.
        for _ in range(_RETRIES if found else 0):
            for path in found:
                _end_input(root, path)
            if done.wait(1 / _RETRIES):
                return


def _fifos(root: Path, done: threading.Event) -> Iterator[Path]:
    for top, folders, files in os.walk(root):
        if done.is_set():
            return
        folder = Path(top).relative_to(root)
        if not folder.parts and ".git" in folders:
            folders.remove(".git")
        for name in files if ".git" in folder.parts else _GIT_READS.intersection(files):
            with suppress(OSError):
                if stat.S_ISFIFO(os.lstat(os.path.join(top, name)).st_mode):
                    yield folder / name


def _end_input(root: Path, path: Path) -> None:
    with suppress(OSError):  # ENXIO while nobody reads it
        fd = os.open(root, FOLDER)
        try:
            os.close(open_beneath(fd, os.fsencode(path), os.O_WRONLY | os.O_NONBLOCK))
        finally:
            os.close(fd)

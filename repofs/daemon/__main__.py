"""Starts a tree's daemon. The caller reads standard output: `ready`, or why not."""

import fcntl
import gc
import logging
import os
import resource
import sys
import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import trio

from repofs.daemon.server import Server
from repofs.errors import RepofsError
from repofs.tree import Tree

_MOST_DESCRIPTORS = 1 << 20
_HANDOVER_SECONDS = 30


class _ServedTree(Tree):
    @cached_property
    def runtime(self) -> Path:
        """Found once: by the time we leave, the path may name another repository, or none."""
        return super().runtime


def _report(words: str) -> None:
    os.write(1, os.fsencode(words))
    os.dup2(2, 1)


def _take_lock(tree: Tree) -> None:
    """Held until this process ends. A predecessor may still be on its way out."""
    lock = os.open(tree.state / "daemon.lock", os.O_WRONLY | os.O_CREAT, 0o600)
    deadline = time.monotonic() + _HANDOVER_SECONDS
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.01)
    raise RepofsError("another daemon, perhaps another user's, serves this tree")


async def _serve(tree: Tree) -> None:
    async with trio.open_nursery() as nursery:
        status = 0
        try:
            _take_lock(tree)
            await Server(tree, nursery).run(ready=lambda: _report("ready"))
        except (RepofsError, OSError) as error:
            _report(str(error))
            status = 1
        # Closing the device ends whatever requests are still waiting; nothing else is left to do.
        os._exit(status)


def main() -> None:
    if os.fork():
        os._exit(0)
    logging.basicConfig(format="%(asctime)s %(message)s")
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, _MOST_DESCRIPTORS), most))
    # Nodes are many, long-lived and freed by reference count; scanning them often only stalls.
    gc.freeze()
    gc.set_threshold(100_000, 50, 100)
    tree = _ServedTree(Path(sys.argv[1]), Path(sys.argv[2]))
    os.environ["PATH"] = tree.trusted_path  # libfuse may search it too
    trio.run(_serve, tree)


main()

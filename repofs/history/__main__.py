"""The committer: the one process that writes a tree's git folder, one operation at a time."""

import errno
import fcntl
import signal
import socket
import sys
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from repofs.errors import RepofsError, to_wire
from repofs.history.channel import Channel, DaemonLost
from repofs.history.layout import needs_recovery
from repofs.history.session import LiveView, Session
from repofs.tree import Tree

# Operation -> the module below repofs.history with `def operation(session, **arguments) -> JSON`.
OPERATIONS: dict[str, str] = {
    **dict.fromkeys(("task_create", "task_enter", "task_list"), "tasks.operations"),
    **dict.fromkeys(("task_merge", "task_keep", "task_remove"), "tasks.operations"),
    "barrier": "barrier",
    "rollback": "rollback",
    "prune": "prune",
    **dict.fromkeys(("snapshot", "restore"), "snapshots"),
    **dict.fromkeys(("diff", "undo"), "undo"),
    **dict.fromkeys(("open_direct", "close_direct"), "direct"),
    **dict.fromkeys(("history", "gc", "recover"), "upkeep"),
}


def _perform(session: Session, request: dict[str, Any]) -> Any:
    name = request["operation"]
    session.views = [LiveView(*view) for view in request["views"]]
    session.epoch = request["epoch"]
    live = [view.agent for view in session.views if view.direct]
    if name not in ("recover", "close_direct") and needs_recovery(session.tree, live):
        _operation("recover")(session)
    return _operation(name)(session, **request["arguments"])


def _operation(name: str) -> Any:
    return getattr(import_module(f"repofs.history.{OPERATIONS[name]}"), name)


def _explain(error: Exception, tree: Tree) -> RepofsError:
    if isinstance(error, RepofsError):
        return error
    if isinstance(error, OSError):
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        return RepofsError(f"{error}; free some space and try again" if full else str(error))
    traceback.print_exception(error)
    return RepofsError(f"a bug in the committer: {error!r}; see {tree.state / 'daemon.log'}")


def main(root: str, git_dir: str) -> None:
    tree = Tree(Path(root), Path(git_dir))
    # Sent when someone opens a file during the instant for which we hold a lease on it.
    signal.signal(signal.SIGIO, signal.SIG_IGN)
    channel = Channel(socket.socket(fileno=sys.stdin.fileno()))
    with open(tree.state / "committer.lock", "a") as single, suppress(DaemonLost):
        fcntl.flock(single, fcntl.LOCK_EX)
        session = Session(tree, channel)
        while True:
            request = channel.receive()
            try:
                channel.send(result=_perform(session, request))
            except Exception as error:
                channel.send(error=to_wire(_explain(error, tree)))


if __name__ == "__main__":
    main(*sys.argv[1:])

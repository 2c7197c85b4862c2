"""Talks to a tree's daemon, starting it if need be. Kept light: every command imports this."""

import fcntl
import json
import os
import socket
import sys
from typing import Any, Self

from repofs.errors import RepofsError, UsageError, from_wire
from repofs.tree import Tree

PROTOCOL = 1
_ATTEMPTS = 5


class DaemonGone(RepofsError):
    """The daemon closed the connection."""


class Connection:
    """One JSON line out, one back. What a connection holds in the daemon ends when it closes."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._socket = socket.socket(socket.AF_UNIX)
        self._lines = self._socket.makefile("rb")
        try:
            self._socket.connect(str(tree.runtime / "socket"))
            # The daemon stays for whoever it has greeted, so no request races its leaving.
            greeting = self._receive()
        except BaseException:
            self.close()
            raise
        self._protocol: int = greeting["protocol"]

    def call(self, operation: str, /, **arguments: Any) -> Any:
        if self._protocol != PROTOCOL and operation != "down":
            raise RepofsError("another version of repofs serves this tree; run `repofs down`")
        request = json.dumps({"operation": operation, "arguments": arguments})
        try:
            self._socket.sendall(request.encode() + b"\n")
            reply = self._receive()
        except ConnectionError:
            raise self.gone() from None
        if "error" in reply:
            raise from_wire(reply["error"])
        return reply["result"]

    def gone(self) -> DaemonGone:
        return DaemonGone(
            f"the repofs daemon stopped (see {self._tree.state / 'daemon.log'});"
            " run the command again to start a new one"
        )

    def parting_words(self) -> str:
        """Why the daemon spoke unasked, or hung up."""
        try:
            return str(from_wire(self._receive()["error"]))
        except (ConnectionError, DaemonGone):
            return str(self.gone())

    def _receive(self) -> Any:
        line = self._lines.readline()
        if not line.endswith(b"\n"):
            raise self.gone()
        return json.loads(line)

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._lines.close()
        self._socket.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def connect_if_running(tree: Tree) -> Connection | None:
    if tree.is_view:
        raise UsageError("this command is the operator's; inside a view, only `doc` and `mcp` work")
    try:
        return Connection(tree)
    except (FileNotFoundError, ConnectionError, DaemonGone):
        return None


def connect(tree: Tree) -> Connection:
    for _ in range(_ATTEMPTS):
        if connection := connect_if_running(tree):
            return connection
        tree.state.mkdir(mode=0o700, exist_ok=True)
        with open(tree.state / "start.lock", "w") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            if connection := connect_if_running(tree):
                return connection
            _start_daemon(tree)
    raise RepofsError(f"the daemon will not stay up; see {tree.state / 'daemon.log'}")


def _start_daemon(tree: Tree) -> None:
    import subprocess

    # -P: agents write the tree, so nothing may be imported from the current folder.
    command = [sys.executable, "-P", "-X", "utf8", "-m", "repofs.daemon", *map(str, tree)]
    with open(tree.state / "daemon.log", "ab") as log:
        report = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            cwd="/",
            start_new_session=True,
        ).stdout
    if report != b"ready":
        cause = os.fsdecode(report) or f"see {log.name}"
        raise RepofsError(f"the daemon could not start: {cause}. `repofs doctor` names the cure")

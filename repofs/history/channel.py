"""The committer's end of its line to the daemon: one JSON object a line, each way."""

import json
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any


class DaemonLost(BaseException):
    """Nobody holds the writers back any more, so the committer must stop where it is."""


@dataclass
class Pause:
    # Agents' changes from before the pause are in this epoch or an earlier one.
    epoch: int
    # Add the paths changed on disk meanwhile; views see them before any writer resumes.
    changed: list[str] = field(default_factory=list)


class Channel:
    def __init__(self, line: socket.socket) -> None:
        self._socket = line
        self._lines = line.makefile("rb")

    def receive(self) -> Any:
        try:
            line = self._lines.readline()
        except ConnectionError:
            raise DaemonLost from None
        if not line.endswith(b"\n"):
            raise DaemonLost
        return json.loads(line)

    def send(self, **message: Any) -> None:
        try:
            self._socket.sendall(json.dumps(message).encode() + b"\n")
        except ConnectionError:
            raise DaemonLost from None

    def log(self, kind: str, agent: str, operation: str, path: str = "", **details: Any) -> None:
        self.send(log=[kind, agent, operation, path], details=details)

    def branch_moved(self) -> None:
        self.send(moved=True)

    @contextmanager
    def paused(
        self, paths: list[str] | None = None, writes: bool = False, cut: bool = False
    ) -> Iterator[Pause]:
        """Hold writers back below `paths`; `cut` also starts a new epoch. Pauses do not nest."""
        self.send(pause=paths, writes=writes, cut=cut)
        pause = Pause(self.receive()["epoch"])
        try:
            yield pause
        finally:
            self.send(resume=pause.changed)

    def narrow(self, paths: list[str]) -> None:
        """Within a pause, let all writers go but those of `paths`."""
        self.send(narrow=paths)

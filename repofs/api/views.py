"""Opening, listing and closing views."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from repofs.api.base import RepoBase, StrPath
from repofs.daemon import client
from repofs.errors import RepofsError, UsageError

Values = Mapping[str, str | int | Sequence[str | int]]


@dataclass(frozen=True)
class ViewStatus:
    name: str
    role: str
    values: dict[str, list[str]]
    path: str
    task: str | None
    runs: int
    mounted: bool
    stale_policy: bool
    since: float
    writes: int
    denials: int


@dataclass(frozen=True)
class Status:
    pid: int | None
    views: list[ViewStatus]
    waiting: list[str]


@dataclass(frozen=True)
class MountedView:
    """A view that lasts until it is unmounted, or until its `with` block ends."""

    name: str
    path: Path
    unmount: Callable[[], None] = field(repr=False, compare=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.unmount()


class Lease:
    """A view held for as long as one connection stays open."""

    def __init__(self, connection: client.Connection, granted: dict[str, Any]) -> None:
        self._connection = connection
        self.name: str = granted["name"]
        self.path = Path(granted["path"])
        self.rules: str = granted["rules"]
        self.sandbox: dict[str, Any] = granted["sandbox"]
        self.documents: list[str] = granted["documents"]
        self.direct = [(Path(real), path, writable) for real, path, writable in granted["direct"]]

    def fileno(self) -> int:
        """Becomes readable when the view is revoked or the daemon dies."""
        return self._connection.fileno()

    def why(self) -> str:
        return self._connection.parting_words()

    def close(self) -> None:
        with self._connection, suppress(RepofsError, OSError):
            self._connection.call("release")


class Views(RepoBase):
    def mount(
        self,
        role: str,
        values: Values | None = None,
        *,
        name: str | None = None,
        at: StrPath | None = None,
        wait: bool = False,
        task: str | None = None,
        log_reads: bool = False,
    ) -> MountedView:
        """Open a view for an agent. It cuts what the agent sees, but does not confine it."""
        place = None if at is None else os.path.abspath(at)
        request = self._request(role, values, name, wait=wait, task=task, log_reads=log_reads)
        granted = self._call("mount", at=place, request=request)

        def unmount() -> None:
            with suppress(UsageError):  # already gone
                self.unmount(granted["name"])

        return MountedView(granted["name"], Path(granted["path"]), unmount)

    def unmount(self, name: str) -> None:
        """Revoke an agent's view, open descriptors included, and stop whatever runs in it."""
        if (connection := self._running_daemon()) is None:
            raise UsageError(f"no agent is named `{name}`; no view is open")
        with connection:
            connection.call("unmount", name=name)

    def status(self) -> Status:
        """The live views, and the agents queued behind them."""
        if (connection := self._running_daemon()) is None:
            return Status(None, [], [])
        with connection:
            found = connection.call("status")
        views = [ViewStatus(**view) for view in found["views"]]
        return Status(found["pid"], views, found["waiting"])

    def down(self) -> None:
        """Revoke every view and stop the daemon."""
        if connection := self._running_daemon():
            with connection:
                connection.call("down")

    def _running_daemon(self) -> client.Connection | None:
        connection = client.connect_if_running(self.tree)
        if connection is None:
            from repofs.daemon.mounts import clear_if_abandoned

            clear_if_abandoned(self.tree)
        return connection

    def _lease(
        self, role: str, values: Values | None, *, name: str | None, **options: Any
    ) -> Lease:
        """`options` are the fields of `repofs.daemon.launch.Request`."""
        request = self._request(role, values, name, **options)
        connection = client.connect(self.tree)
        try:
            return Lease(connection, connection.call("lease", request=request))
        except BaseException:
            connection.close()
            raise

    def _request(
        self, role: str, values: Values | None, name: str | None, **options: Any
    ) -> dict[str, Any]:
        policy = str(self.policy_file)
        return {
            "policy": policy,
            "role": role,
            "values": {**(values or {})},
            "name": name,
        } | options

"""Opening, listing and closing views."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from repofs.api.base import StrPath
from repofs.api.leases import Leases
from repofs.api.leases import Values as Values
from repofs.daemon import client
from repofs.errors import UsageError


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


class Views(Leases):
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

"""Holding a view for the length of one run."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from repofs.api.base import RepoBase
from repofs.daemon import client
from repofs.errors import RepofsError

Values = Mapping[str, str | int | Sequence[str | int]]


class Lease:
    """A view held for as long as one connection stays open."""

    def __init__(self, connection: client.Connection, granted: dict[str, Any]) -> None:
        self._connection = connection
        self.name: str = granted["name"]
        self.path = Path(granted["path"])
        self.mark: str = granted["mark"]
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


class Leases(RepoBase):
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

"""The operator's `doc` commands."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from repofs.daemon.state import Daemon


async def doc(
    daemon: "Daemon", policy: str, request: str, path: str | None, arguments: dict[str, Any]
) -> dict[str, Any]:
    return daemon.documents.answer_operator(daemon.policy(policy), request, path, arguments)


OPERATIONS = {"doc": doc}

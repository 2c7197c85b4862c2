"""Every request that the daemon answers for a job other than views."""

from collections.abc import Awaitable, Callable
from importlib import import_module
from typing import Any

_MODULES = ("committer", "documents", "tasks")

OPERATIONS: dict[str, Callable[..., Awaitable[Any]]] = {
    name: operation
    for module in _MODULES
    for name, operation in import_module(f"repofs.daemon.{module}").OPERATIONS.items()
}

"""Folders from elsewhere that appear inside a view."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Graft:
    """Shows `folder` at `path` in one view, outside the policy, the log and history."""

    path: str
    folder: Path
    writable: bool
    # Called with the path below the graft before a file there is opened. If it returns something
    # to await, the open waits for that and then starts afresh, seeing whatever was changed.
    before_open: Callable[[str], Awaitable[None] | None] | None = None

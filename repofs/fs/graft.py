"""Folders from elsewhere that appear inside a view."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from repofs.fs.special import SpecialFile


@dataclass(frozen=True)
class Graft:
    """Shows `folder` at `path` in one view, outside the policy, the log and history."""

    path: str
    folder: Path | SpecialFile
    writable: bool
    # Called with the path below the graft and the caller's pid before a file there is opened. If
    # it returns something to await, the open waits and then starts afresh, seeing any change.
    before_open: Callable[[str, int], Awaitable[None] | None] | None = None

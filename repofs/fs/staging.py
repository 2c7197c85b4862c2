"""Saving by temp file, where a file is writable but its folder is not.

The temp file is held in a folder of the view's own and judged when it is renamed into place.
"""

import errno
import os
import shutil
from itertools import count
from pathlib import Path

from repofs.errors import Refusal
from repofs.fs.core import APPEND, Spot, by_descriptor
from repofs.fs.node import ALL_WRITABLE, Borrowed, Node, VirtualNode
from repofs.fs.view import View
from repofs.temp_names import NAMED, NAMED_EXCLUSIVE, UNNAMED

_MOST_HELD = 256
_numbers = count()


def is_temp_file(spot: Spot, flags: int) -> bool:
    """Whether this new name is a tool's way of saving a file that the agent may change."""
    folder, name, exclusive = spot.folder, os.fsdecode(spot.name), flags & os.O_EXCL
    if match := NAMED.fullmatch(name) or (exclusive and NAMED_EXCLUSIVE.fullmatch(name)):
        return folder.place.child(match[match.lastindex or 0]).file >= APPEND
    if not (exclusive and UNNAMED.fullmatch(name)):
        return False
    documents = (e for e in (folder.extras or {}).values() if isinstance(e, VirtualNode))
    return (
        spot.place.file is APPEND
        or any(document.file and document.file.writable for document in documents)
        or any(
            folder.place.child(os.fsdecode(sibling)).file >= APPEND
            for sibling, entry in spot.parent.children.items()
            if not entry.is_folder
        )
    )


def hold(spot: Spot) -> Borrowed:
    """Make an empty held file, and show it under the spot's name."""
    folder, view = spot.folder, spot.folder.view
    assert view.staging is not None
    if len(os.listdir(by_descriptor(view.staging.fd))) >= _MOST_HELD:
        reason = f"{_MOST_HELD} temp files are already waiting to be renamed into place"
        raise view.refuse("create", spot.shown, Refusal(errno.EMFILE, reason, "Delete some."))
    held = Borrowed(view.staging, b"%d" % next(_numbers), ALL_WRITABLE)
    os.mknod(held.path, 0o600, dir_fd=view.staging.fd)
    folder.extras = view.extras.setdefault(spot.parent.path, {})
    folder.extras[spot.name] = held
    return held


def held_at(folder: Node, name: bytes) -> Borrowed | None:
    extra = (folder.extras or {}).get(name)
    return extra if isinstance(extra, Borrowed) and extra.volume is folder.view.staging else None


def discard_all(view: View, folder: Path) -> None:
    for parent, extras in view.extras.items():
        for name, extra in extras.items():
            if isinstance(extra, Borrowed) and extra.volume is view.staging:
                refusal = Refusal(errno.EACCES, "this temp file was never renamed into place")
                view.refuse("create", os.fsdecode(os.path.join(parent, name)), refusal)
    shutil.rmtree(folder, ignore_errors=True)

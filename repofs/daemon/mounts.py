"""Where views are mounted, and clearing what a dead daemon left there."""

import fcntl
import json
import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path

from repofs.errors import RepofsError, UsageError
from repofs.tree import Tree


def views_folder(tree: Tree) -> Path:
    return tree.runtime / "views"


def _links_file(tree: Tree) -> Path:
    return tree.runtime / "links.json"


def _repofs_mounts() -> list[tuple[str, str]]:
    """(device, mount point) of each mount. A dead one cannot be found by stat."""
    rows = map(bytes.split, Path("/proc/self/mountinfo").read_bytes().splitlines())
    return [
        (
            row[2].decode(),
            os.fsdecode(re.sub(rb"\\(\d{3})", lambda m: bytes([int(m[1], 8)]), row[4])),
        )
        for row in rows
        if b"fuse.repofs" in row
    ]


def _trusted(tree: Tree) -> dict[str, str]:
    return os.environ | {"PATH": tree.trusted_path}


def _unmount(tree: Tree, folder: str | Path) -> None:
    subprocess.run(["fusermount3", "-u", "-z", "-q", "--", folder], env=_trusted(tree), check=False)


def clear(tree: Tree) -> None:
    """Unmount the views, with every bind of them and link to them. Call with the lock held."""
    mounts = _repofs_mounts()
    devices = {device for device, folder in mounts if folder == str(views_folder(tree))}
    for device, folder in reversed(mounts):
        if device in devices:
            _unmount(tree, folder)
    with suppress(FileNotFoundError):
        for link in json.loads(_links_file(tree).read_text()):
            _remove_link(tree, link)
        _links_file(tree).unlink()
    (tree.runtime / "socket").unlink(missing_ok=True)
    with suppress(OSError):
        views_folder(tree).rmdir()
        tree.runtime.rmdir()


def clear_if_abandoned(tree: Tree) -> None:
    if tree.runtime.exists() and tree.state.exists():
        with open(tree.state / "daemon.lock", "w") as lock, suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            clear(tree)


def expose(tree: Tree, view: Path, place: str) -> None:
    """Make a view appear at `place`: root can bind it there, and others get a symlink."""
    if Path(os.path.realpath(place)).is_relative_to(tree.root):
        raise UsageError(f"{place} is inside the tree; choose a place outside it")
    if os.path.lexists(place) and (os.path.islink(place) or os.listdir(place)):
        raise UsageError(f"{place} is in use; name an empty folder or a new name")
    if os.geteuid() == 0:
        os.makedirs(place, exist_ok=True)
        command = ["mount", "--bind", str(view), place]
        bind = subprocess.run(command, env=_trusted(tree), capture_output=True, check=False)
        if bind.returncode:
            raise RepofsError(f"could not bind the view: {os.fsdecode(bind.stderr).strip()}")
        return
    with suppress(FileNotFoundError):
        os.rmdir(place)
    links = _links_file(tree)
    known = json.loads(links.read_text()) if links.exists() else []
    links.write_text(json.dumps([*known, place]))
    os.makedirs(os.path.dirname(place), exist_ok=True)
    os.symlink(view, place)


def withdraw(tree: Tree, place: str) -> None:
    if os.geteuid() == 0:
        _unmount(tree, place)
    else:
        _remove_link(tree, place)


def _remove_link(tree: Tree, link: str) -> None:
    with suppress(OSError):
        if Path(os.readlink(link)).parent == views_folder(tree):
            os.unlink(link)

"""Decides how much of the real history one agent may have."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from stat import S_ISREG
from typing import NamedTuple

from repofs.beneath import FOLDER, open_beneath
from repofs.history.private.listing import GITLINK, File, Files
from repofs.history.private.sight import Sight
from repofs.history.private.source import Source
from repofs.history.private.workshop import Workshop, lines
from repofs.policy import Level


class Change(NamedTuple):
    commit: str
    path: str
    before: File | None
    after: File | None


@dataclass
class Base:
    """What an agent may have of the real HEAD."""

    files: Files = field(default_factory=dict)
    # Real commits with their parents, newest first. Empty where HEAD itself holds something hidden.
    commits: dict[str, list[str]] = field(default_factory=dict)
    left_out: set[str] = field(default_factory=set)
    former_paths: set[str] = field(default_factory=set)
    # Blobs that were once in plain view and are now the content of a hidden file only.
    concealed: set[str] = field(default_factory=set)


def choose(shop: Workshop, source: Source, sight: Sight, head: str, served: set[str]) -> Base:
    """`served` are the blobs that the agent was given earlier."""
    everything = shop.files(head)
    hidden = {path: file for path, file in everything.items() if sight.hides(path, file)}
    commits = {} if hidden else _recent(shop, head, sight.agent.role.git_depth)
    child_of = {parent: child for child, parents in commits.items() for parent in parents}
    steps = [f"{commit} {child_of[commit]}" for commit in commits if commit != head]
    # Read backwards in time: `after` is what the older commit holds and its child does not.
    older = [change for change in changes(shop, steps) if change.after]

    dirty = source.dirty()
    in_view = {
        file.object_id
        for path, file in everything.items()
        if path not in hidden and path not in dirty
    }
    seen = [file for path, file in everything.items() if path in dirty and path not in hidden]
    seen += [change.after for change in older if change.after]
    departed = ({file.object_id for file in seen if file.mode != GITLINK} | served) - in_view
    held = {file.object_id for file in hidden.values()}
    held.update(e.after.object_id for e in older if e.after and sight.hides(e.path, e.after))
    concealed = _concealed(shop, source, sight, departed, held)

    def is_secret(path: str, file: File) -> bool:
        return file.object_id in concealed or sight.hides(path, file)

    left_out = {
        path for path, file in everything.items() if path in hidden or file.object_id in concealed
    }
    unfit = {each.commit for each in older if each.after and is_secret(each.path, each.after)}
    fit: dict[str, list[str]] = {}
    # No commit comes before its children, so stopping here also leaves out an unfit commit's
    # ancestors, which may hold the hidden content under another name.
    for commit, parents in commits.items():
        if left_out or commit in unfit:
            break
        fit[commit] = parents
    files = {path: file for path, file in everything.items() if path not in left_out}
    former = {change.path for change in older if change.commit in fit} - files.keys()
    return Base(files, fit, left_out, former, concealed)


def _recent(shop: Workshop, head: str, depth: int) -> dict[str, list[str]]:
    rows = shop.ask("rev-list", "--date-order", "--parents", f"--max-count={depth}", head)
    return {commit: parents for commit, *parents in map(str.split, rows)}


def changes(shop: Workshop, steps: Iterable[str]) -> Iterator[Change]:
    """Each step is a commit, followed by what to compare it with if not its parents."""
    options = ("--stdin", "-r", "-m", "-z", "--root", "--no-renames", "--ignore-submodules=none")
    fields = iter(os.fsdecode(shop.run("diff-tree", *options, stdin=lines(steps))).split("\0"))
    commit = ""
    for record in fields:
        if not record.startswith(":"):
            commit = record
            continue
        old_mode, new_mode, old_id, new_id, kind = record[1:].split()
        before = None if kind == "A" else File(old_mode, old_id)
        yield Change(commit, next(fields), before, None if kind == "D" else File(new_mode, new_id))


def _concealed(
    shop: Workshop, source: Source, sight: Sight, blobs: set[str], held: set[str]
) -> set[str]:
    """Those of `blobs` that a hidden file holds on disk, tracked or not, or `held` in a commit."""
    if not blobs:
        return set()
    rows = map(str.split, shop.ask("cat-file", "--batch-check", about=blobs))
    sizes = {row[0]: int(row[2]) for row in rows if row[1] == "blob" and row[2] != "0"}
    held, wanted_sizes = set(held), set(sizes.values())
    for place in source.hiding_places:
        root = os.open(place.root, FOLDER | os.O_CLOEXEC)
        try:
            for path in place.files_on_disk():
                if sight.level(path) == Level.HIDDEN:
                    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                        held.add(_blob_id(root, path, wanted_sizes, shop.object_format))
        finally:
            os.close(root)
    return held & sizes.keys()


def _blob_id(root: int, path: str, sizes: set[int], object_format: str) -> str:
    """The id that the file would have, or "" if it cannot be a blob of one of `sizes`."""
    info = os.lstat(path, dir_fd=root)
    if not S_ISREG(info.st_mode) or info.st_size not in sizes:
        return ""
    header = b"blob %d\0" % info.st_size
    with open(open_beneath(root, os.fsencode(path), os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.new(object_format, header)).hexdigest()

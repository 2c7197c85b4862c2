"""Reads and writes git's blobs, trees and commits."""

import ctypes
import os
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from dulwich.file import FileLocked
from dulwich.object_format import get_object_format
from dulwich.object_store import DiskObjectStore
from dulwich.objects import Blob, Commit, ObjectID, ShaFile, parse_tree

from repofs.errors import RepofsError
from repofs.history.content import IN_MEMORY_BYTES, TREE, Content
from repofs.history.git import EMAIL, NAME, Git
from repofs.history.paths import join

_COMMIT, _TREE, _BLOB = 1, 2, 3
_FEW_OBJECTS = 64


class Entry(NamedTuple):
    mode: int
    id: str


Edits = Mapping[str, Entry | None]


class Objects:
    """For one operation: git may repack between two. A tree id of None is the empty tree."""

    def __init__(self, git: Git, folder: Path, algorithm: str, dry_run: bool = False) -> None:
        self._git = git
        self._folder = folder
        self._format = get_object_format(algorithm)
        self._store = DiskObjectStore(folder, object_format=self._format, loose_compression_level=1)
        self._dry_run = dry_run
        self._trees: dict[str | None, dict[str, Entry]] = {None: {}}
        self._unsynced: list[str] = []

    def close(self) -> None:
        self._store.close()

    def read(self, id: str) -> bytes:
        try:
            return self._store.get_raw(ObjectID(id.encode()))[1]
        except KeyError:
            # git can fetch what a partial clone lacks, or else say what is wrong.
            return self._git.run("cat-file", self._git.text("cat-file", "-t", id), id)

    def read_commit(self, id: str) -> Commit:
        return Commit.from_string(self.read(id))

    def tree_of(self, commit: str | None) -> str | None:
        return commit and self.read_commit(commit).tree.decode()

    def content(self, mode: int, id: str, size: int, spool: Path) -> Content:
        if size <= IN_MEMORY_BYTES:
            return Content(mode, self.read(id))
        with open(spool / id, "wb") as file:
            self._git.run("cat-file", "blob", id, output=file)
        return Content(mode, spool / id)

    def listing(self, tree: str | None) -> dict[str, Entry]:
        if tree is not None and tree not in self._trees:
            self._trees[tree] = {
                os.fsdecode(name): Entry(mode, id.decode())
                for name, mode, id in parse_tree(self.read(tree), self._format.oid_length)
            }
        return self._trees[tree]

    def find(self, tree: str | None, path: str) -> Entry | None:
        entry = Entry(TREE, tree) if tree else None
        for name in path.split("/") if path else ():
            if entry is None or entry.mode != TREE:
                return None
            entry = self.listing(entry.id).get(name)
        return entry

    def file(self, tree: str | None, path: str) -> Entry | None:
        entry = self.find(tree, path)
        return entry if entry and entry.mode != TREE else None

    def files(self, tree: str | None, path: str) -> dict[str, Entry]:
        """The file at `path`, or all those below it."""
        return {
            at: new for at, _, new in self._differences(None, self.find(tree, path), path) if new
        }

    def differences(self, old: str | None, new: str | None) -> dict[str, Entry | None]:
        """The edits that turn one tree into another."""
        pair = self.find(old, ""), self.find(new, "")
        return {path: entry for path, _, entry in self._differences(*pair, "")}

    def _differences(
        self, old: Entry | None, new: Entry | None, path: str
    ) -> Iterator[tuple[str, Entry | None, Entry | None]]:
        if old == new:
            return
        files = [None if e and e.mode == TREE else e for e in (old, new)]
        if files[0] != files[1]:
            yield path, files[0], files[1]
        was, now = (self.listing(e.id if e and e.mode == TREE else None) for e in (old, new))
        for name in was.keys() | now.keys():
            yield from self._differences(was.get(name), now.get(name), join(path, name))

    def blob_id(self, data: bytes | Path) -> str:
        if isinstance(data, bytes):
            return Blob.from_string(data).get_id(self._format).decode()
        return self._git.text("hash-object", "--no-filters", data)

    def add_blob(self, data: bytes | Path) -> str:
        if isinstance(data, bytes):
            return self._add(_BLOB, data)
        if self._dry_run:
            return self.blob_id(data)
        self._unsynced.append(self._git.text("hash-object", "-w", "--no-filters", data))
        return self._unsynced[-1]

    def edit(self, tree: str | None, edits: Edits) -> str | None:
        """A file replaces a folder in its way, and a folder a file; None removes only a file."""
        entries = dict(self.listing(tree))
        below: defaultdict[str, dict[str, Entry | None]] = defaultdict(dict)
        for path, entry in edits.items():
            name, _, rest = path.partition("/")
            if rest:
                below[name][rest] = entry
            elif entry:
                entries[name] = entry
            elif name in entries and entries[name].mode != TREE:
                del entries[name]
        for name, deeper in below.items():
            old = entries.get(name)
            folder = old.id if old and old.mode == TREE else None
            if new := self.edit(folder, deeper):
                entries[name] = Entry(TREE, new)
            elif folder:
                del entries[name]
        if entries == self.listing(tree):
            return tree
        return self._add_tree(entries) if entries else None

    def _add_tree(self, entries: dict[str, Entry]) -> str:
        rows = sorted(
            (os.fsencode(name) + (b"/" if entry.mode == TREE else b""), entry)
            for name, entry in entries.items()
        )
        raw = (b"%o %s\0%s" % (e.mode, key.rstrip(b"/"), bytes.fromhex(e.id)) for key, e in rows)
        id = self._add(_TREE, b"".join(raw))
        self._trees[id] = entries
        return id

    def stored_tree(self, tree: str | None) -> str:
        return tree or self._add(_TREE, b"")

    def commit(self, tree: str | None, parent: str | None, message: str, author: str = "") -> str:
        when = f"{int(time.time())} {time.strftime('%z')}"
        identity = f"{author} <{author}@repofs.localhost>" if author else f"{NAME} <{EMAIL}>"
        lines = [
            f"tree {self.stored_tree(tree)}",
            *([f"parent {parent}"] if parent else []),
            f"author {identity} {when}",
            f"committer {NAME} <{EMAIL}> {when}",
        ]
        return self._add(_COMMIT, "\n".join([*lines, "", message, ""]).encode())

    def _add(self, kind: int, raw: bytes) -> str:
        item = ShaFile.from_raw_string(kind, raw, object_format=self._format)
        id = item.get_id(self._format).decode()
        if not self._dry_run:
            try:
                self._store.add_object(item)
            except FileLocked as locked:
                # git takes no such lock, so a killed committer left it.
                os.unlink(locked.lockfilename)
                self._store.add_object(item)
            self._unsynced.append(id)
        return id

    def sync(self) -> None:
        """Make what was written survive a power cut, before the files it saves are destroyed."""
        files = [self._folder / id[:2] / id[2:] for id in self._unsynced]
        many = len(files) > _FEW_OBJECTS
        for file in [self._folder] if many else filter(Path.exists, files):
            fd = os.open(file, os.O_RDONLY)
            try:
                if not many:
                    os.fsync(fd)
                elif ctypes.CDLL(None).syncfs(fd):
                    raise RepofsError(f"could not flush {file} to disk; check the disk")
            finally:
                os.close(fd)
        self._unsynced.clear()

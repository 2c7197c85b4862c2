"""Keeps the operator's index true when the branch moves, without touching what is staged."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from repofs.history.content import SUBMODULE
from repofs.history.git import Git, join_nul, split_nul
from repofs.history.layout import index_owner_file
from repofs.history.objects import Edits, Entry
from repofs.history.paths import parents, within

_NOTABLE = re.compile(rb"\0(?:[^H] \d+|H 160000) [^\0]*")


class IndexFacts(NamedTuple):
    staged: dict[str, Entry | None]  # where the index differs from the commit
    frozen: set[str]  # skip-worktree and assume-unchanged: git is told not to look
    submodules: dict[str, Entry]
    conflicted: bool


class Index:
    def __init__(self, git: Git, wait_for: Callable[[Path], None]) -> None:
        self._git = git
        self._wait_for = wait_for
        self._file = git.tree.git_dir / "index"
        self._lock = git.tree.git_dir / "index.lock"
        self._owner = index_owner_file(git.tree)
        self._draft: Path | None = None
        self._known: tuple[object, IndexFacts] | None = None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold git's own lock. Meanwhile git works on a draft, which `install` puts in place."""
        try:
            self._owner.write_text("repofs\n")
            while not self._take():
                self._wait_for(self._lock)
            # Named afresh, since a git that outlived its committer may still write the last one.
            self._draft = self._owner.with_name(f"index.draft-{os.urandom(6).hex()}")
            with suppress(FileNotFoundError):
                os.link(self._file, self._draft)
            yield
        finally:
            self.release()

    def _take(self) -> bool:
        try:
            os.link(self._owner, self._lock)
        except FileExistsError:
            return False
        return True

    def release(self) -> None:
        self._draft = None
        for draft in self._owner.parent.glob("index.draft-*"):
            draft.unlink(missing_ok=True)
        with suppress(FileNotFoundError):
            if self._lock.samefile(self._owner):
                self._lock.unlink()
        self._owner.unlink(missing_ok=True)

    @property
    def _env(self) -> dict[str, str]:
        return {"GIT_INDEX_FILE": str(self._draft)} if self._draft else {"GIT_OPTIONAL_LOCKS": "0"}

    def _version(self, tree: str) -> object:
        with suppress(FileNotFoundError):
            info = self._file.stat()
            return tree, info.st_ino, info.st_size, info.st_mtime_ns
        return tree

    def facts(self, tree: str) -> IndexFacts:
        version = self._version(tree)
        if self._known is None or self._known[0] != version:
            self._known = version, self._read_facts(tree)
        return self._known[1]

    def _read_facts(self, tree: str) -> IndexFacts:
        staged: dict[str, Entry | None] = {}
        conflicted = False
        options = ("--cached", "-z", "--ita-invisible-in-index", "--ignore-submodules=none")
        fields = split_nul(self._git.run("diff-index", *options, tree))
        for line, path in zip(fields[::2], fields[1::2], strict=True):
            _, mode, _, id, status = line.split()
            staged[path] = Entry(int(mode, 8), id) if int(mode, 8) else None
            conflicted |= status == "U"
        facts = IndexFacts(staged, set(), {}, conflicted)
        for row in _NOTABLE.findall(b"\0" + self._git.run("ls-files", "-z", "-v", "--stage")):
            line, _, path = os.fsdecode(row[1:]).partition("\t")
            tag, mode, id, _ = line.split()
            if int(mode, 8) == SUBMODULE:
                facts.submodules[path] = Entry(SUBMODULE, id)
            if tag != "H":
                facts.frozen.add(path)
        return facts

    def paths(self) -> list[str]:
        return split_nul(self._git.run("ls-files", "-z"))

    def modified(self, config: dict[str, str]) -> list[str]:
        """Tracked files that may differ from the commit. Looks at every one of them."""
        options = ("--porcelain", "-z", "-uno", "--no-renames", "--ignore-submodules=all")
        output = self._git.run("status", *options, env=self._env, config=config)
        return [line[3:] for line in split_nul(output)]

    def draft(self, old_tree: str, edits: Edits, config: dict[str, str]) -> None:
        """Apply a commit's edits wherever nothing is staged."""
        staged = self.facts(old_tree).staged
        present = {path for path, entry in staged.items() if entry}
        above = {parent for path in present for parent in parents(path)}
        absent = Entry(0, "0" * len(old_tree))
        rows = sorted(
            (entry or absent, path)
            for path, entry in edits.items()
            if path not in staged and not (entry and (path in above or within(path, present)))
        )
        if rows:
            lines = join_nul(f"{entry.mode:o} {entry.id}\t{path}" for entry, path in rows)
            words = ("update-index", "-z", "--index-info")
            self._git.run(*words, input=lines, env=self._env, config=config)

    def install(self, old_tree: str, new_tree: str, edits: Edits) -> None:
        facts = self.facts(old_tree)
        if self._draft and self._draft.exists():
            self._draft.rename(self._file)
        simple = not any(
            path in facts.submodules or path in facts.frozen or (entry and entry.mode == SUBMODULE)
            for path, entry in edits.items()
        )
        self._known = (self._version(new_tree), facts) if simple and not facts.staged else None

"""Has git search a tree in which agents may have left repositories of their own.

git reads a few files of each nested repository that it meets, and gives up on a damaged one.
"""

import os
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from repofs.history.git import Git, GitError, split_nul
from repofs.history.paths import parents


def changed_paths(git: Git, *options: str) -> list[str]:
    """From `git status`. A nested repository is one path, which ends in a slash."""

    def ask(skipped: str | None, nested: list[str]) -> list[str]:
        words = ("status", "--porcelain", "-z", "-uall", "--no-renames", *options, "--")
        config = {"core.excludesFile": skipped} if skipped else {}
        # An ignore rule does not cover a repository that stands where a file was tracked.
        avoided = (f":(exclude,literal){path}" for path in nested)
        status = git.run(*words, *avoided, env={"GIT_OPTIONAL_LOCKS": "0"}, config=config)
        return [record[3:] for record in split_nul(status)] + nested

    return _search(git, ask)


def listed_paths(git: Git, *options: str) -> list[str]:
    """From `git ls-files`."""

    def ask(skipped: str | None, nested: list[str]) -> list[str]:
        return split_nul(git.run("ls-files", "-z", *(("-X", skipped) if skipped else ()), *options))

    return _search(git, ask)


def _search(git: Git, ask: Callable[[str | None, list[str]], list[str]]) -> list[str]:
    try:
        return ask(None, [])
    except GitError:
        # git takes a folder with tracked files for a plain one.
        tracked = {up for path in split_nul(git.run("ls-files", "-z")) for up in parents(path)}
        nested = [path for path in nested_repositories(git.tree.root) if path not in tracked]
        if not nested:
            raise
    with tempfile.NamedTemporaryFile() as skipped:
        skipped.write(os.fsencode("".join(f"{pattern_for(path)}/\n" for path in nested)))
        skipped.flush()
        return ask(skipped.name, nested) + [f"{path}/" for path in nested]


def nested_repositories(root: Path) -> Iterator[str]:
    """The folders below `root` that have a `.git`."""
    for top, folders, files in os.walk(root):
        if top != str(root) and ".git" in (*folders, *files):
            yield os.path.relpath(top, root)
        if ".git" in folders:
            folders.remove(".git")


def pattern_for(path: str) -> str:
    # A pattern file has no way to spell a line break.
    return "/" + re.sub(r"[\r\n]", "?", re.sub(r"[\\*?\[ ]", r"\\\g<0>", path))

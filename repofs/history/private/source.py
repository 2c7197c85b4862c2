"""Questions to the real repository. None of them writes to it."""

import os
from functools import cached_property
from pathlib import Path

from repofs.history.git import Git, split_nul
from repofs.history.private import settings
from repofs.history.searching import changed_paths, listed_paths
from repofs.tree import Tree


class Source:
    def __init__(self, tree: Tree, main: "Source | None" = None) -> None:
        self.root = tree.root
        # A task's worktree lacks the hidden files that the main tree has not committed.
        self.hiding_places = [self, main] if main else [self]
        self._git = Git(tree, {"GIT_OPTIONAL_LOCKS": "0", "GIT_LITERAL_PATHSPECS": "0"})

    @cached_property
    def _facts(self) -> list[str]:
        question = ("--show-object-format", "--path-format=absolute", "--git-common-dir")
        return self._git.text("rev-parse", *question).split("\n", 1)

    @property
    def object_format(self) -> str:
        return self._facts[0]

    @property
    def objects(self) -> Path:
        return Path(self._facts[1], "objects")

    def shallow(self) -> set[str]:
        file = Path(self._facts[1], "shallow")
        return set(file.read_text().split()) if file.exists() else set()

    def head(self) -> str | None:
        return self._git.resolve("HEAD")

    def branch(self) -> str:
        return self._git.text("symbolic-ref", "--quiet", "HEAD", ok=(0, 1)) or "refs/heads/main"

    def copied_settings(self) -> dict[str, str]:
        rows = (row.partition("\n") for row in split_nul(self._git.run("config", "--list", "-z")))
        return {key: value if has else "true" for key, has, value in rows if key in settings.COPIED}

    def dirty(self) -> set[str]:
        """Paths that differ from HEAD or are new. A nested repository ends in a slash."""
        return set(changed_paths(self._git, "--ignore-submodules=all"))

    def overlooked(self) -> set[str]:
        """Files that may differ although `dirty` leaves them out: assumed unchanged, or sparse."""
        records = split_nul(self._git.run("ls-files", "-z", "-v"))
        return {record[2:] for record in records if record[0] == "S" or record[0].islower()}

    def files_on_disk(self) -> list[str]:
        """Ignored ones too."""
        return listed_paths(self._git, "--cached", "--others")

    def filtered(self) -> set[str]:
        """Tracked files that a filter such as git-lfs stands between and their blobs."""
        unfiltered = (":(exclude,attr:!filter)", ":(exclude,attr:-filter)")
        return set(listed_paths(self._git, "--", os.curdir, *unfiltered))

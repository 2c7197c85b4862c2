"""Runs the git program so that nothing an agent wrote is run, and nothing is left running."""

import os
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO

from repofs.errors import RepofsError
from repofs.history.fifos import fifos_read_as_empty
from repofs.tree import Tree

NAME = "repofs"
EMAIL = "repofs@localhost"

_SETTINGS = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    "commit.gpgSign": "false",
    "tag.gpgSign": "false",
    "log.showSignature": "false",
    "gc.auto": "0",
    "gc.autoDetach": "false",
    "maintenance.auto": "false",
    "submodule.recurse": "false",
    "diff.ignoreSubmodules": "dirty",
    "status.submoduleSummary": "false",
    "core.safecrlf": "false",
}
# Other GIT_ variables describe whichever repository the daemon happened to be started from.
_INHERITED = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_EXEC_PATH")
_INHERITED_FAMILIES = ("GIT_SSH", "GIT_SSL", "GIT_ASKPASS", "GIT_LFS")


class GitError(RepofsError):
    def __init__(self, command: str, done: subprocess.CompletedProcess[bytes]) -> None:
        self.status = done.returncode
        self.stderr = os.fsdecode(done.stderr).strip()
        super().__init__(f"git {command} failed: {self.stderr or f'status {self.status}'}")


class Git:
    """git for one tree. For a bare repository, give its folder as both root and git folder."""

    def __init__(self, tree: Tree, env: Mapping[str, str] | None = None) -> None:
        self.tree = tree
        self._env = {
            **{name: value for name, value in os.environ.items() if _inherited(name)},
            "PATH": tree.trusted_path,
            "LC_ALL": "C",
            "GIT_TERMINAL_PROMPT": "0",
            **{f"GIT_{who}_NAME": NAME for who in ("AUTHOR", "COMMITTER")},
            **{f"GIT_{who}_EMAIL": EMAIL for who in ("AUTHOR", "COMMITTER")},
            **(env or {}),
        }

    def attempt(
        self,
        *words: str | Path,
        input: bytes | IO[bytes] = b"",
        output: IO[bytes] | None = None,
        env: Mapping[str, str] | None = None,
        config: Mapping[str, str] | None = None,
        work_tree: Path | None = None,
    ) -> subprocess.CompletedProcess[bytes]:
        """Run git, whatever its exit status."""
        # Both folders are named, so that git never discovers a repository by itself.
        command: list[str | Path] = ["git", f"--git-dir={self.tree.git_dir}"]
        if work_tree or self.tree.root != self.tree.git_dir:
            command.append(f"--work-tree={work_tree or self.tree.root}")
        for key, value in {**_SETTINGS, **(config or {})}.items():
            command += ["-c", f"{key}={value}"]
        # Views refuse a FIFO named .gitattributes, but a --fast agent can make one.
        with fifos_read_as_empty(self.tree.root):
            return subprocess.run(
                [*command, *words],
                input=input if isinstance(input, bytes) else None,
                stdin=None if isinstance(input, bytes) else input,
                stdout=output or subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=work_tree or self.tree.root,
                env={**self._env, **(env or {})},
            )

    def run(
        self,
        *words: str | Path,
        input: bytes | IO[bytes] = b"",
        output: IO[bytes] | None = None,
        env: Mapping[str, str] | None = None,
        config: Mapping[str, str] | None = None,
        work_tree: Path | None = None,
        ok: tuple[int, ...] = (0,),
    ) -> bytes:
        """What git printed; `GitError` unless its exit status is among `ok`."""
        done = self.attempt(
            *words, input=input, output=output, env=env, config=config, work_tree=work_tree
        )
        if done.returncode not in ok:
            raise GitError(str(words[0]), done)
        return done.stdout or b""

    def text(self, *words: str | Path, ok: tuple[int, ...] = (0,)) -> str:
        return os.fsdecode(self.run(*words, ok=ok)).removesuffix("\n")

    def resolve(self, revision: str) -> str | None:
        """The commit that `revision` names, if any."""
        words = ("rev-parse", "--quiet", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        return self.text(*words, ok=(0, 1, 128)) or None


def split_nul(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


def join_nul(fields: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{field}\0" for field in fields))


def _inherited(name: str) -> bool:
    return not name.startswith("GIT_") or name in _INHERITED or name.startswith(_INHERITED_FAMILIES)

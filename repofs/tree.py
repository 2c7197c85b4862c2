"""The real working tree, and where repofs keeps what belongs to it."""

import os
import stat
from pathlib import Path
from typing import NamedTuple, Self

from repofs.errors import RepofsError, UsageError

POLICY_NAME = "repofs.yaml"
INFO_FOLDER = ".repofs"


class Tree(NamedTuple):
    root: Path
    git_dir: Path

    @classmethod
    def find(cls, start: str | os.PathLike[str] = ".") -> Self:
        """The tree that holds `start`. Inside a view, that is the view itself."""
        folder = Path(os.path.realpath(start))
        if not folder.is_dir():
            raise UsageError(f"{start} is not a folder; name one inside a git repository")
        lineage = (folder, *folder.parents)
        for root in lineage:
            if cls(root, root / ".git").is_view:
                return cls(root, root / ".git")
        # A repository that an agent made in its folder is just files of the outer tree.
        roots = [root for root in lineage if (root / ".git").exists()]
        roots = [root for root in roots if not made_by_agent(root / ".git")]
        if not roots:
            raise UsageError(f"{folder} is not in a git repository; run `git init` there first")
        return cls(roots[0], git_dir_of(roots[0]))

    @property
    def is_view(self) -> bool:
        """Whether this is an agent's view, where the daemon's socket is out of reach."""
        return os.path.exists(self.root / INFO_FOLDER / "rules") and (
            INFO_FOLDER not in os.listdir(self.root)
        )

    @property
    def state(self) -> Path:
        """What outlives the daemon: logs, document versions, agents' homes."""
        return self.git_dir / "repofs"

    @property
    def runtime(self) -> Path:
        """The socket and the mount, in a folder that only this user can enter."""
        info = self.git_dir.stat()
        return runtime_base() / f"{info.st_dev:x}-{info.st_ino:x}"

    @property
    def trusted_path(self) -> str:
        """The search path less what agents could write, such as a virtualenv in the tree."""
        return os.pathsep.join(
            folder
            for folder in os.get_exec_path()
            if os.path.isabs(folder)
            and not Path(os.path.realpath(folder)).is_relative_to(self.root)
        )

    def relative(self, path: str | os.PathLike[str], start: str | os.PathLike[str] = "") -> str:
        """`path` as repofs names it: from the root, with `/`, and "" for the root itself."""
        absolute = Path(os.path.normpath(self.root / start / path))
        if not absolute.is_relative_to(self.root):
            raise UsageError(f"{path} is outside the tree at {self.root}")
        return "/".join(absolute.relative_to(self.root).parts)


AGENT_MARK = "user.repofs.agent"


def made_by_agent(dot_git: str | os.PathLike[str]) -> bool:
    """Whether a nested `.git` bears the mark that a view puts on those that agents make."""
    try:
        return AGENT_MARK in os.listxattr(dot_git, follow_symlinks=False)
    except OSError:
        return False


def git_dir_of(root: Path) -> Path:
    dot_git = root / ".git"
    if dot_git.is_dir():
        return dot_git.resolve()
    named = (root / os.fsdecode(dot_git.read_bytes()).removeprefix("gitdir:").strip()).resolve()
    if not named.is_dir():
        raise UsageError(f"{dot_git} names no git folder; try `git worktree repair`")
    return named


def runtime_base() -> Path:
    # Not from the environment: a cron job and a login shell must find the same daemon.
    uid = os.geteuid()
    fallback = Path(f"/tmp/repofs-{uid}")
    session = Path(f"/run/user/{uid}")
    base = session / "repofs" if os.access(session, os.W_OK) and not fallback.exists() else fallback
    base.mkdir(mode=0o700, exist_ok=True)
    info = base.lstat()
    if not stat.S_ISDIR(info.st_mode) or info.st_uid != uid or info.st_mode & 0o077:
        raise RepofsError(f"{base} must be a folder that only you can enter; remove it and retry")
    return base

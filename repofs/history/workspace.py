"""One operation's hold on a worktree: its branch, objects, index and files."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from repofs.errors import RepofsError, UsageError
from repofs.history import locks
from repofs.history.attributes import Attributes
from repofs.history.disk import Disk
from repofs.history.exclude import update_exclude, whole_scratch_folders
from repofs.history.git import Git
from repofs.history.index import Index, IndexFacts
from repofs.history.journal import Journal
from repofs.history.ledger import Ledger
from repofs.history.objects import Objects
from repofs.history.paths import within
from repofs.history.scanner import Scanner
from repofs.tree import Tree

if TYPE_CHECKING:
    from repofs.history.session import Session
    from repofs.policy import Policy

_IN_PROGRESS = {
    "MERGE_HEAD": "merge",
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
}


class Worktree:
    """What the committer remembers of a worktree from one operation to the next."""

    def __init__(self, tree: Tree) -> None:
        tree.state.mkdir(mode=0o700, exist_ok=True)
        self.tree = tree
        self.git = Git(tree)
        words = ("rev-parse", "--show-object-format", "--path-format=absolute", "--git-common-dir")
        self.algorithm, _, common = self.git.text(*words).partition("\n")
        self.common = Path(common)
        self.index = Index(self.git, self.wait_for)
        self.ledger = Ledger(tree.state)
        self.journal = Journal(tree, self.ledger)
        self.scanner = Scanner()

    def wait_for(self, lock: Path) -> None:
        locks.wait_for(lock, (*self.tree, self.common))

    def close(self) -> None:
        self.scanner.close()


class Workspace:
    def __init__(
        self, session: "Session", worktree: Worktree, policy: "Policy | None", dry_run: bool
    ) -> None:
        self.session = session
        self.worktree = worktree
        self.dry_run = dry_run
        self._policy = policy
        self.root, self.state, self.common = (
            worktree.tree.root,
            worktree.tree.state,
            worktree.common,
        )
        self.git, self.index, self.scanner = worktree.git, worktree.index, worktree.scanner
        self.ledger, self.journal = worktree.ledger, worktree.journal
        self.spool = self.state / "spool" / os.urandom(6).hex()
        self.spool.mkdir(parents=True)
        self.objects = Objects(self.git, self.common / "objects", worktree.algorithm, dry_run)
        self.disk = Disk(self.root, self.spool)
        self.attributes = Attributes(self.git, self.objects, self.spool)

    def close(self) -> None:
        self.disk.close()
        self.objects.close()
        shutil.rmtree(self.spool.parent, ignore_errors=True)

    @property
    def policy(self) -> "Policy":
        assert self._policy is not None
        return self._policy

    @cached_property
    def branch(self) -> str:
        return self.git.text("symbolic-ref", "--quiet", "HEAD", ok=(0, 1)) or "HEAD"

    @cached_property
    def head(self) -> str | None:
        return self.git.resolve(self.branch)

    @cached_property
    def tree(self) -> str | None:
        return self.objects.tree_of(self.head)

    @cached_property
    def index_facts(self) -> IndexFacts:
        return self.index.facts(self.objects.stored_tree(self.tree))

    def ref(self, kind: str, name: str = "") -> str:
        """A ref of repofs's own. Labels are each worktree's; saves belong to the repository."""
        git_dir = self.worktree.tree.git_dir
        linked = kind == "labels" and git_dir != self.common
        owner = f"worktrees/{git_dir.name}/" if linked else ""
        # git allows a dot in most places, and this is simpler than saying in which.
        plain = ".." not in name and not name.startswith(".") and not name.endswith((".", ".lock"))
        escaped = quote(name, safe="", errors="replace").replace("~", "%7E")
        return f"refs/repofs/{owner}{kind}/{escaped if plain else escaped.replace('.', '%2E')}"

    def commit_named(self, name: str) -> str:
        """The commit behind a label, a barrier's id or a git revision."""
        event = self.ledger.latest(kind="barrier", id=name)
        commit = self.git.resolve(self.ref("labels", name))
        commit = commit or self.git.resolve(event["commit"] or "" if event else name)
        if commit is None:
            raise UsageError(
                f"`{name}` is neither a label nor a commit; `repofs history` lists them"
            )
        return commit

    def is_uncommitted(self, path: str) -> bool:
        """Whether `path` is scratch or a document, which history leaves alone."""
        return path in self.policy.documents or self.policy.is_scratch(path)

    @cached_property
    def _foreign(self) -> set[str]:
        ours = (self.worktree.tree.git_dir, self.common)
        inside = {str(f.relative_to(self.root)) for f in ours if f.is_relative_to(self.root)}
        return {".git", *inside, *self.index_facts.submodules, *whole_scratch_folders(self.policy)}

    def is_foreign(self, path: str) -> bool:
        """Whether `path` lies in the git folder, a submodule or a scratch folder."""
        return within(path, self._foreign)

    def is_tracked(self, path: str) -> bool:
        staged = self.index_facts.staged
        return bool(staged[path] if path in staged else self.objects.file(self.tree, path))

    def stat_if_allowed(self, path: str) -> os.stat_result | None:
        try:
            return self.disk.stat(path)
        except PermissionError:
            return None

    def untracked_scratch_already(self) -> bool:
        """Whether the last barrier has seen to it that the commit holds no scratch file."""
        last = self.ledger.latest(kind="barrier")
        return bool(last and (last["swept"], last["commit"]) == (self.policy.digest, self.head))

    def refuse_if_merging(self) -> None:
        for name, activity in _IN_PROGRESS.items():
            if (self.worktree.tree.git_dir / name).exists():
                raise RepofsError(
                    f"a {activity} is in progress; finish it, or run `git {activity} --abort`"
                )
        if self.index_facts.conflicted:
            raise RepofsError("some files have conflicts; resolve them (see `git status`) first")


@contextmanager
def open_workspace(
    session: "Session",
    policy: "Policy | None" = None,
    *,
    commits: bool = False,
    dry_run: bool = False,
    tree: Tree | None = None,
) -> Iterator[Workspace]:
    """On the main tree, or on `tree`. One that `commits` holds git's index lock throughout."""
    with ExitStack() as stack:
        worktree = stack.enter_context(closing(Worktree(tree))) if tree else session.worktree
        if tree:
            worktree.index.release()
        if commits and not dry_run:
            stack.enter_context(worktree.index.locked())
        workspace = stack.enter_context(closing(Workspace(session, worktree, policy, dry_run)))
        if policy:
            workspace.attributes.check_trusted(policy)
        if commits:
            workspace.refuse_if_merging()
        # Linked worktrees share the file, and may have policies of their own.
        if policy and commits and not dry_run and worktree.tree.git_dir == worktree.common:
            update_exclude(worktree.common / "info/exclude", policy, workspace.spool)
        yield workspace

"""A task's checkout and branch."""

import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from repofs.errors import RepofsError
from repofs.history.git import Git, split_nul
from repofs.history.private.listing import GITLINK
from repofs.history.searching import changed_paths, listed_paths, nested_repositories
from repofs.history.tasks import remotes
from repofs.history.tasks.records import Task, folder_of
from repofs.tree import Tree, git_dir_of, made_by_agent


class Worktree:
    def __init__(self, main: Tree, task: Task) -> None:
        self._main, self._task = main, task
        # The repository that holds the branch.
        self.home = remotes.bare(remotes.cache_folder(main, task.url)) if task.url else Git(main)
        common = self.home.text("rev-parse", "--path-format=absolute", "--git-common-dir")
        self.folder = folder_of(main, task.name)
        self.tree = Tree(self.folder, Path(common, "worktrees", f"repofs-{task.name}"))
        self.git = Git(self.tree)

    def tip(self) -> str | None:
        return self.home.resolve(self._task.ref)

    def unmerged(self) -> int:
        """How many commits exist only on the task's branch."""
        if not self.tip():
            return 0
        safe = ["--remotes=origin", "--tags"] if self._task.url else ["HEAD"]
        safe += filter(None, [self._task.pushed])
        words = ("--count", "--ignore-missing", self._task.ref, "--not", *safe, "--")
        return int(self.home.text("rev-list", *words))

    def uncommitted(self) -> list[str]:
        """Paths that differ from the branch; a submodule with changed files is one path."""
        submodules = (path for path, _ in _submodules(self.git))
        return sorted({*_changed(self.git), *filter(self._holds_work, submodules)})

    def _holds_work(self, submodule: str) -> bool:
        # Any other repository there may be an agent's, whose settings git must not obey.
        folder = self.folder / submodule
        if submodule not in self._task.submodules or not (git := _operators_repository(folder)):
            return _has_files(folder)
        inner = (f"{submodule}/{path}" for path, _ in _submodules(git))
        own_commits = git.text("rev-list", "-1", "HEAD", "--not", "--remotes", "--tags")
        return bool(own_commits or _changed(git, "--ignored")) or any(map(self._holds_work, inner))

    def is_linked(self) -> bool:
        return all(file.is_file() and file.read_bytes() == text for file, text in self._links())

    def _links(self) -> list[tuple[Path, bytes]]:
        gitfile, admin = self.folder / ".git", self.tree.git_dir
        return [
            (admin / "commondir", b"../..\n"),
            (admin / "gitdir", os.fsencode(f"{gitfile}\n")),
            (gitfile, os.fsencode(f"gitdir: {admin}\n")),
        ]

    def link(self) -> None:
        """Make the folder a worktree of the branch, leaving its files as they are.

        `git worktree add` wants an empty folder, and `git worktree prune` cannot be kept from the
        operator's own worktrees, so neither can mend one task.
        """
        self.folder.mkdir(parents=True, exist_ok=True)
        self.tree.git_dir.mkdir(parents=True, exist_ok=True)
        if not (head := self.tree.git_dir / "HEAD").exists():
            head.write_text(f"ref: {self._task.ref}\n")
        for file, text in self._links():
            file.write_bytes(text)
        if not (self.tree.git_dir / "index").exists():
            self.git.run("read-tree", "HEAD")

    def check_out(self) -> None:
        """Fill a new folder from the branch, with submodules and LFS content."""
        self.discard()
        self._refuse_if_in_use()
        self.link()
        self.git.run("read-tree", "--reset", "-u", "HEAD")
        if self._task.url is None:
            _copy_submodules(self.git, self._main.root)
        elif _submodules(self.git):
            is_local = self._task.url.startswith(("/", "file://"))
            config = {"protocol.file.allow": "always"} if is_local else {}
            words = ("update", "--quiet", "--init", "--recursive", "--checkout")
            self.git.run("submodule", *words, config=config)
        self._task.submodules = list(_checked_out_submodules(self.git))

    def _refuse_if_in_use(self) -> None:
        if other := self.home.text("for-each-ref", "--format=%(worktreepath)", self._task.ref):
            raise RepofsError(f"{self._task.branch} is checked out at {other}; switch that away")

    def require_on_branch(self) -> None:
        if self.git.text("symbolic-ref", "--quiet", "HEAD", ok=(0, 1)) != self._task.ref:
            branch = self._task.branch
            raise RepofsError(f"{self.folder} has left its branch; run `git switch {branch}` there")

    def shelve_the_rest(self) -> Path | None:
        """Move what no commit holds out of the worktree: ignored, oversized or in a submodule."""
        untracked = listed_paths(self.git, "--others", "--directory")
        # The files of a repository that an agent made or cloned are committed, but not its history.
        nested = (f"{path}/.git" for path in nested_repositories(self.folder))
        untracked += (path for path in nested if made_by_agent(self.folder / path))
        shelf = self._main.state / "removed" / f"{self._task.name}-{time.time_ns()}"
        for path in sorted({*untracked, *self.uncommitted()}):
            source = self.folder / path
            # A symlink that stands where a folder was tracked leads out of the worktree.
            if source.parent.resolve() != source.parent or not os.path.lexists(source):
                continue
            if source.is_symlink() or not source.is_dir() or _has_files(source):
                (shelf / path).parent.mkdir(parents=True, exist_ok=True)
                source.rename(shelf / path)
        return shelf if shelf.exists() else None

    def discard(self) -> None:
        for folder in (self.folder, self.tree.git_dir):
            if folder.exists():
                _allow_removal(folder)
                shutil.rmtree(folder)

    def drop_branch(self) -> None:
        if tip := self.tip():
            self._refuse_if_in_use()
            self.home.run("update-ref", "-d", self._task.ref, tip)


def _changed(git: Git, *options: str) -> list[str]:
    return changed_paths(git, "--ignore-submodules=dirty", *options)


def _submodules(git: Git) -> list[tuple[str, str]]:
    """Each one's path and commit."""
    rows = (record.partition("\t") for record in split_nul(git.run("ls-files", "-z", "--stage")))
    return [(path, entry.split()[1]) for entry, _, path in rows if entry.startswith(GITLINK)]


def _operators_repository(folder: Path) -> Git | None:
    dot_git = folder / ".git"
    if folder.resolve() != folder or not dot_git.exists() or made_by_agent(dot_git):
        return None
    return Git(Tree(folder, git_dir_of(folder)))


def _checked_out_submodules(git: Git) -> Iterator[str]:
    for path, _ in _submodules(git):
        if inner := _operators_repository(git.tree.root / path):
            yield path
            yield from (f"{path}/{below}" for below in _checked_out_submodules(inner))


def _copy_submodules(git: Git, original: Path) -> None:
    """Clone each submodule that `original` has checked out, from there.

    Not from the URLs in `.gitmodules`: an agent may have written those.
    """
    for path, commit in _submodules(git):
        if source := _operators_repository(original / path):
            folder = git.tree.root / path
            if not source.resolve(commit):
                raise RepofsError(
                    f"the submodule {path} lacks commit {commit[:12]};"
                    f" run `git -C {original / path} fetch` and try again"
                )
            options = ("--quiet", "--no-checkout", "--local")
            remotes.bare(source.tree.git_dir).run("clone", *options, source.tree.git_dir, folder)
            copy = Git(Tree(folder, folder / ".git"))
            copy.run("update-ref", "refs/remotes/origin/task-start", commit)
            copy.run("checkout", "--quiet", "--force", "--detach", commit)
            _copy_submodules(copy, original / path)


def _has_files(folder: Path) -> bool:
    return any(
        files or any(os.path.islink(os.path.join(top, name)) for name in folders)
        for top, folders, files in os.walk(folder)
    )


def _allow_removal(folder: Path) -> None:
    """Agents, and tools such as Go's, leave folders that their owner may not write."""
    folder.chmod(0o700)
    for top, folders, _ in os.walk(folder):
        for name in folders:
            if not os.path.islink(path := os.path.join(top, name)):
                os.chmod(path, 0o700)

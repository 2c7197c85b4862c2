"""Bare caches of other repositories, and delivering a branch to a remote."""

import hashlib
import re
import shutil
from pathlib import Path

from repofs.errors import RepofsError, UsageError
from repofs.history.git import Git, GitError
from repofs.tree import Tree

_LFS_FILES = ":(attr:filter=lfs)"


def is_url(text: str) -> bool:
    return bool(re.match(r"[\w+.-]+://|/|\w[\w.@-]*:", text))


def without_password(text: str) -> str:
    return re.sub(r"(?<=://)[^/@\s]+@", "", text)


def cache_folder(tree: Tree, url: str) -> Path:
    digest = hashlib.sha256(url.encode(errors="surrogateescape")).hexdigest()
    return tree.state / "remotes" / f"{digest[:16]}.git"


def bare(folder: Path) -> Git:
    return Git(Tree(folder, folder))


def fetch(tree: Tree, url: str, revision: str) -> str:
    """Bring the cache of `url` up to date; returns `revision` there, or else its HEAD."""
    folder = cache_folder(tree, url)
    try:
        if not folder.exists():
            _clone(tree, url, folder)
        cache = bare(folder)
        cache.run("fetch", "--quiet", "--prune", "--force", "--tags", "origin")
        if not revision:
            cache.run("fetch", "--quiet", "origin", "HEAD")
    except GitError as error:
        raise RepofsError(without_password(f"cannot fetch {url}: {error.stderr}")) from None
    names = [f"refs/remotes/origin/{revision}", revision] if revision else ["FETCH_HEAD"]
    for name in names:
        if commit := cache.resolve(name):
            return commit
    raise UsageError(f"{without_password(url)} has no branch, tag or commit `{revision}`")


def _clone(tree: Tree, url: str, folder: Path) -> None:
    draft = folder.with_name("draft")
    shutil.rmtree(draft, ignore_errors=True)
    bare(tree.git_dir).run("clone", "--quiet", "--bare", "--origin=origin", "--", url, draft)
    cache = bare(draft)
    # Local branches are the tasks', and no fetch may move or prune them.
    cache.run("config", "remote.origin.fetch", "+refs/heads/*:refs/remotes/origin/*")
    copied = cache.run("for-each-ref", "--format=delete %(refname)", "refs/heads")
    cache.run("update-ref", "--no-deref", "--stdin", input=copied)
    if shutil.which("git-lfs"):
        cache.run("lfs", "install", "--local", "--skip-repo")
    draft.rename(folder)


def push(git: Git, remote: str, ref: str) -> None:
    """`git` stands in a worktree that has `ref` checked out."""
    if remote.startswith("-") or not (is_url(remote) or remote in git.text("remote").split()):
        raise UsageError(f"no remote is named `{remote}`; name one, or a URL, after --push")
    try:
        # Hooks are off, and git-lfs relies on one to upload.
        if git.run("ls-files", "--", _LFS_FILES):
            git.run("lfs", "push", f"file://{remote}" if remote[0] == "/" else remote, ref)
        git.run("push", "--quiet", "--recurse-submodules=no", "--", remote, f"{ref}:{ref}")
    except GitError as error:
        message = f"cannot push to {remote}; the work stays on its branch: {error.stderr}"
        raise RepofsError(without_password(message)) from None

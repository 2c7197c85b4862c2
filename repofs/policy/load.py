"""The package's only I/O: reads a policy file, and the facts about a tree that built-ins need."""

import os
import re
import subprocess
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from repofs.errors import PolicyError
from repofs.policy.builtin import GUARDED, TreeFacts
from repofs.policy.model import Policy
from repofs.policy.parse import MAX_POLICY_BYTES, parse_policy, too_large
from repofs.tree import Tree

# Guarded one by one when `core.hooksPath` is the tree's root.
_HOOK_NAMES = (
    *("applypatch-msg", "pre-applypatch", "post-applypatch", "pre-commit", "pre-merge-commit"),
    *("prepare-commit-msg", "commit-msg", "post-commit", "pre-rebase", "post-checkout"),
    *("post-merge", "pre-push", "pre-receive", "update", "proc-receive", "post-receive"),
    *("post-update", "reference-transaction", "push-to-checkout", "pre-auto-gc", "post-rewrite"),
    *("sendemail-validate", "fsmonitor-watchman", "post-index-change"),
)


class _GitFacts(NamedTuple):
    files: list[str]  # whose change makes these facts stale
    stamps: list[object]
    submodules: list[str]
    obeyed: list[str]


_git_facts: dict[Tree, _GitFacts] = {}
_parse = lru_cache(maxsize=16)(parse_policy)


def load_policy(file: Path, tree: Tree) -> Policy:
    """The policy in `file` as it applies to `tree`; the same object while nothing has changed."""
    facts = tree_facts(file, tree)
    source = (*facts.policy_files, str(file))[0]
    if os.path.exists(file) and not os.path.isfile(file):  # the daemon must not wait on a pipe
        raise PolicyError(f"{source} is not a regular file; save the policy in one")
    return _parse(read_policy(file, source), source, facts)


def tree_facts(policy_file: Path, tree: Tree) -> TreeFacts:
    git = _read_git_facts(tree)
    links = [path for name in GUARDED if os.path.islink(path := f"{tree.root}/{name}")]
    return TreeFacts(
        git_folders=_inside(tree, [str(tree.git_dir)]) + tuple(f"{p}/.git" for p in git.submodules),
        policy_files=_inside(tree, [str(policy_file)]),
        obeyed=tuple(p for p in _inside(tree, git.obeyed + links) if not p.startswith(".git/")),
    )


def read_policy(file: Path, source: str) -> str:
    try:
        with open(file, "rb") as stream:
            return decode_policy(stream.read(MAX_POLICY_BYTES + 1), source)
    except FileNotFoundError:
        raise PolicyError(f"there is no policy at {file}; `repofs init` writes one") from None
    except OSError as error:
        raise PolicyError(f"cannot read the policy {file}: {error.strerror}") from None


def decode_policy(content: bytes, source: str) -> str:
    if len(content) > MAX_POLICY_BYTES:
        raise too_large(source)
    try:
        return content.decode()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise PolicyError(f"{source}:{line}: this is not UTF-8; save the file as UTF-8") from None


def _inside(tree: Tree, paths: Iterable[str]) -> tuple[str, ...]:
    """Those of `paths`, and of the files they lead to, that lie in the tree."""
    root = f"{tree.root}/"
    spellings = [spell(path) for path in paths for spell in (os.path.abspath, os.path.realpath)]
    return tuple(dict.fromkeys(p.removeprefix(root) for p in spellings if p.startswith(root)))


def _read_git_facts(tree: Tree) -> _GitFacts:
    known = _git_facts.get(tree)
    if known and known.stamps == _stamps(known.files):
        return known
    home = os.path.expanduser("~")
    modules = f"{tree.root}/.gitmodules"
    files = [f"{tree.git_dir}/config", f"{tree.git_dir}/config.worktree", modules]
    files += [f"{home}/.gitconfig", f"{home}/.config/git/config", "/etc/gitconfig"]
    stamps = _stamps(files)

    fields = _git_config(tree, "--show-origin", "--list")
    origins, settings = set(), {}
    for origin, entry in zip(fields[::2], fields[1::2], strict=True):
        key, _, value = entry.partition("\n")
        settings[key] = value
        if origin.startswith("file:"):
            origins.add(file := os.path.join(tree.root, origin.removeprefix("file:")))
            if re.fullmatch(r"include(if\..*)?\.path", key):  # it may not exist yet
                origins.add(os.path.join(os.path.dirname(file), os.path.expanduser(value)))
    hooks = settings.get("core.hookspath") or f"{tree.git_dir}/hooks"
    hooks = os.path.normpath(os.path.join(tree.root, os.path.expanduser(hooks)))
    obeyed = [f"{hooks}/{name}" for name in _HOOK_NAMES] if hooks == str(tree.root) else [hooks]
    if hooks.endswith("/.husky/_"):
        obeyed.append(os.path.dirname(hooks))  # husky's hooks run the scripts one folder up

    submodules = []
    if os.path.isfile(modules):
        entries = _git_config(tree, "--file", modules, "--get-regexp", r"^submodule\..*\.path$")
        submodules = [os.path.normpath(entry.partition("\n")[2]) for entry in entries]
    included = sorted(origins.difference(files))
    _git_facts[tree] = _GitFacts(
        files + included, stamps + _stamps(included), submodules, obeyed + sorted(origins)
    )
    return _git_facts[tree]


def run_git(tree: Tree, *words: str) -> subprocess.CompletedProcess[bytes]:
    env = {name: value for name, value in os.environ.items() if name != "GIT_CONFIG"}
    return subprocess.run(
        ["git", f"--git-dir={tree.git_dir}", *words],
        cwd=tree.root,
        env={**env, "PATH": tree.trusted_path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
    )


def _git_config(tree: Tree, *words: str) -> list[str]:
    return os.fsdecode(run_git(tree, "config", "-z", *words).stdout).split("\0")[:-1]


def _stamps(files: list[str]) -> list[object]:
    stamps: list[object] = []
    for file in files:
        try:
            info = os.stat(file)
            stamps.append((info.st_ino, info.st_size, info.st_ctime_ns))
        except OSError:
            stamps.append(None)
    return stamps

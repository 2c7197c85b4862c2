"""The tree as one agent sees it, and the reason for one path's level."""

import os
from dataclasses import dataclass
from pathlib import Path

from repofs.policy import Agent, Level, Rule, direct_obstacle
from repofs.policy.direct import Obstacle
from repofs.tree import made_by_agent

_NESTED_GIT = Rule("hidden", "a nested repository's .git", ())


@dataclass(frozen=True)
class TreeEntry:
    path: str
    level: str
    is_folder: bool


@dataclass(frozen=True)
class Citation:
    kind: str
    pattern: str
    file: str | None  # None for a built-in rule
    line: int | None
    text: str

    @classmethod
    def of(cls, rule: Rule) -> "Citation":
        return cls(rule.kind, rule.text, rule.source or None, rule.line or None, str(rule))


@dataclass(frozen=True)
class Direct:
    """Whether the policy lets `--fast` bind a folder, and if not, why."""

    allowed: bool
    reason: str | None
    rule: Citation | None

    @classmethod
    def of(cls, obstacle: Obstacle | None) -> "Direct":
        if obstacle is None:
            return cls(True, None, None)
        return cls(False, obstacle.reason, Citation.of(obstacle.rule) if obstacle.rule else None)


@dataclass(frozen=True)
class Explanation:
    agent: str
    path: str
    is_folder: bool
    level: str
    rule: Citation | None  # None: no grant matches
    beaten: tuple[Citation, ...]
    direct: Direct | None  # for a visible folder
    target: "Explanation | None"  # where a symlink on the path leads, if that is in the tree


def entries_of(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted(entries, key=lambda entry: entry.name)
    except OSError:  # absent, unreadable, or just removed
        return []


def explain_path(agent: Agent, root: Path, path: str, is_folder: bool) -> Explanation:
    on_disk = root / path
    if os.path.lexists(on_disk):
        is_folder = os.path.isdir(on_disk) and not os.path.islink(on_disk)
    level, rule, beaten = agent.explain(path, is_folder)
    if level and _in_nested_git(root, path):
        level, rule, beaten = Level.HIDDEN, _NESTED_GIT, (rule, *beaten) if rule else beaten
    target = None
    real = Path(os.path.realpath(on_disk))
    is_loop = any(map(os.path.islink, (real, *real.parents)))  # where `realpath` gives up
    if real != on_disk and real.is_relative_to(root) and not is_loop:
        target = explain_path(agent, root, "/".join(real.relative_to(root).parts), False)
    return Explanation(
        agent=agent.name,
        path=path,
        is_folder=is_folder,
        level=str(level),
        rule=Citation.of(rule) if rule else None,
        beaten=tuple(map(Citation.of, beaten)),
        direct=Direct.of(direct_obstacle(agent, path)) if is_folder and level else None,
        target=target,
    )


def list_tree(
    agent: Agent, root: Path, under: str, depth: int | None, hidden: bool
) -> list[TreeEntry]:
    """What lies below `under`, each folder followed by its content."""
    found = []
    start = agent.place(under)
    visible = start.folder and not _in_nested_git(root, under)
    pending = [(entry, under, start, 1) for entry in entries_of(root / under)[::-1] if visible]
    while pending:
        entry, parent, above, distance = pending.pop()
        path = f"{parent}/{entry.name}" if parent else entry.name
        place = above.child(entry.name)
        is_folder = entry.is_dir(follow_symlinks=False)
        level = place.folder if is_folder else place.file
        if entry.name == ".git" and not made_by_agent(entry.path):
            level = Level.HIDDEN
        if level or hidden:
            found.append(TreeEntry(path, str(level), is_folder))
        if level and is_folder and distance != depth:
            pending += [
                (inner, path, place, distance + 1) for inner in entries_of(root / path)[::-1]
            ]
    return found


def _in_nested_git(root: Path, path: str) -> bool:
    names = path.split("/")
    dot_gits = [root.joinpath(*names[: n + 1]) for n, name in enumerate(names) if name == ".git"]
    return any(os.path.lexists(dot_git) and not made_by_agent(dot_git) for dot_git in dot_gits)

"""Which folders `--fast` may bind straight from the disk."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from repofs.policy.agent import Agent
from repofs.policy.globs import STAR, TooCostly
from repofs.policy.matcher import Matcher, Place
from repofs.policy.model import Role
from repofs.policy.rules import GRANTS, Level, Rule, clauses
from repofs.policy.search import Track, find_path
from repofs.policy.writers import owns, possible_places

Subfolders = Callable[[str], list[str]]

_APPEND = frozenset({"append"})
_COMMON = frozenset({"scratch", "shared", "documents"})


class Obstacle(NamedTuple):
    """What keeps a folder from going direct."""

    reason: str
    rule: Rule | None = None


def direct_folders(agent: Agent, subfolders: Subfolders) -> list[tuple[str, bool]]:
    """The largest existing folders that are all `read` (False) or all this agent's (True).

    `subfolders(path)` gives the names of the folders in `path`, without symlinks, and `.git`
    whenever there is one to hide, even as a file: only a view can hide a nested repository.
    """
    is_uniform = cache(_is_uniform)

    @cache
    def has_hope(place: Place) -> bool:
        try:
            return is_uniform(place) or find_path([Track(place, GRANTS)], is_uniform) is not None
        except TooCostly:
            return False

    visited: list[tuple[str, Place]] = []
    blocked = {""}
    pending = [("", agent.root)]
    while pending:
        path, place = pending.pop()
        visited.append((path, place))
        for name in subfolders(path):
            if name == ".git":
                names = path.split("/")
                blocked.update("/".join(names[: n + 1]) for n in range(len(names)))
            elif (child := place.child(name)).folder and has_hope(child):
                pending.append((f"{path}/{name}" if path else name, child))

    found = []
    taken: set[str] = set()
    for path, place in visited:  # parents come first
        if path.rpartition("/")[0] in taken:
            taken.add(path)
        elif path not in blocked and is_uniform(place) and not _appender(agent, path):
            taken.add(path)
            found.append((path, place.folder is Level.WRITE))
    return sorted(found)


def direct_obstacle(agent: Agent, folder: str) -> Obstacle | None:
    """Why the policy keeps `folder` from going direct, or None if it does not."""
    place = agent.place(folder)
    if place.folder not in (Level.READ, Level.WRITE):
        return Obstacle(f"its level is {place.folder}", agent.explain(folder, True).rule)
    try:
        odd = _odd_path(place)
    except TooCostly as error:
        return Obstacle(str(error))
    if odd is None:
        return _appender(agent, folder)
    path = f"{folder}/{odd}" if folder else odd
    there = agent.place(path)
    is_folder = there.file is place.folder and there.folder is not place.folder
    decision = agent.explain(path, is_folder)
    if decision.level is not place.folder:
        return Obstacle(f"{path} would be {decision.level}", decision.rule)
    return Obstacle(f"other agents may write {path}", _first_matching(agent.role, _COMMON, path))


def _odd_path(folder: Place) -> str | None:
    def is_odd(place: Place) -> bool:
        alike = place.file is place.folder is folder.folder and not place.common
        return not alike or (place.file is Level.WRITE and not owns(place))

    return find_path([Track(folder)], is_odd)


def _is_uniform(folder: Place) -> bool:
    try:
        return folder.folder in (Level.READ, Level.WRITE) and _odd_path(folder) is None
    except TooCostly:
        return False


def _appender(agent: Agent, folder: str) -> Obstacle | None:
    """The one-writer rule keeps other writers out of an agent's folder, but not appenders."""
    if agent.level(folder, is_folder=True) is not Level.WRITE:
        return None
    for role in agent.policy.roles.values():
        try:
            for sketch in role.writer_sketches:
                for start in possible_places(sketch.root, folder.split("/")):
                    if odd := find_path([Track(start, _APPEND)], lambda p: p.file is Level.APPEND):
                        path = f"{folder}/{odd}"
                        rule = _first_matching(role, _APPEND, path)
                        return Obstacle(f"{role.name} may append to {path}", rule)
        except TooCostly as error:
            return Obstacle(str(error))
    return None


def _first_matching(role: Role, kinds: frozenset[str], path: str) -> Rule | None:
    grants = [(rule,) for rule in role.rules if rule.kind in kinds and rule.widens]
    matcher = Matcher(clauses(grants, dict.fromkeys(role.parameters, ((STAR,),))))
    return next(iter(matcher.rules(matcher.root.walk(path).as_file)), None)

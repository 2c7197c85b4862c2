"""Who can write what: the one-writer rule, and the rule for hard links."""

from collections.abc import Iterable, Sequence

from repofs.policy.agent import Agent
from repofs.policy.globs import TooCostly
from repofs.policy.matcher import Place
from repofs.policy.model import Policy
from repofs.policy.rules import Level
from repofs.policy.search import Track, find_path, subsets

OWN_GRANTS = frozenset({"write"})


def owns(place: Place) -> bool:
    """Whether a file here is writable, and by one live agent at a time."""
    return place.file is Level.WRITE and not place.common and not place.document


def both_own(a: Place, b: Place) -> bool:
    return owns(a) and owns(b)


def conflict(a: Agent, b: Agent) -> str | None:
    """A path that both agents could write though only one may. Raises `TooCostly` if unsure."""

    def clash(ours: Place, theirs: Place) -> bool:
        # Under two policies, a path is common only if both say so.
        return ours.file is theirs.file is Level.WRITE and (owns(ours) or owns(theirs))

    if a.policy.digest == b.policy.digest:
        return find_path([Track(a.root, OWN_GRANTS), Track(b.root, OWN_GRANTS)], clash)
    grants = OWN_GRANTS | {"scratch", "documents"}
    return find_path([Track(a.root, grants), Track(b.root, grants)], clash)


def possible_places(start: Place, names: Iterable[str]) -> set[Place]:
    """Where `names` can lead from `start`, over all values of the parameters left open."""
    places = {start}
    for name in names:
        places = {
            place.assuming(name, symbols) if symbols else place.child(name)
            for place in places
            for symbols in subsets([symbol for symbol in place.symbols if symbol.matches(name)])
        }
    return places


def same_writers(agent: Agent, path_a: str, path_b: str) -> bool:
    """Whether every agent of the policy may change both paths alike. May err towards False."""
    return have_same_writers(agent.policy, path_a, path_b)


def have_same_writers(policy: Policy, path_a: str, path_b: str) -> bool:
    a, b = path_a.split("/"), path_b.split("/")
    shared = next((n for n, pair in enumerate(zip(a, b, strict=False)) if pair[0] != pair[1]), None)
    fork = min(len(a), len(b)) if shared is None else shared
    try:
        return all(
            len(_rights(place, a[fork:]) | _rights(place, b[fork:])) == 1
            for role in policy.roles.values()
            for sketch in role.writer_sketches
            for place in possible_places(sketch.root, a[:fork])
        )
    except TooCostly:
        return False


def _rights(start: Place, names: Sequence[str]) -> set[tuple[Level, bool, bool] | None]:
    return {
        (place.file, place.common, place.document) if place.file >= Level.APPEND else None
        for place in possible_places(start, names)
    }

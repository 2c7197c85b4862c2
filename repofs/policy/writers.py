"""Who can write what: the one-writer rule, and the rule for hard links."""

from collections.abc import Iterable, Sequence
from itertools import chain, product, takewhile

from repofs.policy.agent import Agent
from repofs.policy.globs import Segment, TooCostly, overlap
from repofs.policy.matcher import Place
from repofs.policy.patterns import GLOBSTAR
from repofs.policy.rules import Clause, Level
from repofs.policy.search import Track, find_path, subsets

OWN_GRANTS = frozenset({"write"})
_MAX_CHEAP_DEPTH = 32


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
        tracks = [Track(a.root, OWN_GRANTS), Track(b.root, OWN_GRANTS)]
        return find_path(tracks, clash) if grants_meet(a.root, b.root) else None
    grants = OWN_GRANTS | {"scratch", "documents"}
    return find_path([Track(a.root, grants), Track(b.root, grants)], clash)


def grants_meet(a: Place, b: Place) -> bool:
    """A cheap test that spares most searches: False if no two `write` grants share a path."""
    return _meet(a.matcher.write_grants, b.matcher.write_grants, 0)


def _meet(ours: Sequence[Clause], theirs: Sequence[Clause], depth: int) -> bool:
    (our_ends, our_next), (their_ends, their_next) = _fork(ours, depth), _fork(theirs, depth)
    return any(
        a.folders or b.folders or overlap(a.segments[-1], b.segments[-1])
        for a, b in chain(product(our_ends, theirs), product(ours, their_ends))
    ) or any(
        _meet(our_next[a], their_next[b], depth + 1)
        for a, b in product(our_next, their_next)
        if overlap(a, b)
    )


def _fork(grants: Sequence[Clause], depth: int) -> tuple[list[Clause], dict[Segment, list[Clause]]]:
    """The grants whose fixed start ends at `depth`, and the others by their next segment."""
    ends = []
    by_next: dict[Segment, list[Clause]] = {}
    for grant in grants:
        if depth in (len(grant.segments), _MAX_CHEAP_DEPTH) or grant.segments[depth] is GLOBSTAR:
            ends.append(grant)
        else:
            by_next.setdefault(grant.segments[depth], []).append(grant)
    return ends, by_next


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
    try:
        sketches = [one for role in agent.policy.roles.values() for one in role.writer_sketches]
        return all(treated_alike(one.root, path_a, path_b, Level.APPEND) for one in sketches)
    except TooCostly:
        return False


def treated_alike(root: Place, path_a: str, path_b: str, floor: Level) -> bool:
    """Whether two files have the same rights for all values, leaving aside levels below `floor`."""

    def rights(start: Place, names: Sequence[str]) -> set[object]:
        return {
            (p.file, p.file >= Level.APPEND and (p.common, p.document)) if p.file >= floor else None
            for p in possible_places(start, names)
        }

    a, b = path_a.split("/"), path_b.split("/")
    fork = sum(1 for _ in takewhile(bool, map(str.__eq__, a, b)))
    return all(
        len(rights(place, a[fork:]) | rights(place, b[fork:])) == 1
        for place in possible_places(root, a[:fork])
    )

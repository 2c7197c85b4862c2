"""Searches all paths, present and future, for one on which several matchers do something.

Names that match the same segments lead to the same places, so one name of each such class stands
for all. With parameters left open, each symbol is tried as matching and as not matching. That
covers every choice of values, so finding nothing is a proof; what is found with symbols must still
be confirmed with real values.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, product
from typing import NamedTuple

from repofs.policy.globs import Glob, Segment, TooCostly, overlap, sample, telling_names
from repofs.policy.matcher import NOTHING, Matcher, Place
from repofs.policy.patterns import ANY_NAME, Bindings
from repofs.policy.rules import GRANTS, Rule, clauses

MAX_STEPS = 60_000
_MAX_HUNCHES = 2_000
_MAX_SYMBOLS = 8

Places = tuple[Place, ...]


class Track(NamedTuple):
    """One matcher in a search."""

    start: Place
    needs: frozenset[str] = frozenset()  # only paths on which a list of these kinds holds matter
    side: int = 0  # tracks of one side have the same parameter values


class Step(NamedTuple):
    name: str
    symbols: tuple[frozenset[Glob], ...]  # for each side, those taken to match the name


class Found(NamedTuple):
    steps: tuple[Step, ...]
    places: Places
    equal: frozenset[str]  # parameters to which this path gives one value on both sides

    @property
    def path(self) -> str:
        return "/".join(step.name for step in self.steps)


def search(
    tracks: Sequence[Track], wanted: Callable[..., bool], differ: frozenset[str] = frozenset()
) -> Iterator[Found]:
    """Paths whose places are `wanted`, short ones first. Raises `TooCostly` rather than miss one.

    With `differ`, the two sides give another value to at least one of those parameters.
    """
    hunch = _Search(tracks, differ, thorough=False)
    yield from (found for found in hunch.walk() if wanted(*found.places))
    if hunch.skipped:
        full = _Search(tracks, differ, thorough=True)
        yield from (found for found in full.walk() if wanted(*found.places))


def find_path(tracks: Sequence[Track], wanted: Callable[..., bool]) -> str | None:
    return next((found.path for found in search(tracks, wanted)), None)


def focus(rule: Rule, bindings: Bindings) -> Track:
    """Keeps a search to the paths that `rule` matches: there, and only there, it says `read`."""
    as_grant = replace(rule, kind="read", is_exception=False)
    own = [clause._replace(rule=as_grant) for clause in clauses([(rule,)], bindings)]
    return Track(Matcher(own).root, GRANTS)


class _Search:
    """Unless `thorough`, tries only the obvious names: enough for most witnesses, and readable."""

    def __init__(self, tracks: Sequence[Track], differ: frozenset[str], thorough: bool) -> None:
        self._tracks = tracks
        self._differ = differ
        self._thorough = thorough
        self._sides = range(max(track.side for track in tracks) + 1)
        self.skipped = False

    def walk(self) -> Iterator[Found]:
        queue = deque([Found((), tuple(track.start for track in self._tracks), frozenset())])
        seen = set()
        budget = MAX_STEPS if self._thorough else _MAX_HUNCHES
        while queue:
            here = queue.popleft()
            for step in self._steps(here.places):
                budget -= 1
                if budget < 0:
                    if self._thorough:
                        raise TooCostly
                    self.skipped = True
                    return
                equal = here.equal | _pinned(step) & self._differ if self._differ else here.equal
                if self._differ and equal == self._differ:
                    continue
                places = tuple(
                    place.assuming(step.name, step.symbols[track.side])
                    if step.symbols[track.side]
                    else place.child(step.name)
                    for track, place in zip(self._tracks, here.places, strict=True)
                )
                if (places, equal) not in seen:
                    seen.add((places, equal))
                    queue.append(Found((*here.steps, step), places, equal))
                    yield queue[-1]

    def _steps(self, places: Places) -> Iterator[Step]:
        symbols: list[dict[Glob, None]] = [{} for _ in self._sides]
        names = self._names(places)
        for track, place in zip(self._tracks, places, strict=True) if names else ():
            symbols[track.side].update(dict.fromkeys(place.symbols))
        for name in names:
            possible = [[symbol for symbol in own if symbol.matches(name)] for own in symbols]
            for chosen in product(*map(subsets, possible)):
                yield Step(name, chosen)

    def _names(self, places: Places) -> list[str]:
        every = [p.leads(t.needs) for t, p in zip(self._tracks, places, strict=True) if t.needs]
        demands = [leads for leads in every if ANY_NAME not in leads]
        if len(demands) > 1:
            demands = [_compatible(leads, demands) for leads in demands]
        for leads in demands:
            if all(isinstance(lead, str) for lead in leads):
                return sorted(map(sample, leads))
        literals = frozenset().union(*(place.literals for place in places))
        globs = NOTHING.union(*(place.globs for place in places))
        parts = _compatible(literals | globs, demands)
        names = sorted(literals & parts)
        if self._thorough:
            names += telling_names(globs & parts, literals)
        else:
            self.skipped = True
            obvious = {"x", *map(sample, globs & parts)} - literals - {".", ".."}
            names = sorted(obvious, key=lambda name: (len(name), name)) + names
        return [
            name
            for name in names
            if all(any(overlap(name, lead) for lead in leads) for leads in demands)
        ]


def _compatible(
    parts: frozenset[Segment], demands: Sequence[frozenset[Segment]]
) -> frozenset[Segment]:
    """Those of `parts` that could match a name that meets every demand."""
    for leads in demands:
        globs = [lead for lead in leads if isinstance(lead, Glob)]
        parts = frozenset(
            part
            for part in parts
            if part in leads
            or any(overlap(part, lead) for lead in (globs if isinstance(part, str) else leads))
        )
    return parts


def subsets(symbols: Sequence[Glob]) -> list[frozenset[Glob]]:
    if len(symbols) > _MAX_SYMBOLS:
        raise TooCostly("one name could match too many patterns with parameters; use fewer")
    sizes = range(len(symbols) + 1)
    return [frozenset(chosen) for size in sizes for chosen in combinations(symbols, size)]


def _pinned(step: Step) -> frozenset[str]:
    """A symbol with one parameter and no star matches a given name for one value only."""
    return frozenset(
        symbol.parameters[0]
        for symbol in step.symbols[0] & step.symbols[1]
        if len(set(symbol.parameters)) == 1 and None not in symbol.atoms
    )

"""Patterns for one name, and the automaton that tells which of them can match together."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import groupby, takewhile
from string import ascii_lowercase, digits
from typing import NamedTuple
from weakref import WeakValueDictionary

from repofs.errors import RepofsError

MAX_NAME_STATES = 20_000
_READABLE = "x" + ascii_lowercase + digits  # preferred in witnesses, in this order


class TooCostly(RepofsError):
    """A proof ran out of its budget, so the answer is unknown."""

    def __init__(
        self,
        why: str = "the patterns are too costly; use fewer `*` and `?` in a name, or fewer `**`",
    ) -> None:
        super().__init__(why)


class CharSet(NamedTuple):
    ranges: tuple[tuple[str, str], ...]
    negated: bool

    def has(self, character: str) -> bool:
        return any(low <= character <= high for low, high in self.ranges) != self.negated


class Parameter(NamedTuple):
    name: str


STAR = None
ANY = CharSet((), negated=True)
Atom = str | CharSet | Parameter | None  # a `str` is one character, and None is STAR


class Glob:
    """A pattern for one name. Interned by `segment`, so that equal globs are one object.

    A glob that still holds parameters is a *symbol*: whether it matches a name depends on values
    that are not known yet. Its `matches` says whether it could.
    """

    def __init__(self, atoms: tuple[Atom, ...]) -> None:
        self.atoms = atoms
        self.parameters = tuple(atom.name for atom in atoms if isinstance(atom, Parameter))
        self.text = "".join(map(_spell, atoms))
        self.head, self.tail = _letters(atoms), _letters(atoms[::-1])[::-1]

    @cached_property
    def steps(self) -> tuple[str | CharSet | None, ...]:
        """The atoms, with each parameter standing for one character or more."""
        steps: list[str | CharSet | None] = []
        for atom in self.atoms:
            if isinstance(atom, Parameter):
                steps += [ANY, STAR]
            elif atom is not STAR or steps[-1:] != [STAR]:
                steps.append(atom)
        return tuple(steps)

    @cached_property
    def expression(self) -> str:
        runs = [""]
        for step in self.steps:
            if step is STAR:
                runs.append("")
            else:
                runs[-1] += _express(step)
        if len(runs) == 1:
            return runs[0]
        # The leftmost place of each middle run is as good as any, so nothing need backtrack.
        return runs[0] + "".join(f"(?>.*?{run})" for run in runs[1:-1]) + ".*" + runs[-1]

    @cached_property
    def _regex(self) -> re.Pattern[str]:
        return re.compile(self.expression, re.DOTALL)

    def matches(self, name: str) -> bool:
        return self._regex.fullmatch(name) is not None

    @cached_property
    def sample(self) -> str:
        """A readable name that this glob matches, if it matches any."""
        steps = [
            ANY if atom is STAR or isinstance(atom, Parameter) else atom for atom in self.atoms
        ]
        return "".join(
            next(filter(step.has, _alphabet([step])), "x")
            if isinstance(step, CharSet)
            else str(step)
            for step in steps
        )


Segment = str | Glob  # a `str` is a literal name

_interned: WeakValueDictionary[object, Glob] = WeakValueDictionary()


def segment(atoms: Iterable[Atom], context: object = None) -> Segment:
    """The segment for `atoms`. Symbols that differ in `context` are decided independently."""
    merged = tuple(_single_stars(atoms))
    letters = [atom for atom in merged if isinstance(atom, str)]
    if len(letters) == len(merged):
        return "".join(letters)
    return _interned.setdefault((merged, context), Glob(merged))


def spell(part: Segment) -> str:
    return "".join(map(_spell, part)) if isinstance(part, str) else part.text


def sample(part: Segment) -> str:
    return part if isinstance(part, str) else part.sample


def overlap(a: Segment, b: Segment) -> bool:
    """Whether one name could match both."""
    if isinstance(a, str):
        return a == b if isinstance(b, str) else b.matches(a)
    if isinstance(b, str):
        return a.matches(b)
    return (
        (a.head.startswith(b.head) or b.head.startswith(a.head))
        and (a.tail.endswith(b.tail) or b.tail.endswith(a.tail))
        and _globs_overlap(a, b)
    )


@lru_cache(maxsize=1 << 14)
def _globs_overlap(a: Glob, b: Glob) -> bool:
    guesses = (a.sample, b.sample, a.sample + b.sample, b.sample + a.sample)
    if any(a.matches(name) and b.matches(name) for name in guesses):
        return True
    return any(a.matches(name) and b.matches(name) for name in _names(frozenset((a, b))))


def telling_names(globs: frozenset[Glob], avoid: frozenset[str]) -> list[str]:
    """One name outside `avoid` for each combination of `globs` that such a name can match."""
    tracked: frozenset[Segment] = globs
    avoid |= {".", ".."}
    while clashes := avoid.intersection(_names(tracked)) - tracked:
        tracked |= clashes
    return [name for name in _names(tracked) if name not in avoid]


@lru_cache(maxsize=4096)
def _names(parts: frozenset[Segment]) -> tuple[str, ...]:
    """Runs all parts at once, one bit for each position in each, over ever longer names."""
    rows = [tuple(part) if isinstance(part, str) else part.steps for part in parts]
    start = ends = stars = 0
    bits: dict[str | CharSet, int] = {}
    bit = 1
    for row in rows:
        start |= bit
        for step in row:
            if step is STAR:
                stars |= bit
            else:
                bits[step] = bits.get(step, 0) | bit
            bit <<= 1
        ends |= bit
        bit <<= 1
    sets = [step for step in bits if isinstance(step, CharSet)]
    letters: dict[int, str] = {}
    for letter in _alphabet(bits):
        accepting = bits.get(letter, 0) + sum(bits[step] for step in sets if step.has(letter))
        letters.setdefault(accepting, letter)

    found: dict[int, str] = {}
    seen: set[int] = set()
    queue = deque([(start | (start & stars) << 1, "")])
    while queue:
        state, name = queue.popleft()
        for accepting, letter in letters.items():
            after = (state & accepting) << 1 | state & stars
            after |= (after & stars) << 1
            if after not in seen:
                seen.add(after)
                found.setdefault(after & ends, name + letter)
                queue.append((after, name + letter))
        if len(seen) > MAX_NAME_STATES:
            raise TooCostly
    return tuple(found.values())


def _alphabet(steps: Iterable[str | CharSet]) -> list[str]:
    """At least one character from each range that `steps` cannot tell apart."""
    edges = {1, ord("/") + 1, 0xE000}
    for step in steps:
        for low, high in step.ranges if isinstance(step, CharSet) else [(step, step)]:
            edges |= {ord(low), ord(high) + 1}
    others = [chr(edge) for edge in sorted(edges) if 0 < edge <= 0x10FFFF and edge != ord("/")]
    return [*_READABLE, *sorted(others, key=lambda letter: not letter.isprintable())]


def _letters(atoms: Iterable[Atom]) -> str:
    return "".join(map(str, takewhile(lambda atom: isinstance(atom, str), atoms)))


def _single_stars(atoms: Iterable[Atom]) -> Iterator[Atom]:
    for is_star, run in groupby(atoms, lambda atom: atom is STAR):
        yield from [STAR] if is_star else run


def _express(step: str | CharSet) -> str:
    if isinstance(step, str):
        return re.escape(step)
    ranges = "".join(f"{re.escape(low)}-{re.escape(high)}" for low, high in step.ranges)
    return f"[{'^' * step.negated}{ranges}]" if ranges else "."


def _spell(atom: Atom) -> str:
    if atom is STAR:
        return "*"
    if isinstance(atom, str):
        return "\\" + atom if atom in "*?[]{}\\" else atom
    if isinstance(atom, Parameter):
        return f"{{{atom.name}}}"
    ranges = "".join(low if low == high else f"{low}-{high}" for low, high in atom.ranges)
    return f"[{'!' * atom.negated}{ranges}]" if ranges else "?"

"""Levels, rules, and what a pattern means in the list that it is written in.

A pattern either widens an agent's rights (a grant, an exception to a limit) or narrows them (a
limit, an exception to a grant). Wherever it could be read two ways, the agent gets less:

| Ending | Widening                   | Narrowing                 |
|--------|----------------------------|---------------------------|
| `a/`   | the folder `a`             | a folder, file or symlink |
| `a/**` | the folder `a`             | all that is in `a`        |
| `a*`   | files only, if in a grant  | files and folders         |
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from repofs.policy.globs import STAR, Glob, Segment
from repofs.policy.patterns import ANY_NAME, GLOBSTAR, Bindings, Pattern, fill, spell_path

ROLE_LISTS = ("write", "append", "read", "protect", "hidden")
WRITE_GRANTS = frozenset({"write", "scratch", "documents"})
GRANTS = WRITE_GRANTS | {"append", "read"}
# `guarded` is built in: writable only by a grant that names it. `assert` holds asserted paths.
LIMITS = frozenset({"protect", "hidden", "guarded", "assert"})


class Level(IntEnum):
    HIDDEN = 0
    READ = 1
    APPEND = 2
    WRITE = 3

    def __str__(self) -> str:
        return self.name.lower()


@dataclass(frozen=True, eq=False)
class Rule:
    """One entry of one list. Built-in rules have no source."""

    kind: str
    text: str
    patterns: tuple[Pattern, ...]
    source: str = ""
    line: int = 0
    is_exception: bool = False

    @property
    def widens(self) -> bool:
        return (self.kind in LIMITS) == self.is_exception

    @property
    def parameters(self) -> list[str]:
        return [name for pattern in self.patterns for name in pattern.parameters]

    def __str__(self) -> str:
        where = f"{self.source}:{self.line}" if self.source else "built-in"
        return f"{where} {self.kind}: {self.text}"


RuleList = tuple[Rule, ...]  # of one kind; its exceptions apply to it alone


class Decision(NamedTuple):
    level: Level
    rule: Rule | None  # None: no grant matches
    beaten: tuple[Rule, ...]


class Clause(NamedTuple):
    """One alternative of a rule, anchored at the root. A matched folder covers all below it."""

    rule: Rule
    group: int  # the number of the rule's list
    segments: tuple[Segment, ...]  # never ends in GLOBSTAR; empty for the root
    files: bool
    folders: bool

    def __str__(self) -> str:
        return spell_path(self.segments) + "/" * (not self.files) if self.segments else "**"


def clauses(lists: Iterable[RuleList], bindings: Bindings) -> Iterator[Clause]:
    for group, rules in enumerate(lists):
        for rule in rules:
            for pattern in rule.patterns:
                segments, files, folders = _meaning(rule, pattern)
                for filled in fill(segments, bindings):
                    yield Clause(rule, group, filled, files, folders)


def _meaning(rule: Rule, pattern: Pattern) -> tuple[tuple[Segment, ...], bool, bool]:
    segments, last = pattern.segments, pattern.segments[-1]
    if pattern.files_only:
        return segments, True, False
    if last is GLOBSTAR:
        if rule.widens:
            return segments[:-1], False, True
        return (*segments[:-1], ANY_NAME), True, True
    if rule.kind in LIMITS and not pattern.anchored:
        segments = (GLOBSTAR, *segments)
    if not rule.widens:
        # `*/` would take in every file as well, which nobody means by it.
        return segments, not (pattern.slash and last is ANY_NAME), True
    if pattern.slash:
        return segments, False, True
    ends_in_star = isinstance(last, Glob) and last.atoms[-1] is STAR
    return segments, True, rule.is_exception or not ends_in_star

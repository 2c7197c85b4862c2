"""Decides levels one name at a time. Views, `explain` and the proofs all run this code."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from repofs.policy.globs import Glob, Segment
from repofs.policy.patterns import ANY_NAME, GLOBSTAR
from repofs.policy.rules import GRANTS, WRITE_GRANTS, Clause, Level, Rule

Position = tuple[int, int]  # a clause's number, and how many of its segments have matched
Matched = frozenset[int]  # clauses, by number
NOTHING: frozenset[Glob] = frozenset()

_LIMITS = ("append", "guarded", "hidden", "protect")
_NAMED = "named"  # stands among a verdict's kinds when a grant names a guarded path


class Verdict(NamedTuple):
    """What a set of matching clauses comes to."""

    level: Level
    kinds: frozenset[str]  # of the lists that hold
    excepted: frozenset[int]  # the lists that an exception has switched off


def level_of(kinds: frozenset[str]) -> Level:
    if "hidden" in kinds or kinds.isdisjoint(GRANTS):
        return Level.HIDDEN
    if _is_protected(kinds):
        return Level.READ
    if "append" in kinds:
        return Level.APPEND
    return Level.READ if kinds.isdisjoint(WRITE_GRANTS) else Level.WRITE


def _is_protected(kinds: frozenset[str]) -> bool:
    return "protect" in kinds or ("guarded" in kinds and _NAMED not in kinds)


class Matcher:
    """A lazily built automaton over names, whose states are `Place`s.

    Places forget what can no longer change a level, which keeps them few. With `remember` they
    keep every matching rule instead, to explain a level.
    """

    def __init__(self, clauses: Iterable[Clause], remember: bool = False) -> None:
        self.clauses = list(clauses)
        self.write_grants = [c for c in self.clauses if c.rule.kind == "write" and c.rule.widens]
        self._remember = remember
        guards = [c.segments for c in self.clauses if c.rule.kind == "guarded" and c.folders]
        self.naming = [_names_a_guard(clause, guards) for clause in self.clauses]
        first: dict[object, int] = {}
        self._stand_in = [
            number if remember else first.setdefault((c.group, c.rule.is_exception, names), number)
            for number, (c, names) in enumerate(zip(self.clauses, self.naming, strict=True))
        ]
        self._places: dict[object, Place] = {}
        self._verdicts: dict[Matched, Verdict] = {}
        everything = frozenset(
            self._stand_in[number] for number, c in enumerate(self.clauses) if not c.segments
        )
        start = [(number, 0) for number, c in enumerate(self.clauses) if c.segments]
        self.root = Place(self, self._live(start, everything), frozenset(), everything)
        self.root.folder = max(self.root.folder, Level.READ)

    def verdict(self, matched: Matched) -> Verdict:
        if matched not in self._verdicts:
            hits = [(self.clauses[number], self.naming[number]) for number in matched]
            excepted = frozenset(c.group for c, _ in hits if c.rule.is_exception)
            holding = [(c.rule.kind, names) for c, names in hits if c.group not in excepted]
            kinds = frozenset(kind for kind, _ in holding)
            kinds |= {_NAMED for _, names in holding if names}
            self._verdicts[matched] = Verdict(level_of(kinds), kinds, excepted)
        return self._verdicts[matched]

    def advance(self, parent: "Place", matching: frozenset[Segment]) -> "Place":
        """The place after a name that matches exactly the segments in `matching`."""
        if "hidden" in parent.folder_kinds:
            # No exception reaches into a hidden folder: there is no way in.
            hiding = {n for n in parent.as_folder if self.clauses[n].rule.kind == "hidden"}
            if not self._remember:
                return self._place(frozenset(), frozenset(hiding), frozenset(hiding))
        as_file, as_folder = set(parent.as_folder), set(parent.as_folder)
        positions = []
        for number, done in parent.live:
            clause = self.clauses[number]
            part = clause.segments[done]
            if part is GLOBSTAR:
                positions.append((number, done))
            elif part is not ANY_NAME and part not in matching:
                continue
            elif done + 1 < len(clause.segments):
                positions.append((number, done + 1))
            else:
                if clause.files:
                    as_file.add(self._stand_in[number])
                if clause.folders:
                    as_folder.add(self._stand_in[number])
        covered = frozenset(as_folder)
        return self._place(self._live(positions, covered), frozenset(as_file), covered)

    def _live(self, positions: list[Position], covered: Matched) -> frozenset[Position]:
        if not self._remember:
            excepted = self.verdict(covered).excepted
            positions = [
                (number, done)
                for number, done in positions
                if self._stand_in[number] not in covered
                and self.clauses[number].group not in excepted
            ]
        skips = [
            (n, done + 1) for n, done in positions if self.clauses[n].segments[done] is GLOBSTAR
        ]
        return frozenset(positions + skips)

    def _place(self, live: frozenset[Position], as_file: Matched, as_folder: Matched) -> "Place":
        key = (live, as_file, as_folder)
        return self._places.get(key) or self._places.setdefault(key, Place(self, *key))

    def rules(self, matched: Iterable[int]) -> list[Rule]:
        return list(dict.fromkeys(self.clauses[number].rule for number in sorted(matched)))


def _names_a_guard(clause: Clause, guards: Sequence[tuple[Segment, ...]]) -> bool:
    """Only what the policy spells out counts: a parameter's value names nothing."""
    rule = clause.rule
    if rule.is_exception or rule.kind not in GRANTS or rule.kind == "read":
        return False
    return any(
        clause.segments[: len(guard)] == guard
        and any(pattern.segments[: len(guard)] == guard for pattern in rule.patterns)
        for guard in guards
    )


class Place:
    """Where the matcher stands after some names. Equal places are one object."""

    def __init__(
        self, matcher: Matcher, live: frozenset[Position], as_file: Matched, as_folder: Matched
    ) -> None:
        self.matcher = matcher
        self.live = live
        self.as_file = as_file
        self.as_folder = as_folder
        self.file, self.file_kinds, _ = matcher.verdict(as_file)
        self.folder, self.folder_kinds, excepted = matcher.verdict(as_folder)
        self.scratch = "scratch" in self.file_kinds
        self.common = self.scratch or "shared" in self.file_kinds
        self.document = "documents" in self.file_kinds

        self._ahead = [(matcher.clauses[n], matcher.clauses[n].segments[done]) for n, done in live]
        below = {
            clause.rule.kind
            for clause, _ in self._ahead
            if not clause.rule.is_exception and clause.group not in excepted
        }
        is_open = "hidden" not in self.folder_kinds
        if is_open and not below.isdisjoint(GRANTS):
            self.folder = max(self.folder, Level.READ)
        self.may_make_folder = self.folder >= Level.APPEND or (
            is_open and "protect" not in self.folder_kinds and self._leads_to_writing(excepted)
        )
        # A limit names something below this very path, which a symlink here would get around.
        self.shelters = any(
            clause.rule.kind in _LIMITS
            and not clause.rule.is_exception
            and GLOBSTAR not in clause.segments[: done or 1]
            for clause, done in ((matcher.clauses[number], done) for number, done in live)
        )

        parts = {part for _, part in self._ahead} - {GLOBSTAR, ANY_NAME}
        self.literals = frozenset(part for part in parts if isinstance(part, str))
        self.globs = frozenset(part for part in parts if isinstance(part, Glob))
        self._by_literal: dict[str, Place] = {}
        self._by_matching: dict[frozenset[Segment], Place] = {}
        self._plain: Place | None = None
        self._leads: dict[frozenset[str], frozenset[Segment]] = {}

    def _leads_to_writing(self, excepted: frozenset[int]) -> bool:
        guarded = _is_protected(self.folder_kinds)
        return any(
            clause.rule.kind in WRITE_GRANTS
            and not clause.rule.is_exception
            and clause.group not in excepted
            and (not guarded or self.matcher.naming[number])
            for number, clause in ((n, self.matcher.clauses[n]) for n, _ in self.live)
        )

    def child(self, name: str) -> "Place":
        if name in self.literals:
            if name not in self._by_literal:
                self._by_literal[name] = self.assuming(name, NOTHING)
            return self._by_literal[name]
        if self.globs and self._any_glob.fullmatch(name):
            return self.assuming(name, NOTHING)
        if self._plain is None:
            self._plain = self.assuming(name, NOTHING)
        return self._plain

    def walk(self, path: str) -> "Place":
        place = self
        for name in path.split("/") if path else ():
            place = place.child(name)
        return place

    def assuming(self, name: str, symbols: frozenset[Glob]) -> "Place":
        """The child `name`, if of the globs that hold parameters just `symbols` match it."""
        parts: list[Segment] = [name] if name in self.literals else []
        parts += [g for g in self.globs if (g in symbols if g.parameters else g.matches(name))]
        matching = frozenset(parts)
        if matching not in self._by_matching:
            self._by_matching[matching] = self.matcher.advance(self, matching)
        return self._by_matching[matching]

    @cached_property
    def symbols(self) -> list[Glob]:
        return sorted((glob for glob in self.globs if glob.parameters), key=lambda g: g.text)

    def leads(self, kinds: frozenset[str]) -> frozenset[Segment]:
        """Segments, one of which the next name must match for a list of `kinds` to act below."""
        if kinds not in self._leads:
            parts = {
                ANY_NAME if part is GLOBSTAR else part
                for clause, part in self._ahead
                if clause.rule.kind in kinds and not clause.rule.is_exception
            }
            if ANY_NAME in parts or not self.folder_kinds.isdisjoint(kinds):
                parts = {ANY_NAME}
            self._leads[kinds] = frozenset(() if self._rules_out(kinds) else parts)
        return self._leads[kinds]

    def _rules_out(self, kinds: frozenset[str]) -> bool:
        return "hidden" in self.folder_kinds or (
            "protect" in self.folder_kinds
            and kinds <= GRANTS - {"read"}
            and not any(c.rule.kind == "protect" and c.rule.is_exception for c, _ in self._ahead)
        )

    @cached_property
    def _any_glob(self) -> re.Pattern[str]:
        return re.compile("|".join(sorted(glob.expression for glob in self.globs)), re.DOTALL)

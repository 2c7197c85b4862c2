"""Cuts one pattern of a grant down to what was needed below it. The result never matches more."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from repofs.audit.usage import Need
from repofs.policy import Agent, Level, Place, Rule, escape
from repofs.policy.matcher import Matcher
from repofs.policy.patterns import GLOBSTAR, Pattern, spell_path
from repofs.policy.rules import RuleList, clauses

# More patterns than this below one folder read worse than the folder itself.
_PER_FOLDER = 3
_AT_THE_ROOT = 12

Tail = tuple[tuple[str, ...], str]  # spelled names below a pattern's match, and a need's extent
WHOLE: Tail = ((), "folder")


class Grant(NamedTuple):
    """One alternative of a rule, as it applies to one agent."""

    rules: RuleList
    rule: Rule
    pattern: Pattern
    agent: Agent
    root: Place

    def tail(self, need: Need, is_folder: bool, with_parameters: bool) -> Tail | None:
        """How much of this grant meets the need, if it matches the needed path."""
        end = self.root.walk(need.witness)
        if not (end.folder_kinds if is_folder else end.file_kinds):
            return None
        names = need.path.split("/") if need.path else []
        place = self.root
        for depth in range(len(names) + 1):
            if place.folder_kinds:
                spell = partial(_spell, self.agent) if with_parameters else escape
                return tuple(map(spell, names[depth:])), need.extent
            place = place.walk("/".join(names[depth : depth + 1]))
        return WHOLE

    def leads_below(self, folder: str) -> bool:
        return self.root.walk(folder).folder > Level.HIDDEN


def grants_of(agent: Agent, kinds: Iterable[str]) -> list[Grant]:
    """In the order of `kinds`, and the role's own before those it inherits."""
    role = agent.role
    grants = []
    for rules in (rules for kind in kinds for rules in role.lists if rules[0].kind == kind):
        exceptions = [rule for rule in rules if rule.is_exception]
        for rule in (rule for rule in rules if not rule.is_exception):
            for pattern in rule.patterns:
                alone = (replace(rule, patterns=(pattern,)), *exceptions)
                root = Matcher(clauses([alone], agent.bindings)).root
                grants.append(Grant(rules, rule, pattern, agent, root))
    return grants


def _spell(agent: Agent, name: str) -> str:
    """`Strategy-1` is `Strategy-{slot}` to an agent launched with slot=1."""
    for key, values in agent.values.items():
        if len(values) == 1 and values[0] in name and key not in agent.role.defaults:
            parts = re.split(rf"(?<![^\W_]){re.escape(values[0])}(?![^\W_])", name, maxsplit=1)
            if len(parts) == 2:
                return f"{escape(parts[0])}{{{key}}}{escape(parts[1])}"
    return escape(name)


def narrowed(pattern: Pattern, tails: set[Tail]) -> list[str]:
    """The few patterns that cover `tails` below what `pattern` matches."""
    to_any_depth = pattern.segments[-1] is GLOBSTAR
    stem = spell_path(pattern.segments[:-1] if to_any_depth else pattern.segments)
    below = _collapse(tails, _PER_FOLDER if stem else _AT_THE_ROOT)
    if below is None:
        return [spell_path(pattern.segments) + "/" * pattern.slash]
    return [f"{stem}/{text}" if stem else text for text in below]


def _collapse(tails: set[Tail], most: int) -> list[str] | None:
    """Patterns relative to one folder, or None for the whole of it."""
    if WHOLE in tails or ((), "file") in tails:
        return None
    files = sorted(names[0] for names, extent in tails if len(names) == 1 and extent == "file")
    deeper: defaultdict[str, set[Tail]] = defaultdict(set)
    for names, extent in tails:
        if len(names) > (extent == "file"):
            deeper[names[0]].add((names[1:], extent))
    texts = ["*"] if ((), "files") in tails or len(files) > _PER_FOLDER else files
    for name in sorted(deeper):
        below = _collapse(deeper[name], _PER_FOLDER)
        texts += [f"{name}/{text}" for text in below or [""]]
    return texts if len(texts) <= most else None

"""A parsed policy, and the roles in it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING, Literal, NamedTuple

from repofs.errors import UsageError
from repofs.policy.globs import STAR, Atom, TooCostly
from repofs.policy.matcher import Matcher, Place
from repofs.policy.patterns import Bindings, literal_path
from repofs.policy.rules import Level, Rule, RuleList, clauses

if TYPE_CHECKING:
    from repofs.policy.agent import Agent, Values

MAX_PATTERN_DEFAULTS = 6


class DocumentRule(NamedTuple):
    path: str
    max_tokens: int
    encoding: str


class SandboxRule(NamedTuple):
    expose: tuple[str, ...] = ()
    network: bool = True
    env: tuple[str, ...] | None = None


class Default(NamedTuple):
    texts: tuple[str, ...]
    atoms: tuple[tuple[Atom, ...], ...]

    @property
    def is_pattern(self) -> bool:
        return not all(isinstance(atom, str) for value in self.atoms for atom in value)


class Assertion(NamedTuple):
    roles: tuple[str, ...]
    never: Level
    paths: RuleList
    line: int


class Sketch(NamedTuple):
    """Stands for every agent of a role that is launched without the parameters in `omitted`."""

    role: "Role"
    omitted: frozenset[str]
    root: Place


@dataclass(frozen=True, eq=False)
class Role:
    name: str
    line: int
    lists: tuple[RuleList, ...]  # its own, those it extends, `everyone`'s and the policy's
    defaults: Mapping[str, Default]
    sandbox: SandboxRule
    fast: bool
    git: bool
    git_depth: int
    _sketches: dict[frozenset[str], Sketch] = field(default_factory=dict, repr=False)

    @property
    def rules(self) -> list[Rule]:
        return [rule for rules in self.lists for rule in rules]

    @cached_property
    def parameters(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for rule in self.rules for name in rule.parameters))

    @cached_property
    def write_parameters(self) -> frozenset[str]:
        """The parameters that say where an agent writes, and so tell its agents apart."""
        grants = [rule for rule in self.rules if rule.kind == "write" and not rule.is_exception]
        return frozenset(name for rule in grants for name in rule.parameters)

    def bindings(self, omitted: Collection[str]) -> Bindings:
        return {name: self.defaults[name].atoms for name in omitted if name in self.defaults}

    def sketch(self, omitted: frozenset[str], lists: Sequence[RuleList] | None = None) -> Sketch:
        """With `lists`, as though the role had only those."""
        if lists is not None:
            return Sketch(self, omitted, Matcher(clauses(lists, self.bindings(omitted))).root)
        if omitted not in self._sketches:
            self._sketches[omitted] = self.sketch(omitted, self.lists)
        return self._sketches[omitted]

    @cached_property
    def omissions(self) -> list[frozenset[str]]:
        """A symbol stands for any literal values, so only pattern defaults need own cases."""
        defaults = [name for name in self.parameters if name in self.defaults]
        return choices([name for name in defaults if self.defaults[name].is_pattern])

    @cached_property
    def writer_sketches(self) -> list[Sketch]:
        """All agents of this role, exact in what they may change and silent on what they read."""
        lists = [rules for rules in self.lists if rules[0].kind != "read"]
        used = {name for rules in lists for rule in rules for name in rule.parameters}
        return [self.sketch(omitted, lists) for omitted in self.omissions if omitted <= used]

    @cached_property
    def widest(self) -> Place:
        """Sees whatever any agent of this role could see."""
        lists = [
            tuple(rule for rule in rules if rule.widens or not rule.parameters)
            for rules in self.lists
        ]
        return Matcher(clauses(lists, dict.fromkeys(self.parameters, ((STAR,),)))).root


def choices(names: Sequence[str]) -> list[frozenset[str]]:
    if len(names) > MAX_PATTERN_DEFAULTS:
        raise TooCostly(f"over {MAX_PATTERN_DEFAULTS} of a role's defaults are patterns; use fewer")
    return [frozenset(some) for size in range(len(names) + 1) for some in combinations(names, size)]


def unknown(what: str, name: str, known: Collection[str]) -> str:
    """The message for a name that is not among `known`."""
    if close := get_close_matches(name.lower(), known, n=1):
        return f"unknown {what} `{name}`, did you mean `{close[0]}`?"
    return f"unknown {what} `{name}`; " + (
        f"use one of: {', '.join(known)}" if known else "remove it"
    )


@dataclass(frozen=True, eq=False)
class Policy:
    source: str
    digest: str
    roles: Mapping[str, Role]
    documents: Mapping[str, DocumentRule]
    common: tuple[RuleList, ...] = field(repr=False)  # `scratch` and `shared`
    turns: tuple[frozenset[str], ...]
    assertions: tuple[Assertion, ...]
    commit: Literal["all", "agents"]
    max_new_file_bytes: int

    def role(self, name: str) -> Role:
        if name not in self.roles:
            raise UsageError(f"{self.source}: {unknown('role', name, self.roles)}")
        return self.roles[name]

    def agent(self, role: str, values: "Values | None" = None, name: str | None = None) -> "Agent":
        from repofs.policy.agent import Agent

        return Agent(self, self.role(role), values or {}, name)

    @cached_property
    def _common(self) -> Place:
        return Matcher(clauses(self.common, {})).root

    @cached_property
    def scratch_folders(self) -> tuple[str, ...]:
        """The scratch folders that are named literally. `notes.txt` is taken for a file."""
        paths = [
            path
            for clause in self._common.matcher.clauses
            if clause.rule.kind == "scratch" and (path := literal_path(clause.segments))
            if not clause.files or "." not in path.rpartition("/")[2][1:]
        ]
        return tuple(
            p for p in dict.fromkeys(paths) if "scratch" in self._common.walk(p).folder_kinds
        )

    def is_scratch(self, path: str, is_folder: bool = False) -> bool:
        place = self._common.walk(path)
        if is_folder or path in self.scratch_folders:
            return "scratch" in place.folder_kinds
        return place.scratch

    def is_shared(self, path: str) -> bool:
        return "shared" in self._common.walk(path).file_kinds

    def hidden_from_all(self, path: str, is_folder: bool = False) -> bool:
        """Whether no agent could see `path`, whatever its role and values."""
        places = (role.widest.walk(path) for role in self.roles.values())
        return not any(place.folder if is_folder else place.file for place in places)

    def writable_by_any(self, path: str) -> bool:
        """Whether some agent could write or append to the file `path`. May err towards True."""
        return any(role.widest.walk(path).file >= Level.APPEND for role in self.roles.values())

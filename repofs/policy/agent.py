"""A role with its parameters filled in."""

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import islice

from repofs.errors import UsageError
from repofs.policy.describe import describe
from repofs.policy.explain import explain
from repofs.policy.matcher import Matcher, Place
from repofs.policy.model import Policy, Role, unknown
from repofs.policy.patterns import literal_path
from repofs.policy.rules import GRANTS, Decision, Level, clauses

MAX_CLAUSES = 20_000
MAX_NAME_LENGTH = 64
NAME_RULE = (
    f"use up to {MAX_NAME_LENGTH} letters, digits, `_`, `-` and inner dots, "
    "starting with a letter or digit"
)

Value = str | int | Sequence[str | int]
Values = Mapping[str, Value]


def is_name(name: str) -> bool:
    """Whether `name` is safe as a file name and as part of a git ref."""
    shaped = re.fullmatch(r"[A-Za-z0-9](\.?[A-Za-z0-9_-])*", name)
    return bool(shaped) and len(name) <= MAX_NAME_LENGTH and not name.endswith(".lock")


class Agent:
    def __init__(self, policy: Policy, role: Role, values: Values, name: str | None) -> None:
        self.policy = policy
        self.role = role
        # Only the values given: passing them to `Policy.agent` again gives the same agent.
        self.values = _checked(policy, role, values)
        self.name = _default_name(role, self.values) if name is None else name
        if not is_name(self.name):
            raise UsageError(f"`{self.name}` cannot name an agent; {NAME_RULE}")
        given = {key: [tuple(value) for value in own] for key, own in self.values.items()}
        self.bindings = {**role.bindings(role.parameters), **given}
        self.clauses = list(islice(clauses(role.lists, self.bindings), MAX_CLAUSES + 1))
        if len(self.clauses) > MAX_CLAUSES:
            raise UsageError(
                f"{self.name} would have over {MAX_CLAUSES} patterns; give fewer values"
            )
        self.root = Matcher(self.clauses).root

    def __repr__(self) -> str:
        return f"<Agent {self.name}>"

    @property
    def command(self) -> str:
        """The role and its values as they are typed."""
        pairs = (f"{key}={','.join(values)}" for key, values in self.values.items())
        return " ".join([self.role.name, *pairs])

    def place(self, path: str) -> Place:
        return self.root.walk(path)

    def level(self, path: str, is_folder: bool = False) -> Level:
        place = self.root.walk(path)
        return place.folder if is_folder or not path else place.file

    def explain(self, path: str, is_folder: bool = False) -> Decision:
        level = self.level(path, is_folder)
        return explain(self._remembering, path, is_folder or not path, level)

    @cached_property
    def _remembering(self) -> Matcher:
        return Matcher(self.clauses, remember=True)

    @cached_property
    def write_folders(self) -> tuple[str, ...]:
        """The folders that a `write` grant names literally, for launch to create."""
        grants = self.root.matcher.write_grants
        paths = dict.fromkeys(literal_path(grant.segments) for grant in grants if not grant.files)
        return tuple(path for path in paths if path and self.place(path).may_make_folder)

    def describe(self) -> str:
        """This agent's rights in plain words, naming nothing that is hidden from it."""
        return describe(self.name, self.command, self.root, self.policy.documents)

    @cached_property
    def sight(self) -> str:
        """A key that agents share only if they see the same paths."""
        lists: dict[tuple[bool, int], set[str]] = {}
        for clause in self.clauses:
            if clause.rule.kind in GRANTS or clause.rule.kind == "hidden":
                text = f"{'+!'[clause.rule.is_exception]}{clause.folders:d}{clause}"
                lists.setdefault((clause.rule.kind in GRANTS, clause.group), set()).add(text)
        # Lists without exceptions add up, however their entries are spread over them.
        units = {
            (grants, unit)
            for (grants, _), texts in lists.items()
            for unit in ([tuple(sorted(texts))] if min(texts)[0] == "!" else zip(texts))
        }
        if (everything := (True, ("+1**",))) in units:
            units = {everything, *(unit for unit in units if not unit[0])}
        return _digest(sorted(units), 16)


def _checked(policy: Policy, role: Role, values: Values) -> dict[str, tuple[str, ...]]:
    where = f"{policy.source}:{role.line}: role `{role.name}`"
    for key in values:
        if key not in role.parameters:
            raise UsageError(f"{where}: {unknown('parameter', key, role.parameters)}")
    given = {key: _literal_names(key, values[key]) for key in role.parameters if key in values}
    if missing := [k for k in role.parameters if not given.get(k) and k not in role.defaults]:
        raise UsageError(
            f"{where} is missing the parameter `{missing[0]}`; "
            f"launch it as `{role.name} {' '.join(f'{key}=VALUE' for key in missing)}`"
        )
    return given


def _literal_names(key: str, value: Value) -> tuple[str, ...]:
    if isinstance(value, str):
        value = value.split(",") if value else []
    items = value if isinstance(value, Sequence) else [value]
    for item in items:
        if not isinstance(item, str | int) or not _is_literal_name(str(item)):
            raise UsageError(
                f"`{item}` cannot be a value of `{key}`: values are literal names, never patterns "
                f"or paths; list several as {key}=1,2"
            )
    return tuple(dict.fromkeys(map(str, items)))


def _is_literal_name(text: str) -> bool:
    try:
        size = len(os.fsencode(text))
    except UnicodeEncodeError:
        return False
    return 0 < size <= 255 and text not in (".", "..") and not re.search(r"[/*?\0]", text)


def _default_name(role: Role, values: Mapping[str, tuple[str, ...]]) -> str:
    """`solver slot=1 peers=2,3` is `solver-1`: optional values that only widen reading stay out."""
    keys = [key for key in values if key in role.write_parameters or key not in role.defaults]
    name = "-".join([role.name, *(value for key in keys or values for value in values[key])])
    if is_name(name):
        return name
    return re.sub(r"[^A-Za-z0-9-]+", "_", name)[: MAX_NAME_LENGTH - 7] + "-" + _digest(name, 6)


def _digest(value: object, length: int) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:length]

"""`compare`: who gains or loses what between two policies."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, get_args

from repofs.audit.findings import Launch
from repofs.audit.listing import Citation
from repofs.audit.witness import Cast, Witness, confirm, example_agent
from repofs.policy import Agent, Level, Place, Policy, Role, Rule, TooCostly
from repofs.policy.model import choices
from repofs.policy.patterns import Bindings
from repofs.policy.rules import GRANTS, LIMITS
from repofs.policy.search import Track, find_path, focus, search

Direction = Literal["gain", "unproven", "loss", "other"]

# What each kind of access lets an agent do. Whatever adds to the set is a gain.
_RIGHTS = {
    "hidden": set(),
    "read": {"read"},
    "append": {"read", "append", "be committed"},
    "append (never committed)": {"read", "append"},
    "edit (document)": {"read", "append", "edit", "join others"},
    "write": {"read", "append", "edit", "write", "be committed"},
    "write (scratch)": {"read", "append", "edit", "write", "join others"},
    "write (shared)": {"read", "append", "edit", "write", "join others", "be committed"},
}


# `append` lowers `write`; a document limits how, and scratch whether, a change is kept.
_CAN_TAKE_AWAY = LIMITS | {"append", "documents", "scratch"}


class _Edit(NamedTuple):
    """A rule that one version of a role has, and the other has not."""

    role: Role
    rule: Rule


@dataclass(frozen=True)
class Change:
    direction: Direction
    role: str | None  # None: it concerns the whole policy
    message: str
    # For a change of access: the witness.
    path: str | None = None
    is_folder: bool = False
    before: str | None = None
    after: str | None = None
    old_agent: Launch | None = None
    new_agent: Launch | None = None
    rule: Citation | None = None


@dataclass(frozen=True)
class Comparison:
    ok: bool  # proved: nobody gains anything
    changes: tuple[Change, ...]


def compare(old: Policy, new: Policy) -> Comparison:
    changes = list(_policy_changes(old, new))
    for name in {**old.roles, **new.roles}:
        if name not in new.roles:
            changes.append(Change("loss", name, f"the role `{name}` is removed"))
        elif name not in old.roles:
            changes += _new_role(new, new.roles[name])
        else:
            changes += _setting_changes(old.roles[name], new.roles[name])
            changes += _access_changes(old, new, name)
    changes.sort(key=lambda change: get_args(Direction).index(change.direction))
    ok = not any(change.direction in ("gain", "unproven") for change in changes)
    return Comparison(ok, tuple(changes))


def access(place: Place, is_folder: bool = False) -> str:
    if is_folder:
        return str(place.folder)
    if place.file is Level.APPEND and (place.scratch or place.document):
        return "append (never committed)"
    if place.file is not Level.WRITE:
        return str(place.file)
    if place.document:
        return "edit (document)"
    return "write (scratch)" if place.scratch else "write (shared)" if place.common else "write"


def _direction(before: str, after: str) -> Direction | None:
    return None if before == after else "gain" if _RIGHTS[after] - _RIGHTS[before] else "loss"


def _access_changes(old: Policy, new: Policy, name: str) -> Iterator[Change]:
    """Access differs only where a rule that came or went applies, so each such rule is searched."""
    was, now = old.roles[name], new.roles[name]
    came, went = _beyond(now, was), _beyond(was, now)
    searches: dict[Direction, tuple[list[_Edit], list[_Edit]]] = {
        "gain": (came, went),
        "loss": (went, came),
    }
    for direction, (giving, taking) in searches.items():
        edits = [edit for edit in giving if edit.rule.kind not in LIMITS]
        edits += [edit for edit in taking if edit.rule.kind in _CAN_TAKE_AWAY]
        found: dict[object, Change] = {}
        for is_folder in (False, True):
            for edit in [] if found else edits:
                try:
                    if witness := _witness(old, new, direction, edit, is_folder):
                        change = _change(witness, direction, is_folder)
                        found.setdefault((change.before, change.after, change.rule), change)
                except TooCostly as error:
                    # A loss that may have been missed does not stop the gate; a gain does.
                    message = f"cannot rule out a {direction} for `{name}` by {edit.rule}: {error}"
                    label: Direction = "unproven" if direction == "gain" else "other"
                    found[edit] = Change(label, name, message)
        yield from found.values()


def _beyond(role: Role, other: Role) -> list[_Edit]:
    """The entries of `role` that might apply where no equal entry of `other` does."""

    def entries(owner: Role) -> Iterator[tuple[Rule, object, set[object]]]:
        def key(rule: Rule) -> object:
            return rule.kind, rule.text, tuple(map(owner.defaults.get, rule.parameters))

        for rules in owner.lists:
            exceptions = {key(rule) for rule in rules if rule.is_exception}
            yield from ((rule, key(rule), exceptions) for rule in rules if not rule.is_exception)

    theirs: dict[object, list[set[object]]] = {}
    for _, key, exceptions in entries(other):
        theirs.setdefault(key, []).append(exceptions)
    return [
        _Edit(role, rule)
        for rule, key, exceptions in entries(role)
        if not any(fewer <= exceptions for fewer in theirs.get(key, ()))
    ]


def _witness(
    old: Policy, new: Policy, direction: Direction, edit: _Edit, is_folder: bool
) -> Witness | None:
    was, now = old.roles[edit.role.name], new.roles[edit.role.name]

    def changed(before: Place, after: Place, edited: Place) -> bool:
        applies = edited.folder if is_folder else edited.file
        accesses = access(before, is_folder), access(after, is_folder)
        return bool(applies) and _direction(*accesses) == direction

    def tracks(before: Place, after: Place, bindings: Bindings) -> list[Track]:
        if direction == "gain":
            return [Track(before), Track(after, GRANTS), focus(edit.rule, bindings)]
        return [Track(before, GRANTS), Track(after), focus(edit.rule, bindings)]

    def test(before: Agent, after: Agent) -> str | None:
        owner = after if edit.role is now else before
        return find_path(tracks(before.root, after.root, owner.bindings), changed)

    for omitted in choices(_varying(was, now)):
        before, after = was.sketch(omitted), now.sketch(omitted)
        leads = search(tracks(before.root, after.root, edit.role.bindings(omitted)), changed)
        if witness := confirm(leads, [Cast(old, before), Cast(new, after)], test):
            return witness
    return None


def _varying(was: Role, now: Role) -> list[str]:
    """The parameters for which leaving them out is not just another way to give values."""
    names = []
    for name in dict.fromkeys((*was.parameters, *now.parameters)):
        before, after = (r.defaults.get(name) if name in r.parameters else None for r in (was, now))
        if name in now.parameters and after is None:
            continue  # no launch can leave it out
        is_pattern = any(default and default.is_pattern for default in (before, after))
        if is_pattern or (before and after and before.atoms != after.atoms):
            names.append(name)
    return names


def _change(witness: Witness, direction: Direction, is_folder: bool) -> Change:
    (was, now), path = witness
    before, after = (access(agent.place(path), is_folder) for agent in (was, now))
    rule = now.explain(path, is_folder).rule or was.explain(path, is_folder).rule
    message = f"`{now.command}` on {path}{'/' * is_folder}: {before} -> {after}"
    return Change(
        direction,
        now.role.name,
        f"{message} ({rule})" if rule else message,
        path,
        is_folder,
        before,
        after,
        Launch.of(was),
        Launch.of(now),
        Citation.of(rule) if rule else None,
    )


def _new_role(policy: Policy, role: Role) -> Iterator[Change]:
    """Even with no grants, a role can be launched, and reaches the network."""
    agent = example_agent(policy, role)
    message = f"the role `{role.name}` is new"
    for level in (Level.WRITE, Level.APPEND, Level.READ):
        try:
            path = find_path(
                [Track(agent.root, GRANTS)], lambda p, level=level: access(p) == str(level)
            )
        except TooCostly:
            continue
        if path:
            message += f": `{agent.command}` has `{level}` on {path}"
            yield Change(
                "gain",
                role.name,
                message,
                path,
                False,
                "hidden",
                str(level),
                None,
                Launch.of(agent),
            )
            return
    yield Change("gain", role.name, message)


def _setting_changes(was: Role, now: Role) -> Iterator[Change]:
    before, after = _abilities(was), _abilities(now)
    if was.sandbox.env is None:
        before |= {ability for ability in after if ability.startswith("the variable")}
    if now.sandbox.env is None:
        after |= {ability for ability in before if ability.startswith("the variable")}
    for ability in sorted(after - before):
        yield Change("gain", now.name, f"`{now.name}` gains {ability}")
    for ability in sorted(before - after):
        yield Change("loss", now.name, f"`{now.name}` loses {ability}")
    if was.git and now.git:
        yield from _resized(now.name, f"`git_depth` of `{now.name}`", was.git_depth, now.git_depth)
    if was.fast != now.fast:
        yield Change(
            "other", now.name, f"`fast` is turned {'on' if now.fast else 'off'} for `{now.name}`"
        )


def _abilities(role: Role) -> set[str]:
    expose, network, env = role.sandbox
    abilities = {f"sight of {path}" for path in expose}
    abilities |= {"the whole environment"} if env is None else {f"the variable {n}" for n in env}
    return abilities | {name for name, on in (("the network", network), ("git", role.git)) if on}


def _resized(role: str | None, what: str, before: int, after: int) -> Iterator[Change]:
    if before != after:
        yield Change("gain" if after > before else "loss", role, f"{what}: {before} -> {after}")


def _policy_changes(old: Policy, new: Policy) -> Iterator[Change]:
    for path in sorted(old.documents.keys() & new.documents.keys()):
        was, now = old.documents[path], new.documents[path]
        yield from _resized(None, f"`max_tokens` of {path}", was.max_tokens, now.max_tokens)
        if was.encoding != now.encoding:
            yield Change("other", None, f"`encoding` of {path}: {was.encoding} -> {now.encoding}")
    sizes = (old.max_new_file_bytes >> 20, new.max_new_file_bytes >> 20)
    yield from _resized(None, "`max_new_file_mib`", *sizes)
    if old.commit != new.commit:
        yield Change("other", None, f"`commit`: {old.commit} -> {new.commit}")
    for group in sorted(map(sorted, set(new.turns) - set(old.turns))):
        yield Change("other", None, f"`check` now lets {', '.join(group)} overlap, taking turns")
    kept = {
        (own.never, tuple(rule.text for rule in own.paths), role)
        for own in new.assertions
        for role in own.roles
    }
    for own in old.assertions:
        paths = tuple(rule.text for rule in own.paths)
        if freed := [r for r in own.roles if r in new.roles and (own.never, paths, r) not in kept]:
            message = f"{old.source}:{own.line}: this assertion no longer covers {', '.join(freed)}"
            yield Change("other", None, message)

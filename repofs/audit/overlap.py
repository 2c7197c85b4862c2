"""Proves that no two agents can write one path, across roles and parameter values."""

from collections.abc import Iterator
from itertools import combinations_with_replacement, product

from repofs.audit.findings import Finding, Launch
from repofs.audit.witness import Cast, Witness, confirm
from repofs.policy import Agent, Policy, Role, TooCostly, conflict
from repofs.policy.model import Sketch
from repofs.policy.search import Track, search
from repofs.policy.writers import OWN_GRANTS, both_own, grants_meet

CLAIM = "no two agents can write one path, outside `scratch`, `shared`, documents and `turns`"


def overlaps(policy: Policy) -> Iterator[Finding]:
    writers = [r for r in policy.roles.values() if any(own[0].kind == "write" for own in r.lists)]
    for a, b in combinations_with_replacement(writers, 2):
        if _take_turns(policy, a, b):
            continue
        try:
            witness = _witness(policy, a, b)
        except TooCostly as error:
            who = f"two agents of `{a.name}`" if a is b else f"`{a.name}` and `{b.name}`"
            message = f"cannot prove that {who} never write one path: {error}"
            yield Finding("unproven", "overlap", message, b.line)
        else:
            if witness:
                yield _finding(witness)


def _take_turns(policy: Policy, a: Role, b: Role) -> bool:
    pair = {a.name, b.name}
    return any(pair == group if a is b else pair <= group for group in policy.turns)


def _witness(policy: Policy, a: Role, b: Role) -> Witness | None:
    witnesses = (_between(policy, *pair) for pair in product(a.writer_sketches, b.writer_sketches))
    return next(filter(None, witnesses), None)


def _between(policy: Policy, a: Sketch, b: Sketch) -> Witness | None:
    if not grants_meet(a.root, b.root):
        return None
    differ: frozenset[str] = frozenset()
    if a.role is b.role:
        # With the same values they are one writer, and launch lets in only one of them.
        differ = a.role.write_parameters - (a.omitted & b.omitted)
        if not differ:
            return None

    def test(ours: Agent, theirs: Agent) -> str | None:
        distinct = not differ or any(_differ_in(key, ours, theirs) for key in differ)
        return conflict(ours, theirs) if distinct else None

    tracks = [Track(a.root, OWN_GRANTS, 0), Track(b.root, OWN_GRANTS, 1)]
    return confirm(search(tracks, both_own, differ), [Cast(policy, a), Cast(policy, b, 1)], test)


def _differ_in(key: str, a: Agent, b: Agent) -> bool:
    ours, theirs = (
        set(map(tuple, x.values[key]) if key in x.values else x.role.defaults[key].atoms)
        for x in (a, b)
    )
    return ours.isdisjoint(theirs)


def _finding(witness: Witness) -> Finding:
    a, b = witness.agents
    rules = [rule for agent in (a, b) if (rule := agent.explain(witness.path).rule)]
    group = ", ".join(dict.fromkeys((a.role.name, b.role.name)))
    message = (
        f"`{a.command}` and `{b.command}` can both write {witness.path} "
        f"({'; '.join(dict.fromkeys(map(str, rules)))}). Narrow a grant, add the path to "
        f"`shared`, or declare `turns: [[{group}]]`"
    )
    launches = (Launch.of(a), Launch.of(b))
    return Finding("error", "overlap", message, rules[-1].line, witness.path, launches)

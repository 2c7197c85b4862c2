"""Proves or refutes a policy's `assert` lines."""

from collections.abc import Iterator

from repofs.audit.findings import Finding, Launch
from repofs.audit.witness import Cast, Witness, confirm
from repofs.policy import Agent, Level, Place, Policy, Role, TooCostly
from repofs.policy.matcher import Matcher
from repofs.policy.model import Assertion
from repofs.policy.rules import GRANTS, WRITE_GRANTS, clauses
from repofs.policy.search import Track, find_path, search

_ASSERTED = frozenset({"assert"})
_NEEDED = {Level.READ: GRANTS, Level.APPEND: GRANTS - {"read"}, Level.WRITE: WRITE_GRANTS}
_VERBS = {Level.READ: "read", Level.APPEND: "write or append to", Level.WRITE: "write"}


def claim(policy: Policy, assertion: Assertion) -> str:
    everybody = len(assertion.roles) == len(policy.roles)
    who = "no role" if everybody else f"no {' or '.join(assertion.roles)}"
    paths = ", ".join(rule.text for rule in assertion.paths)
    words = f"line {assertion.line}: {who} can {_VERBS[assertion.never]} {paths}"
    if assertion.never is Level.WRITE and any(
        refute(policy, assertion._replace(never=Level.APPEND))
    ):
        words += " (appending is not ruled out; `never: append` rules out both)"
    return words


def refute(policy: Policy, assertion: Assertion) -> Iterator[Finding]:
    for role in map(policy.role, assertion.roles):
        try:
            witness = _witness(policy, role, assertion)
        except TooCostly as error:
            message = f"cannot prove the assertion for `{role.name}`: {error}"
            yield Finding("unproven", "assert", message, assertion.line)
            continue
        if witness:
            (agent,), path = witness
            decision = agent.explain(path)
            message = (
                f"`never: {assertion.never}` does not hold: `{agent.command}` has "
                f"`{decision.level}` on {path} ({decision.rule})"
            )
            yield Finding("error", "assert", message, assertion.line, path, (Launch.of(agent),))


def _witness(policy: Policy, role: Role, assertion: Assertion) -> Witness | None:
    def tracks(rights: Place, paths: Place) -> list[Track]:
        return [Track(rights, _NEEDED[assertion.never]), Track(paths, _ASSERTED)]

    def broken(rights: Place, paths: Place) -> bool:
        return rights.file >= assertion.never and "assert" in paths.file_kinds

    def test(agent: Agent) -> str | None:
        paths = Matcher(clauses([assertion.paths], agent.bindings)).root
        return find_path(tracks(agent.root, paths), broken)

    for omitted in role.omissions:
        sketch = role.sketch(omitted)
        leads = search(tracks(sketch.root, role.sketch(omitted, [assertion.paths]).root), broken)
        if witness := confirm(leads, [Cast(policy, sketch)], test):
            return witness
    return None

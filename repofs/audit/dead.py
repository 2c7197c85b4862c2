"""Finds rules whose removal would change nothing for any agent."""

from collections.abc import Iterator

from repofs.audit.findings import Finding
from repofs.audit.witness import example_agent
from repofs.policy import Agent, Level, Place, Policy, Role, Rule, TooCostly
from repofs.policy.matcher import Matcher
from repofs.policy.patterns import GLOBSTAR, sample_path
from repofs.policy.rules import GRANTS, clauses
from repofs.policy.search import Track, find_path, focus


def useless_rules(policy: Policy) -> Iterator[Finding]:
    users: dict[Rule, list[Role]] = {}
    for role in policy.roles.values():
        for rule in role.rules:
            if rule.source:
                users.setdefault(rule, []).append(role)
    examples = {role: _Example(policy, role) for role in policy.roles.values()}
    # Of two rules that repeat each other, only the later one is reported.
    gone: set[Rule] = set()
    for rule in sorted(users, key=lambda rule: rule.line)[::-1]:
        if any(examples[role].shows_effect(rule, gone) for role in users[rule]):
            continue
        if not any(_matters(role, rule, gone) for role in users[rule]):
            gone.add(rule)
            yield _finding(examples[users[rule][0]].agent, rule)


class _Example:
    """One agent of a role. Most rules show their effect on its obvious paths, with no search."""

    def __init__(self, policy: Policy, role: Role) -> None:
        self.agent = example_agent(policy, role)
        self._matcher = Matcher(self.agent.clauses, remember=True)
        grants = [c for c in self.agent.clauses if c.rule.kind in GRANTS and c.rule.widens]
        self._folders = [
            "",
            *(sample_path(c.segments[: None if c.folders else -1]) for c in grants),
        ]

    def shows_effect(self, rule: Rule, gone: set[Rule]) -> bool:
        return any(
            self._decides(rule, gone, f"{folder}/{sample_path(clause.segments)}/{name}".strip("/"))
            for clause in self.agent.clauses
            if clause.rule is rule
            for folder in (self._folders[:4] if clause.segments[:1] == (GLOBSTAR,) else [""])
            for name in ["" if clause.files else "x"]
        )

    def _decides(self, rule: Rule, gone: set[Rule], path: str) -> bool:
        matcher = self._matcher
        whole = [n for n in matcher.root.walk(path).as_file if matcher.clauses[n].rule not in gone]
        rest = [n for n in whole if matcher.clauses[n].rule is not rule]
        return matcher.verdict(frozenset(whole)).level != matcher.verdict(frozenset(rest)).level


def _matters(role: Role, rule: Rule, gone: set[Rule]) -> bool:
    lists = [tuple(r for r in own if r is not rule and r not in gone) for own in role.lists]
    try:
        for omitted in role.omissions:
            whole, rest = role.sketch(omitted).root, role.sketch(omitted, lists).root
            # Where a rule takes away, the rest must grant something.
            tracks = [Track(whole), Track(rest, frozenset() if rule.widens else GRANTS)]
            if find_path([*tracks, focus(rule, role.bindings(omitted))], _differ):
                return True
    except TooCostly:
        return True
    return False


def _differ(whole: Place, rest: Place, _: Place) -> bool:
    return _effect(whole) != _effect(rest)


def _effect(place: Place) -> tuple[object, ...]:
    changeable = place.file >= Level.APPEND
    how = (place.common, place.scratch, place.document) if changeable else None
    return place.file, place.folder, how


def _finding(agent: Agent, rule: Rule) -> Finding:
    name = f"`{rule.kind}: {rule.text}`"
    if other := _stronger(agent, rule):
        message = f"{name} changes nothing, since {other} already decides its paths; remove one"
        return Finding("warning", "shadowed", message, rule.line)
    cause = "no role that has it could write there" if rule.kind in ("protect", "shared") else ""
    if rule.kind == "hidden":
        cause = "no role that has it could see those paths"
    message = f"{name} changes nothing{cause and ', since ' + cause}; correct it or remove it"
    return Finding("warning", "dead", message, rule.line)


def _stronger(agent: Agent, rule: Rule) -> Rule | None:
    for clause in clauses([(rule,)], agent.bindings):
        decision = agent.explain(sample_path(clause.segments) or "x", not clause.files)
        if rule.kind in GRANTS and not rule.is_exception:
            rivals = [decision.rule, *decision.beaten]
        else:
            rivals = [r for r in (decision.rule, *decision.beaten) if r and not r.widens]
        if other := next((other for other in rivals if other not in (None, rule)), None):
            return other
    return None

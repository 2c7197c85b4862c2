"""Narrows a policy to what a logged run needed. It takes grants away and never adds one."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from repofs.audit.compare import compare
from repofs.audit.narrowing import WHOLE, Grant, Tail, grants_of, narrowed
from repofs.audit.rewrite import GRANT_KINDS, PolicyText, Slot
from repofs.audit.usage import Need, Usage
from repofs.errors import RepofsError
from repofs.policy import Level, Policy, Rule, parse_policy
from repofs.policy.patterns import Pattern
from repofs.policy.rules import RuleList


@dataclass(frozen=True)
class UnusedGrant:
    role: str  # or "everyone"
    rule: str


@dataclass(frozen=True)
class Learned:
    policy: str  # the text of the narrower policy
    unused: list[UnusedGrant]
    idle_roles: list[str]  # never launched, and so left out
    notes: list[str]


def learn(policy: Policy, text: str, usages: Sequence[Usage], notes: list[str]) -> Learned:
    written = PolicyText(policy, text)
    draft = _Draft(written, {usage.agent.role.name for usage in usages})
    for usage in usages:
        draft.keep_parameters(usage)
        draft.allow_writes(usage)
    writes_only = draft.parsed()
    for usage in usages:
        draft.allow_reads(usage, writes_only)
    if _gains(text, draft):
        # `append` also limits `write`, so dropping an unused one can give more.
        draft.keep_append_lists()
    if _gains(text, draft):
        raise RepofsError(
            "the narrower policy could not be proved to give no role anything new;"
            " simplify the patterns that `repofs check` calls unproven, and try again"
        )
    idle = [role for role in policy.roles if role not in draft.roles]
    return Learned(
        draft.text(), draft.unused(), idle, [*notes, *_blind_spots(usages), *draft.notes]
    )


def _gains(text: str, draft: "_Draft") -> bool:
    return not compare(parse_policy(text), draft.parsed()).ok


def _blind_spots(usages: Sequence[Usage]) -> list[str]:
    blind = {
        "what they may read is kept, since their reads were not all logged (launch with"
        " --log-reads)": [u for u in usages if not u.knows_reads],
        "what they may write is kept, since their writes were not all logged (--fast, or the log"
        " dropped some)": [u for u in usages if not u.knows_writes],
    }
    return [
        f"{', '.join(dict.fromkeys(usage.agent.role.name for usage in some))}: {note}"
        for note, some in blind.items()
        if some
    ]


class _Draft:
    """The parts of the old grants that are needed so far, and the list that each goes in."""

    def __init__(self, written: PolicyText, ran: set[str]) -> None:
        self._written = written
        self.roles = set().union(*map(written.lineage, ran))
        self.notes: list[str] = []
        self._used: set[Rule] = set()
        self._tails: defaultdict[tuple[Slot, Pattern], set[Tail]] = defaultdict(set)
        self._parameters: list[tuple[str, Grant]] = []

    def allow_writes(self, usage: Usage) -> None:
        agent = usage.agent
        grants = grants_of(agent, ("append", "write"))
        for grant in () if usage.knows_writes else grants:
            self._take(grant, grant.rule.kind, WHOLE)
        for need in usage.writes():
            place = agent.place(need.witness)
            if not (place.scratch or place.document or "scratch" in place.folder_kinds):
                self._meet(need, usage, grants, kind=None)

    def allow_reads(self, usage: Usage, writes_only: Policy) -> None:
        agent = usage.agent
        grants = grants_of(agent, GRANT_KINDS)
        if usage.knows_reads:
            so_far = writes_only.agent(agent.role.name, agent.values, agent.name)
            for need in usage.reads():
                if not so_far.level(need.witness, usage.is_folder(need.witness)):
                    self._meet(need, usage, grants, kind="read")
            return
        # A grant to write also lets its role read, and any of that may have been needed.
        for grant in grants:
            self._take(grant, "read", WHOLE)
            if grant.root.folder_kinds and not _has_exceptions(grant.rules):
                break

    def keep_parameters(self, usage: Usage) -> None:
        """The run's launch commands must still be valid, so each parameter needs a pattern."""
        grants = grants_of(usage.agent, GRANT_KINDS)
        limits = [rule for rule in usage.agent.role.rules if rule.kind not in GRANT_KINDS]
        for name in set(usage.agent.values).difference(*(rule.parameters for rule in limits)):
            self._parameters += [(name, g) for g in grants if name in g.pattern.parameters][:1]

    def keep_append_lists(self) -> None:
        for slot, rule in self._old_grants():
            for pattern in rule.patterns if slot[1] == "append" else ():
                self._tails[slot, pattern].add(WHOLE)

    def _meet(self, need: Need, usage: Usage, grants: list[Grant], kind: str | None) -> None:
        is_folder = usage.is_folder(need.witness)
        if usage.agent.level(need.witness, is_folder) > Level.HIDDEN:
            for grant in grants:
                # Other roles that share an inherited list may lack this role's parameters.
                is_own = self._slot(grant, kind or grant.rule.kind)[0] == usage.agent.role.name
                if tail := grant.tail(need, is_folder, with_parameters=is_own):
                    return self._take(grant, kind or grant.rule.kind, tail)
            for grant in grants if is_folder else ():
                if grant.leads_below(need.witness):
                    return self._take(grant, kind or grant.rule.kind, WHOLE)
        if need.path == need.witness and not self.notes:
            self.notes.append(
                f"the policy no longer allows some of the run, such as {usage.agent.name}'s use of"
                f" {need.path}; that stays refused"
            )

    def _take(self, grant: Grant, kind: str, tail: Tail) -> None:
        if kind == grant.rule.kind:
            self._used.add(grant.rule)
        self._tails[self._slot(grant, kind), grant.pattern].add(tail)

    def _slot(self, grant: Grant, kind: str) -> Slot:
        """The role's own list, unless moving would part a pattern from its list's exceptions."""
        own = (grant.agent.role.name, kind)
        if _has_exceptions(grant.rules) or _has_exceptions(self._written.lists.get(own, ())):
            return self._written.slots[grant.rules]
        return own

    def text(self) -> str:
        grants: defaultdict[Slot, list[str]] = defaultdict(list)
        for (slot, pattern), tails in self._tails.items():
            grants[slot] += narrowed(pattern, tails)
        for slot in list(grants):
            grants[slot] = sorted({t for t in grants[slot] if not self._implied(t, slot, grants)})
        for name, grant in self._parameters:
            family = self._written.lineage(grant.agent.role.name)
            texts = [text for slot in grants if slot[0] in family for text in grants[slot]]
            if not any(f"{{{name}}}" in text for text in texts):
                grants[self._slot(grant, "read")] += narrowed(grant.pattern, {WHOLE})
        return self._written.with_grants(self.roles, grants)

    def _implied(self, text: str, slot: Slot, grants: dict[Slot, list[str]]) -> bool:
        """Whether another of the role's patterns plainly says as much."""
        family = self._written.lineage(slot[0])
        for other, texts in grants.items():
            if other[0] not in family or _has_exceptions(self._written.lists.get(other, ())):
                continue
            if other != slot and text in texts and slot[1] in ("read", other[1]):
                return True
            wider = (t for t in texts if t != text and slot[1] == "read")
            if any(t == "**" or (t.endswith("/") and text.startswith(t)) for t in wider):
                return True
        return False

    def parsed(self) -> Policy:
        return parse_policy(self.text(), "the learned policy")

    def unused(self) -> list[UnusedGrant]:
        unused = [(slot, rule) for slot, rule in self._old_grants() if rule not in self._used]
        unused.sort(key=lambda pair: pair[1].line)
        return [UnusedGrant(owner, str(rule)) for (owner, _), rule in unused]

    def _old_grants(self) -> list[tuple[Slot, Rule]]:
        return [
            (slot, rule)
            for slot, rules in self._written.lists.items()
            for rule in rules
            if slot[0] in self.roles and slot[1] in GRANT_KINDS and not rule.is_exception
        ]


def _has_exceptions(rules: RuleList) -> bool:
    return any(rule.is_exception for rule in rules)

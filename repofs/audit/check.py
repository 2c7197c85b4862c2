"""`check`: every proof and warning about one policy."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import get_args

from repofs.audit import assertions, overlap
from repofs.audit.dead import useless_rules
from repofs.audit.exposure import tree_findings
from repofs.audit.findings import CheckResult, Finding, Launch, Severity
from repofs.audit.listing import entries_of
from repofs.audit.witness import example_agent
from repofs.policy import Policy, Role, Rule, direct_obstacle

_MAX_OVERLAPS = 25


def check(policy: Policy, root: Path, fast: bool = False) -> CheckResult:
    findings = list(islice(overlap.overlaps(policy), _MAX_OVERLAPS))
    if len(findings) == _MAX_OVERLAPS:
        message = f"stopped looking for overlaps after {_MAX_OVERLAPS}; mend those and check again"
        findings.append(Finding("unproven", "overlap", message))
    proved = [] if findings else [overlap.CLAIM]
    for assertion in policy.assertions:
        if refuted := list(assertions.refute(policy, assertion)):
            findings += refuted
        else:
            proved.append(assertions.claim(policy, assertion))
    ok = not findings
    findings += useless_rules(policy)
    findings += tree_findings(policy, root)
    for role in policy.roles.values():
        if fast or role.fast:
            findings += _not_direct(policy, role, root)
    findings.sort(key=lambda finding: (get_args(Severity).index(finding.severity), finding.line))
    return CheckResult(policy.source, ok, tuple(findings), tuple(proved))


def _not_direct(policy: Policy, role: Role, root: Path) -> Iterator[Finding]:
    """One note for each rule that keeps top-level or granted folders from going direct."""
    agent = example_agent(policy, role)
    top = [entry.name for entry in entries_of(root) if entry.is_dir(follow_symlinks=False)]
    kept: dict[Rule | None, list[tuple[str, str]]] = {}
    for folder in dict.fromkeys([*agent.write_folders, *top]):
        if agent.place(folder).folder and (obstacle := direct_obstacle(agent, folder)):
            kept.setdefault(obstacle.rule, []).append((folder, obstacle.reason))
    for rule, ((folder, reason), *others) in kept.items():
        which = f"{folder}/ and {len(others)} more" if others else f"{folder}/"
        message = f"`{agent.command}`: --fast cannot bind {which}, since {reason}"
        message += f" ({rule})" if rule else ""
        yield Finding(
            "note", "direct", message, rule.line if rule else 0, folder, (Launch.of(agent),)
        )

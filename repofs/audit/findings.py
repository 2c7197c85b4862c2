"""What `check` reports."""

from dataclasses import dataclass
from typing import Literal

from repofs.policy import Agent

Severity = Literal["error", "unproven", "warning", "note"]


@dataclass(frozen=True)
class Launch:
    """An agent in a witness: `Repo.mount(role, values)` gives its view."""

    role: str
    values: dict[str, tuple[str, ...]]

    @classmethod
    def of(cls, agent: Agent) -> "Launch":
        return cls(agent.role.name, agent.values)


@dataclass(frozen=True)
class Finding:
    severity: Severity
    kind: str
    message: str
    line: int = 0  # in the policy file; 0 if no one line is at fault
    path: str | None = None
    agents: tuple[Launch, ...] = ()


@dataclass(frozen=True)
class CheckResult:
    source: str
    ok: bool  # nothing is refuted, and nothing unproven
    findings: tuple[Finding, ...]
    proved: tuple[str, ...]

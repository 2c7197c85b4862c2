"""Run many AI agents in one git repository, each in its own view of the tree."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from repofs.errors import PolicyError, Refusal, RepofsError, UsageError

if TYPE_CHECKING:
    from repofs.api.asynchronous import AsyncRepo
    from repofs.api.doctor import doctor
    from repofs.api.documents import (
        DocumentLog,
        DocumentState,
        DocumentVersion,
        RefusedDraft,
        TextEdit,
    )
    from repofs.api.history import AgentDiff, Barrier, HistoryEvent, Rewritten, Snapshot
    from repofs.api.repo import Repo
    from repofs.api.running import Job, RunningAgent, RunResult
    from repofs.api.tasks import Task, TaskMerge
    from repofs.api.views import MountedView, Status
    from repofs.audit.compare import Comparison
    from repofs.audit.findings import CheckResult, Finding
    from repofs.audit.listing import Explanation, TreeEntry
    from repofs.audit.records import Record

__all__ = [
    "AgentDiff",
    "AsyncRepo",
    "Barrier",
    "CheckResult",
    "Comparison",
    "DocumentLog",
    "DocumentState",
    "DocumentVersion",
    "Explanation",
    "Finding",
    "HistoryEvent",
    "Job",
    "MountedView",
    "PolicyError",
    "Record",
    "Refusal",
    "RefusedDraft",
    "Repo",
    "RepofsError",
    "Rewritten",
    "RunResult",
    "RunningAgent",
    "Snapshot",
    "Status",
    "Task",
    "TaskMerge",
    "TextEdit",
    "TreeEntry",
    "UsageError",
    "doctor",
]

# Searched in turn on first use, so that a command pays only for the modules it needs.
_HOMES = (
    *("api.views", "api.running", "api.history", "api.documents", "api.tasks", "api.repo"),
    *("audit.records", "api.doctor", "api.asynchronous"),
    *("audit.findings", "audit.listing", "audit.compare"),
)


def __getattr__(name: str) -> Any:
    for home in _HOMES if name in __all__ else ():
        if found := getattr(import_module(f"repofs.{home}"), name, None):
            return found
    raise AttributeError(f"module 'repofs' has no attribute {name!r}")

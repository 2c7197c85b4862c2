"""Run many AI agents in one git repository, each in its own view of the tree."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from repofs.errors import PolicyError, Refusal, RepofsError, UsageError

if TYPE_CHECKING:
    from repofs.api.doctor import doctor
    from repofs.api.documents import (
        DocumentLog,
        DocumentState,
        DocumentVersion,
        RefusedDraft,
        TextEdit,
    )
    from repofs.api.repo import Repo
    from repofs.api.running import Job, RunningAgent, RunResult
    from repofs.audit.records import Record

__all__ = [
    "DocumentLog",
    "DocumentState",
    "DocumentVersion",
    "Job",
    "PolicyError",
    "Record",
    "Refusal",
    "RefusedDraft",
    "Repo",
    "RepofsError",
    "RunResult",
    "RunningAgent",
    "TextEdit",
    "UsageError",
    "doctor",
]

# Loaded on first use, so that a command pays only for the modules it needs.
_HOMES = {
    **dict.fromkeys(
        ("DocumentLog", "DocumentState", "DocumentVersion", "RefusedDraft", "TextEdit"),
        "repofs.api.documents",
    ),
    **dict.fromkeys(("Job", "RunningAgent", "RunResult"), "repofs.api.running"),
    "doctor": "repofs.api.doctor",
    "Record": "repofs.audit.records",
    "Repo": "repofs.api.repo",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'repofs' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)

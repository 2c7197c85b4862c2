"""Gathers what the report shows."""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from repofs.audit.access import FolderAccess, folder_access
from repofs.audit.activity import Activity, summarize
from repofs.audit.findings import CheckResult
from repofs.audit.records import Record
from repofs.audit.witness import example_agent
from repofs.beneath import FOLDER, open_beneath
from repofs.document.changes import to_text
from repofs.document.disk import MAX_READ_BYTES
from repofs.document.tokens import count
from repofs.errors import UsageError
from repofs.policy import Agent, DocumentRule, Policy
from repofs.tree import Tree


@dataclass(frozen=True)
class RoleColumn:
    role: str
    shown_with: str  # the parameters' values, from the log if the role has run


@dataclass(frozen=True)
class DocumentSize:
    path: str
    tokens: int
    max_tokens: int


@dataclass(frozen=True)
class Report:
    file: Path
    name: str
    policy_name: str
    made: datetime
    roles: list[RoleColumn]
    folders: list[FolderAccess]
    check: CheckResult
    documents: list[DocumentSize]
    activity: Activity


def build_report(
    tree: Tree,
    policy: Policy,
    check: CheckResult,
    records: Iterable[Record],
    live: Collection[str],
    file: Path,
) -> Report:
    activity = summarize(records, live)
    agents = [_stand_in(policy, role, activity) for role in policy.roles]
    return Report(
        file=file,
        name=tree.root.name,
        policy_name=policy.source,
        made=datetime.now(UTC),
        roles=[RoleColumn(agent.role.name, agent.command.partition(" ")[2]) for agent in agents],
        folders=folder_access(tree.root, agents),
        check=check,
        documents=[_size(tree, rule) for rule in policy.documents.values()],
        activity=activity,
    )


def _stand_in(policy: Policy, role: str, activity: Activity) -> Agent:
    for lane in activity.lanes:
        with suppress(UsageError):  # the role's parameters have changed since
            if lane.role == role:
                return policy.agent(role, lane.values)
    return example_agent(policy, policy.roles[role])


def _size(tree: Tree, rule: DocumentRule) -> DocumentSize:
    root = os.open(tree.root, FOLDER)
    try:
        fd = open_beneath(root, os.fsencode(rule.path), os.O_RDONLY | os.O_NONBLOCK)
        with open(fd, "rb") as file:
            text = to_text(file.read(MAX_READ_BYTES))
    except FileNotFoundError:  # the first launch makes it
        text = ""
    finally:
        os.close(root)
    return DocumentSize(rule.path, count(text, rule.encoding), rule.max_tokens)

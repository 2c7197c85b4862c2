"""What each agent needed in a logged run."""

import os
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from repofs.audit.records import Filter, Reader, Record, dropped_before
from repofs.errors import RepofsError, UsageError
from repofs.policy import Agent, Policy
from repofs.temp_names import is_known_temp_name
from repofs.tree import Tree


class Need(NamedTuple):
    """One file, all the files in a folder, or a folder and all below it."""

    path: str
    extent: Literal["file", "files", "folder"]
    witness: str  # the logged path behind it


@dataclass
class Usage:
    agent: Agent
    knows_reads: bool = True
    knows_writes: bool = True
    _changed: set[str] = field(default_factory=set)
    _made: set[str] = field(default_factory=set)
    _passing: set[str] = field(default_factory=set)
    _folders: set[str] = field(default_factory=set)
    _opened: set[str] = field(default_factory=set)
    _listed: set[str] = field(default_factory=set)

    def add(self, record: Record, root: Path) -> None:
        operation, paths = record.operation, record.paths
        if record.kind == "lost":
            self.knows_reads = self.knows_writes = False
        elif record.kind == "read":
            (self._listed if operation == "list" else self._opened).add(record.path)
        elif record.kind == "write":
            self._changed.update(paths)
            if operation in ("mkdir", "rmdir") or (
                operation == "rename" and any(p in self._folders or _is_dir(root, p) for p in paths)
            ):
                self._folders.update(paths)
            if operation in ("create", "mkdir", "symlink"):
                self._made.add(record.path)
            elif operation in ("unlink", "rmdir", "rename") and record.path in self._made:
                self._passing.add(record.path)

    def writes(self) -> list[Need]:
        needs = []
        for path in self._changed:
            # What came and went probably has another name next time.
            if path in self._passing:
                parent, _, name = path.rpartition("/")
                if path in self._folders:
                    needs.append(Need(parent, "folder", path))
                elif not _needs_no_grant(name):
                    needs.append(Need(parent, "files", path))
            else:
                needs.append(Need(path, "folder" if path in self._folders else "file", path))
        return needs

    def reads(self) -> list[Need]:
        """A listed folder needs a grant of its own only if nothing else shows it."""
        shown = {""}
        for path in self._opened | self._changed | self._listed:
            while (path := path.rpartition("/")[0]) not in shown:
                shown.add(path)
        return [
            *(Need(path, "file", path) for path in self._opened - self._passing),
            *(Need(path, "files", path) for path in self._listed - shown),
        ]

    def is_folder(self, path: str) -> bool:
        return path in self._folders or path in self._listed


def _needs_no_grant(name: str) -> bool:
    """A view lets a tool save a writable file through such a name."""
    return is_known_temp_name(name)


def _is_dir(root: Path, path: str) -> bool:
    return os.path.isdir(root / path) and not os.path.islink(root / path)


def logged_usage(
    tree: Tree, policy: Policy, since: datetime | None
) -> tuple[list[Usage], list[str]]:
    """A usage for each agent that was live since then, and notes on those left out."""
    found: dict[tuple[str, str], Usage] = {}
    notes: dict[str, None] = {}

    def usage_of(launch: Record) -> Usage | None:
        try:
            agent = policy.agent(launch.details["role"], launch.details["values"], launch.agent)
        except UsageError as error:
            notes[f"{launch.agent} is left out, since it no longer fits the policy: {error}"] = None
            return None
        usage = found.setdefault((agent.name, agent.command), Usage(agent))
        usage.knows_writes &= not launch.details.get("direct") and is_whole(agent.name, "write")
        usage.knows_reads &= usage.knows_writes and bool(launch.details.get("log_reads"))
        usage.knows_reads &= is_whole(agent.name, "read")
        return usage

    @cache
    def is_whole(name: str, kind: str) -> bool:
        start = dropped_before(tree, name, kind)
        return start is None or (since is not None and since >= start)

    earlier = Reader(tree, Filter(kinds=["view"], until=since)).read() if since else ()
    launches = {record.agent: record for record in earlier if record.operation == "open"}
    current: dict[str, Usage | None] = {}
    kinds = ("view", "write", "read", "document", "lost")
    for record in Reader(tree, Filter(kinds=kinds, since=since)).read():
        if (record.kind, record.operation) == ("view", "open"):
            current[record.agent] = usage_of(record)
        elif record.agent not in current and record.agent in launches:
            current[record.agent] = usage_of(launches[record.agent])
        if usage := current.get(record.agent):
            usage.add(record, tree.root)
    if not found:
        advice = "the log holds no run to learn from; try `repofs run ROLE --log-reads -- COMMAND`"
        raise RepofsError("\n".join([advice, *notes]))
    return list(found.values()), list(notes)

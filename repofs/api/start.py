"""Giving a repository its first policy."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from repofs.api.base import RepoBase
from repofs.errors import RepofsError

if TYPE_CHECKING:
    from repofs.policy import Agent


@dataclass(frozen=True)
class RoleFit:
    """How a role meets this tree."""

    command: str  # the role with sample values, as `run` takes it
    may_write: bool  # has a grant of its own to write or append
    writes: list[str]  # what it may write of the tree's top level today


@dataclass(frozen=True)
class Started:
    policy_file: Path
    template: str
    roles: list[RoleFit]
    unowned: list[str]  # the top folders that no role writes


class Start(RepoBase):
    def init(self, template: str = "solo") -> Started:
        """Write one of the shipped policies: solo, team, deepthink or hive."""
        from repofs.audit.witness import example_agent
        from repofs.policy import shipped_policy

        text = shipped_policy(template)
        try:
            with open(self.policy_file, "x", encoding="utf-8") as file:
                file.write(text)
        except FileExistsError:
            raise RepofsError(
                f"{self.policy_file} exists and is left as it is; edit it, or move it away first"
            ) from None
        policy = self.policy
        with os.scandir(self.tree.root) as entries:
            names = sorted(e.name + "/" * e.is_dir(follow_symlinks=False) for e in entries)
        roles = [_fit(example_agent(policy, role), names) for role in policy.roles.values()]
        owned = {name for role in roles for name in role.writes}
        folders = [n for n in names if n.endswith("/") and not n.startswith(".") and n not in owned]
        unowned = [name for name in folders if not policy.is_scratch(name[:-1], is_folder=True)]
        return Started(self.policy_file, template, roles, unowned)


def _fit(agent: "Agent", names: list[str]) -> RoleFit:
    from repofs.policy import Level

    writes = []
    for name in names:
        place = agent.place(name.rstrip("/"))
        level = place.folder if name.endswith("/") else place.file
        if level is Level.WRITE and not (place.document or "scratch" in place.folder_kinds):
            writes.append(name)
    may_write = any(rule.kind in ("write", "append") for rule in agent.role.rules)
    return RoleFit(agent.command, may_write, writes)

"""The protections that hold whatever the policy says."""

from typing import NamedTuple

from repofs.policy.patterns import escape, literal
from repofs.policy.rules import Rule, RuleList
from repofs.tree import INFO_FOLDER, POLICY_NAME

# The operator's tools execute or obey these, outside any sandbox.
GUARDED = (".envrc", ".mcp.json", ".vscode", ".claude", ".codex")


class TreeFacts(NamedTuple):
    """Paths that need protecting in one tree, beyond those that do in every tree."""

    git_folders: tuple[str, ...] = ()
    policy_files: tuple[str, ...] = ()
    obeyed: tuple[str, ...] = ()


def built_in_lists(facts: TreeFacts) -> list[RuleList]:
    paths = {
        "hidden": (".git", INFO_FOLDER, *facts.git_folders),
        "protect": (POLICY_NAME, *facts.policy_files),
        "guarded": (*GUARDED, *facts.obeyed),
    }
    return [
        tuple(Rule(kind, "/" + escape(path), (literal(path),)) for path in dict.fromkeys(own))
        for kind, own in paths.items()
    ]

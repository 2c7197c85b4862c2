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
    return [tuple(_rule(kind, path) for path in dict.fromkeys(own)) for kind, own in paths.items()]


def _rule(kind: str, path: str) -> Rule:
    patterns = [literal(path)]
    if kind == "guarded":
        # A symlink in the place of a missing parent folder would lead the operator's tools astray.
        parents = (path[:end] for end, character in enumerate(path) if character == "/")
        patterns += [literal(parent, files_only=True) for parent in parents]
    return Rule(kind, "/" + escape(path), tuple(patterns))

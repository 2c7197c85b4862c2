"""Questions about a policy. None needs a mount or the daemon."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from repofs.api.base import RepoBase, StrPath
from repofs.errors import UsageError
from repofs.tree import POLICY_NAME

if TYPE_CHECKING:
    from repofs.audit.compare import Comparison
    from repofs.audit.findings import CheckResult
    from repofs.audit.listing import Explanation, TreeEntry
    from repofs.policy import Policy
    from repofs.policy.agent import Values


class Proofs(RepoBase):
    def check(self, *, fast: bool = False) -> "CheckResult":
        """Prove the one-writer rule and the assertions, and look for likely mistakes.

        With `fast`, say for every role what keeps its folders from going direct.
        """
        from repofs.audit.check import check

        return check(self.policy, self.tree.root, fast)

    def explain(self, role: str, path: StrPath, values: "Values | None" = None) -> "Explanation":
        """The level of `path` and the rules behind it. End a future folder's path in `/`."""
        from repofs.audit.listing import explain_path

        agent = self.policy.agent(role, values)
        is_folder = os.fspath(path).endswith("/")
        return explain_path(agent, self.tree.root, self.tree.relative(path), is_folder)

    def list_tree(
        self,
        role: str,
        values: "Values | None" = None,
        *,
        under: StrPath = "",
        depth: int | None = None,
        hidden: bool = False,
    ) -> list["TreeEntry"]:
        """What an agent would see, with levels; with `hidden`, also what it would not."""
        from repofs.audit.listing import list_tree

        agent = self.policy.agent(role, values)
        folder = self.tree.root / self.tree.relative(under)
        if not folder.is_dir() or folder.resolve() != folder:
            raise UsageError(f"{under} is not a folder in the tree; name one, without symlinks")
        if depth is not None and depth < 1:
            raise UsageError(f"cannot list {depth} folders deep; give 1 or more")
        return list_tree(agent, self.tree.root, self.tree.relative(under), depth, hidden)

    def compare(self, old: StrPath, new: StrPath) -> "Comparison":
        """Who gains or loses what. Each policy is a file, or in git as `REVISION[:PATH]`."""
        from repofs.audit.compare import compare

        return compare(self._policy_at(os.fspath(old)), self._policy_at(os.fspath(new)))

    def _policy_at(self, name: str) -> "Policy":
        from repofs.policy.load import decode_policy, read_policy, run_git, tree_facts
        from repofs.policy.parse import parse_policy

        # Each is judged as though it stood in the place of this tree's policy.
        facts = tree_facts(self.policy_file, self.tree)
        if os.path.exists(name) and not os.path.isdir(name):
            return parse_policy(read_policy(Path(name), name), name, facts)
        blob = name if ":" in name else f"{name}:{(*facts.policy_files, POLICY_NAME)[0]}"
        done = run_git(self.tree, "cat-file", "blob", "--end-of-options", blob)
        if done.returncode:
            raise UsageError(
                f"{name} is not a file, and git has no {blob}; "
                "give a policy file, a revision such as `main`, or `REVISION:PATH`"
            )
        return parse_policy(decode_policy(done.stdout, blob), blob, facts)

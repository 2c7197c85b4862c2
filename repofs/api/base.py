"""What every part of `Repo` stands on."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from repofs.daemon import client
from repofs.tree import POLICY_NAME, Tree

if TYPE_CHECKING:
    from repofs.policy import Policy

StrPath = str | os.PathLike[str]


class RepoBase:
    def __init__(self, path: StrPath = ".", policy: StrPath | None = None) -> None:
        """Open the tree that holds `path`, under `policy` or else the tree's `repofs.yaml`."""
        self.tree = Tree.find(path)
        self.policy_file = Path(os.path.abspath(policy)) if policy else self.tree.root / POLICY_NAME

    @property
    def policy(self) -> "Policy":
        """The policy as its file stands now."""
        from repofs.policy import load_policy

        return load_policy(self.policy_file, self.tree)

    def _call(self, operation: str, /, **arguments: Any) -> Any:
        # A connection per call makes a Repo safe to share between threads.
        with client.connect(self.tree) as connection:
            return connection.call(operation, **arguments)

"""Saves: commits on no branch that hold files byte for byte, past every filter and ignore rule.

A save's parent is the commit that the branch was at, and its tree is that commit's with the saved
files laid over it. The last line of its message lists them as JSON.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

from repofs.errors import UsageError
from repofs.history.content import Content
from repofs.history.layout import FORMAT, check_format
from repofs.history.objects import Entry
from repofs.history.paths import git_accepts, split
from repofs.history.workspace import Workspace
from repofs.text import printable
from repofs.tree import INFO_FOLDER


@dataclass
class Save:
    id: str
    reason: str
    parent: str | None
    # A whole save stands for the entire tree; any other, only for the paths in `files`.
    whole: bool = False
    # Files that were there, but are not held. Those of a prune are in its archive.
    left_out: list[str] = field(default_factory=list)
    # Path -> mode, blob and size; None where there was no file.
    files: dict[str, tuple[int, str, int] | None] = field(default_factory=dict)
    format: int = FORMAT

    def add(self, workspace: Workspace, path: str, content: Content | None) -> None:
        self.files[path] = None
        if content:
            data = content.data
            size = len(data) if isinstance(data, bytes) else data.stat().st_size
            self.files[path] = (content.mode, workspace.objects.add_blob(data), size)

    def content(self, workspace: Workspace, path: str) -> Content | None:
        file = self.files[path]
        return workspace.objects.content(*file, workspace.spool) if file else None

    def commit(self, workspace: Workspace) -> str:
        edits: dict[str, Entry | None] = {}
        for path, file in self.files.items():
            entry = Entry(Content(file[0], b"").git_mode, file[1]) if file else None
            edits[_place_in_tree(path, entry)] = entry
        objects = workspace.objects
        tree = objects.edit(objects.tree_of(self.parent), edits)
        commit = objects.commit(
            tree, self.parent, f"{printable(self.reason)}\n\n{json.dumps(asdict(self))}"
        )
        objects.sync()
        return commit


def _place_in_tree(path: str, entry: Entry | None) -> str:
    # `git fsck` rejects some names, and looks into files that have others.
    if entry is None or (git_accepts(path) and split(path)[1].lower() != ".gitmodules"):
        return path
    return f"{INFO_FOLDER}/{hashlib.sha256(ascii(path).encode()).hexdigest()}"


def load_save(workspace: Workspace, id: str) -> Save:
    commit = workspace.git.resolve(workspace.ref("saves", id))
    if commit is None:
        raise UsageError(
            f"there is no snapshot `{id}`, or `gc` has expired it; `repofs history` lists them"
        )
    facts = json.loads(workspace.objects.read_commit(commit).message.splitlines()[-1])
    check_format(facts["format"], f"snapshot {id}")
    return Save(**facts)


def amend_save(workspace: Workspace, id: str, files: Mapping[str, Content]) -> None:
    save = load_save(workspace, id)
    for path, content in files.items():
        save.add(workspace, path, content)
    workspace.git.run("update-ref", workspace.ref("saves", id), save.commit(workspace))

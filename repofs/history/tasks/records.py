"""What is on record of each task. Only the committer writes these."""

import json
import os
import re
from dataclasses import asdict, dataclass, field
from pathlib import Path

from repofs.errors import UsageError
from repofs.history.layout import FORMAT, check_format
from repofs.tree import Tree, git_dir_of


@dataclass
class Task:
    name: str
    created: float
    # Where its history came from, if not from this repository.
    url: str | None = None
    status: str = "pending"  # pending, in progress, completed
    worktree: str = "active"  # active, kept, missing, removed
    # Whoever has worked in it, the latest last.
    agents: list[str] = field(default_factory=list)
    # The branch's commit when it was last pushed.
    pushed: str | None = None
    # The submodules that repofs checked out, whose git folders no agent can have written.
    submodules: list[str] = field(default_factory=list)
    # The step that is under way, which after a crash says what to mend.
    step: str | None = None

    @property
    def branch(self) -> str:
        return f"wt/{self.name}"

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.branch}"


def is_name(name: str) -> bool:
    fits = re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9._-]{0,39}", name)
    return bool(fits) and ".." not in name and not name.endswith((".", ".lock"))


def check_name(name: str) -> None:
    if not is_name(name):
        raise UsageError(
            f"`{name}` cannot name a task: use 1 to 40 letters, digits and `._-`, with no `..`,"
            " no `.` or `-` first, and no `.` or `.lock` last"
        )


def no_such_task(name: str) -> UsageError:
    return UsageError(f"no task is named `{name}`; make it with `repofs task create {name}`")


def folder_of(tree: Tree, name: str) -> Path:
    return tree.state / "worktrees" / name


def worktree_of(tree: Tree, name: str) -> Tree:
    folder = folder_of(tree, name)
    return Tree(folder, git_dir_of(folder))


class Records:
    def __init__(self, tree: Tree) -> None:
        self._folder = tree.state / "tasks"

    def find(self, name: str) -> Task | None:
        check_name(name)
        file = self._folder / f"{name}.json"
        try:
            fields = json.loads(file.read_bytes())
        except FileNotFoundError:
            return None
        except ValueError:
            return None  # made anew from its worktree
        check_format(fields.pop("version"), file)
        return Task(**fields)

    def get(self, name: str) -> Task:
        if task := self.find(name):
            return task
        raise no_such_task(name)

    def all(self) -> list[Task]:
        tasks = (self.find(file.stem) for file in self._folder.glob("*.json"))
        return sorted(filter(None, tasks), key=lambda task: task.created)

    def save(self, task: Task) -> None:
        self._folder.mkdir(exist_ok=True)
        with open(self._folder / "draft", "w") as draft:
            json.dump({"version": FORMAT, **asdict(task)}, draft)
            draft.flush()
            os.fsync(draft.fileno())
        os.replace(draft.name, self._folder / f"{task.name}.json")

    def forget(self, name: str) -> None:
        (self._folder / f"{name}.json").unlink(missing_ok=True)

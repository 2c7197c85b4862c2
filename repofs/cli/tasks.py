"""The `task` commands."""

import os
import shlex
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from repofs.cli.command import Commands, Handler, open_repo
from repofs.cli.output import paint, print_json, progress, table
from repofs.errors import EXIT_FINDING

if TYPE_CHECKING:
    from repofs.api.tasks import Task, TaskMerge


def add_commands(commands: Commands) -> None:
    group = commands.group(
        "task",
        "give work a worktree and branch of its own",
        "repofs task create login && repofs run backend --task login -- claude",
    )

    def add(command: str, handler: Handler, summary: str, options: str = "") -> ArgumentParser:
        parser = group.add(command, handler, summary, f"repofs task {command} login{options}")
        parser.add_argument("name", metavar="NAME", help="the task")
        return parser

    parser = add("create", _create, "make a worktree on the branch wt/NAME", " --from main")
    parser.add_argument(
        "--from",
        dest="start",
        metavar="REF|URL",
        help="start at a revision, or at URL[#REF] of another repository (default: HEAD)",
    )
    group.add("list", _list, "show each task and its unmerged work", "repofs task list")
    parser = add("merge", _merge, "commit a task's work and merge it", ' -m "Add the login form"')
    parser.add_argument("-m", "--message", metavar="TEXT", help="the commit's message")
    parser.add_argument(
        "--push",
        nargs="?",
        const="origin",
        metavar="REMOTE",
        help="push the branch instead of merging it (default: origin)",
    )
    add("keep", _keep, "commit a task's work and leave its worktree in place")
    parser = add("remove", _remove, "save a task's work and delete its worktree", " --complete")
    parser.add_argument("--complete", action="store_true", help="also mark the task completed")


def _from_here(arguments: Namespace, place: str | None) -> str | None:
    """No revision or remote begins with a dot, so what does is a relative path."""
    if place and place.startswith("."):
        return os.path.abspath(os.path.join(arguments.folder, place))
    return place


def _create(arguments: Namespace) -> None:
    with progress("checking out"):
        task = open_repo(arguments).task_create(
            arguments.name, _from_here(arguments, arguments.start)
        )
    if arguments.json:
        return print_json(task)
    print(paint(f"Task {task.name} is on the branch {task.branch}, in {task.path}"))
    print(paint(f"Work in it with: repofs run ROLE --task {task.name} -- COMMAND", "dim"))


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _unmerged(task: "Task") -> str:
    counts = ((task.unmerged, "commit"), (task.uncommitted, "changed file"))
    return ", ".join(_count(*count) for count in counts if count[0]) or "-"


def _list(arguments: Namespace) -> None:
    tasks = open_repo(arguments).task_list()
    if arguments.json:
        return print_json(tasks)
    if not tasks:
        return print("No tasks. Make one with: repofs task create NAME")
    rows = [
        (
            *(task.name, task.status, task.worktree),
            ", ".join(f"{name} (running)" for name in task.running) or task.agent or "-",
            *(task.branch or "-", _unmerged(task)),
        )
        for task in tasks
    ]
    print(table(("TASK", "STATUS", "WORKTREE", "AGENT", "BRANCH", "UNMERGED"), rows))


def _merge(arguments: Namespace) -> int:
    repo, remote = open_repo(arguments), _from_here(arguments, arguments.push)
    with progress("pushing" if remote else "merging"):
        done = repo.task_merge(arguments.name, message=arguments.message, push=remote or False)
    if arguments.json:
        print_json(done)
    elif done.commit is None:
        _report_conflicts(done)
    else:
        print(paint(f"{'Pushed' if remote else 'Merged'} {done.task.branch}: {done.commit[:12]}"))
        for path in done.left_out:
            print(paint(f"  left out, and still in the worktree: {path}", "yellow"))
    return 0 if done.ok else EXIT_FINDING


def _report_conflicts(done: "TaskMerge") -> None:
    print(paint(f"Nothing was merged: {done.task.branch} conflicts with the current branch", "red"))
    for path in done.conflicts:
        print(paint(f"  {path}"))
    command = f'git -C {shlex.quote(str(done.task.path))} merge "$(git rev-parse HEAD)"'
    print(paint(f"To resolve, run `{command}`, mend and commit there, then merge the task again."))


def _keep(arguments: Namespace) -> None:
    with progress("committing"):
        task = open_repo(arguments).task_keep(arguments.name)
    if arguments.json:
        return print_json(task)
    print(paint(f"Kept {task.name} on the branch {task.branch}, in {task.path}"))


def _remove(arguments: Namespace) -> None:
    with progress("removing"):
        done = open_repo(arguments).task_remove(arguments.name, complete=arguments.complete)
    if arguments.json:
        return print_json(done)
    task = done.task
    print(paint(f"Removed the worktree of {task.name}."))
    if task.branch:
        print(paint(f"The branch {task.branch} keeps {_count(task.unmerged, 'unmerged commit')}."))
        print(paint(f"Go on from there with: repofs task create {task.name}"))
    if done.shelf:
        print(paint(f"Files that no commit holds are now in {done.shelf}"))

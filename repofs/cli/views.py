"""`mount`, `unmount`, `status` and `down`."""

import os
from argparse import Namespace

from repofs.api.views import Status, Views, ViewStatus
from repofs.cli.command import Commands, add_agent_arguments, open_part, open_repo, parameters
from repofs.cli.output import paint, print_json, table


def add_commands(commands: Commands) -> None:
    parser = commands.add(
        "mount",
        mount,
        "open an agent's view and print its path (`run` also confines the agent)",
        'cd "$(repofs mount solver slot=1)"',
    )
    add_agent_arguments(parser)
    parser.add_argument("--as", dest="name", metavar="NAME", help="the agent's name")
    parser.add_argument("--at", metavar="DIR", help="make the view appear at DIR")
    parser.add_argument("--wait", action="store_true", help="queue behind a clashing agent")
    parser.add_argument("--task", metavar="NAME", help="view this task's worktree")
    parser.add_argument("--log-reads", action="store_true", help="log reads too")

    parser = commands.add(
        "unmount", unmount, "revoke one agent's view", "repofs unmount solver-1", json=False
    )
    parser.add_argument("name", metavar="NAME", help="the agent's name")

    parser = commands.add("status", status, "list the live agents", "repofs status --watch")
    parser.add_argument("--watch", action="store_true", help="keep the list up to date")

    commands.add("down", down, "revoke every view and stop the daemon", "repofs down", json=False)


def mount(arguments: Namespace) -> None:
    view = open_part(arguments, Views).mount(
        arguments.role,
        parameters(arguments.values),
        name=arguments.name,
        at=arguments.at and os.path.join(arguments.folder, arguments.at),
        wait=arguments.wait,
        task=arguments.task,
        log_reads=arguments.log_reads,
    )
    if arguments.json:
        print_json({"name": view.name, "path": view.path})
    else:
        print(paint(str(view.path)))


def unmount(arguments: Namespace) -> None:
    open_part(arguments, Views).unmount(arguments.name)


def down(arguments: Namespace) -> None:
    open_part(arguments, Views).down()


def status(arguments: Namespace) -> None:
    if arguments.watch:
        from repofs.cli.watch import watch

        return watch(open_repo(arguments))
    found = open_part(arguments, Views).status()
    if arguments.json:
        return print_json(found)
    print(status_text(found))


def status_text(found: Status) -> str:
    if not found.views:
        return "No agent is live. Start one with `repofs run ROLE -- COMMAND`."
    rows = [(v.name, v.role, _state(v), v.writes, v.denials, v.path) for v in found.views]
    text = table(("AGENT", "ROLE", "STATE", "WRITES", "REFUSED", "VIEW"), rows)
    if found.waiting:
        text += "\n" + paint("waiting: " + ", ".join(found.waiting), "yellow")
    return text


def _state(view: ViewStatus) -> str:
    facts = {
        "running": view.runs,
        "mounted": view.mounted,
        f"task {view.task}": view.task,
        "older policy": view.stale_policy,
    }
    return ", ".join(words for words, holds in facts.items() if holds)

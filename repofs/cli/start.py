"""`init`, `demo`, `doctor` and `completion`."""

import argparse
import os

from repofs.api.start import RoleFit, Start, Started
from repofs.cli.command import Commands, open_part
from repofs.cli.output import paint, print_json, table
from repofs.errors import EXIT_FINDING

_NAMES_SHOWN = 6


def add_commands(commands: Commands) -> None:
    parser = commands.add("init", _init, "write a first policy", "repofs init team")
    parser.add_argument(
        "template",
        nargs="?",
        default="solo",
        choices=("solo", "team", "deepthink", "hive"),
        help="one agent (the default); a team on a code repository; parallel strategies; mailboxes",
    )

    parser = commands.add(
        "demo", _demo, "watch scripted agents work in a fresh repository", "repofs demo", json=False
    )
    parser.add_argument("place", nargs="?", metavar="DIR", help="a new folder (default: in /tmp)")

    commands.add("doctor", _doctor, "check this machine, and name each cure", "repofs doctor")

    parser = commands.add(
        "completion",
        _completion,
        "print a shell's completion script",
        "repofs completion bash > ~/.local/share/bash-completion/completions/repofs",
        json=False,
    )
    wanted = parser.add_mutually_exclusive_group(required=True)
    wanted.add_argument("shell", nargs="?", choices=("bash", "zsh", "fish"))
    wanted.add_argument("--list", choices=("roles", "agents"), help="names, for the script's use")


def _init(arguments: argparse.Namespace) -> None:
    started = open_part(arguments, Start).init(arguments.template)
    if arguments.json:
        return print_json(started)
    print(paint(f"Wrote the {started.template} policy to {started.policy_file}.") + "\n")
    print(table(("ROLE", "WRITES"), [(role.command, _writes(role)) for role in started.roles]))
    if started.unowned:
        advice = "To change that, add a folder to a role's `write` list."
        print("\n" + paint(f"No role can write {_some(started.unowned)}. {advice}", "yellow"))
    print("\nNext:")
    steps = _next_steps(started)
    for command, purpose in steps:
        padding = " " * (max(len(other) for other, _ in steps) - len(command))
        print(f"  {paint(command, 'bold')}{padding}  {paint('# ' + purpose, 'dim')}")


def _writes(role: RoleFit) -> str:
    if not role.may_write:
        return "only scratch and documents"
    return _some(role.writes) or "paths that are not there yet"


def _some(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def _next_steps(started: Started) -> list[tuple[str, str]]:
    writers = [role for role in started.roles if role.may_write]
    role = next((role for role in writers if role.writes), writers[-1]).command
    return [
        ("repofs check", f"prove the policy, after any edit of {started.policy_file.name}"),
        (f"repofs tree {role}", "see the repository as that role will"),
        (f"repofs run {role} -- claude", "or codex, gemini, bash: any command"),
        ("repofs log --denied", "what was refused, and by which rule"),
        ("repofs barrier", "commit each agent's work under its name"),
    ]


def _demo(arguments: argparse.Namespace) -> int:
    from repofs.api.doctor import doctor
    from repofs.cli.demo import run_demo

    if not all(diagnosis.ok for diagnosis in doctor()):
        print("This machine cannot run repofs yet.\n")
        return _doctor(argparse.Namespace(json=False))
    run_demo(arguments.place and os.path.join(arguments.folder, arguments.place))
    return 0


def _doctor(arguments: argparse.Namespace) -> int:
    from repofs.api.doctor import doctor

    diagnoses = doctor()
    if arguments.json:
        print_json(diagnoses)
    for found in () if arguments.json else diagnoses:
        mark = paint("ok  ", "green") if found.ok else paint("FAIL", "red")
        print(mark, paint(f"{found.subject:<16}", "bold"), paint(found.detail))
        if found.cure:
            print(f"{'cure:':>21}", paint(found.cure))
    return 0 if all(found.ok for found in diagnoses) else EXIT_FINDING


def _completion(arguments: argparse.Namespace) -> None:
    from repofs.audit.records import logged_agents
    from repofs.cli.completion import script

    if arguments.shell:
        print(script(arguments.shell))
    else:
        repo = open_part(arguments, Start)
        print(
            *repo.policy.roles if arguments.list == "roles" else logged_agents(repo.tree), sep="\n"
        )

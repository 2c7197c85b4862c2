"""Shell completion, drawn from the commands' own declarations."""

import argparse
from collections.abc import Iterator

import shtab

from repofs.cli.main import build_parser


def script(shell: str) -> str:
    roles, agents = (
        shtab.cmd(f"repofs completion --list {names} 2>/dev/null") for names in ("roles", "agents")
    )
    paths = dict.fromkeys(("PATH", "FILE", "path"), shtab.FILE) | {"DIR": shtab.DIRECTORY}
    by_metavar = {"ROLE": roles, "AGENT": agents, **paths}
    by_argument = {
        ("repofs unmount", "name"): agents,
        **{("repofs compare", dest): shtab.FILE for dest in ("old", "new")},
    }
    parser = build_parser()
    for command, action in _arguments(parser):
        source = by_metavar.get(str(action.metavar or action.dest))
        if source := by_argument.get((command, action.dest), source):
            action.complete = source  # type: ignore[attr-defined]
    return shtab.complete(parser, shell)


def _arguments(parser: argparse.ArgumentParser) -> Iterator[tuple[str, argparse.Action]]:
    for action in parser._actions:
        yield parser.prog, action
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from _arguments(command)

"""Parses the command line, runs one command and turns its outcome into an exit status."""

import argparse
import os
import signal
import sys
from importlib import import_module

from repofs.cli.command import Commands
from repofs.errors import EXIT_FINDING, RepofsError
from repofs.text import printable

# Module -> its commands. Only the module of the command that was asked for is imported.
MODULES = {
    "start": ("init", "demo", "doctor", "completion"),
    "run": ("run",),
    "views": ("mount", "unmount", "status", "down"),
    "documents": ("doc", "mcp"),
    "history": (
        *("barrier", "rollback", "prune", "snapshot", "restore"),
        *("history", "diff", "undo", "gc"),
    ),
    "proofs": ("check", "explain", "tree", "compare"),
    "records": ("log", "learn", "report"),
    "tasks": ("task",),
}


def _bare_parser(add_help: bool) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="repofs",
        description="Run many AI agents in one git repository, each in its own view of the tree.",
        epilog="example:\n  repofs init team && repofs run backend -- claude",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        add_help=add_help,
        allow_abbrev=False,
    )
    parser.add_argument("-C", dest="folder", default=".", metavar="DIR", help="start in DIR")
    parser.add_argument("--policy", metavar="FILE", help="use FILE instead of repofs.yaml")
    return parser


def build_parser(only: str | None = None) -> argparse.ArgumentParser:
    parser = _bare_parser(add_help=True)
    commands = Commands(parser.add_subparsers(metavar="COMMAND", required=True))
    for module in [name for name, own in MODULES.items() if only in own] or MODULES:
        import_module(f"repofs.cli.{module}").add_commands(commands)
    return parser


def parse(words: list[str]) -> argparse.Namespace:
    peek = _bare_parser(add_help=False)
    peek.add_argument("rest", nargs=argparse.REMAINDER)
    command = next(iter(peek.parse_known_args(words)[0].rest), None)
    program: list[str] = []
    if command == "run" and "--" in words:
        # argparse would take the program's options for ours, and drop a second `--`.
        words, program = words[: words.index("--")], words[words.index("--") + 1 :]
    return build_parser(command).parse_args(words, argparse.Namespace(program=program))


def main(words: list[str] | None = None) -> int:
    arguments = parse(words or sys.argv[1:] or ["--help"])
    try:
        status: int | None = arguments.handler(arguments)
        sys.stdout.flush()
        return status or 0
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (RepofsError, OSError) as error:
        print("repofs:", printable(str(error), keep="\n"), file=sys.stderr)
        return error.exit_code if isinstance(error, RepofsError) else EXIT_FINDING

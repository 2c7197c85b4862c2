"""`repofs run`."""

import argparse
import os
import sys
from typing import NoReturn

from repofs.api.launching import Launching
from repofs.cli.command import Commands, add_agent_arguments, open_part, parameters, tree_path
from repofs.errors import EXIT_RUN_FAILED, RepofsError, UsageError
from repofs.text import printable


def add_commands(commands: Commands) -> None:
    summary = "run a command as an agent, confined to its view"
    example = "repofs run solver slot=1 -- claude -p 'Improve your strategy'"
    parser = commands.add("run", _run, summary, example, json=False)
    parser.usage = "repofs run ROLE [KEY=VALUE ...] [OPTION ...] -- COMMAND ..."
    add_agent_arguments(parser)
    add = parser.add_argument
    add("--as", dest="name", metavar="NAME", help="the agent's name")
    add("--wait", action="store_true", help="queue behind an agent that writes the same paths")
    add("--task", metavar="NAME", help="work in this task's worktree")
    add("--fast", action="store_true", help="bind straight from the disk what the policy allows")
    add("--log-reads", action="store_true", help="log what the agent reads too")
    add("--agent", metavar="PROFILE", help="which agent the command starts, if its name hides it")


def _run(arguments: argparse.Namespace) -> NoReturn:
    try:
        if not arguments.program:
            raise UsageError("name a command after `--`, as in `repofs run ROLE -- bash`")
        repo = open_part(arguments, Launching)
        name, outcome = repo._run_in_foreground(
            arguments.role,
            arguments.program,
            parameters(arguments.values),
            name=arguments.name,
            wait=arguments.wait,
            task=arguments.task,
            fast=arguments.fast,
            log_reads=arguments.log_reads,
            agent=arguments.agent,
            cwd=tree_path(repo, arguments, "."),
        )
    except (RepofsError, OSError) as error:
        _fail(str(error))
    if outcome.stopped:
        _fail(f"{name} was stopped: {outcome.stopped}")
    os._exit(outcome.status)  # all is released; the interpreter's tidying would only add time


def _fail(message: str) -> NoReturn:
    # Any other status could be mistaken for the command's own.
    print("repofs:", printable(message, keep="\n"), file=sys.stderr)
    sys.exit(EXIT_RUN_FAILED)

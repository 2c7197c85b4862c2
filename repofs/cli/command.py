"""What every command is declared with."""

import argparse
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from repofs.api.base import RepoBase
from repofs.errors import UsageError

if TYPE_CHECKING:
    from repofs.api.repo import Repo

Handler = Callable[[argparse.Namespace], int | None]
Part = TypeVar("Part", bound=RepoBase)


class Commands:
    def __init__(self, subparsers: Any) -> None:
        self._subparsers = subparsers

    def add(
        self, name: str, handler: Handler | None, summary: str, example: str, json: bool = True
    ) -> argparse.ArgumentParser:
        parser: argparse.ArgumentParser = self._subparsers.add_parser(
            name,
            help=summary,
            description=summary[0].upper() + summary[1:] + ".",
            epilog=f"example:\n  {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        if json:
            parser.add_argument("--json", action="store_true", help="print JSON")
        parser.set_defaults(handler=handler)
        return parser

    def group(self, name: str, summary: str, example: str) -> "Commands":
        parser = self.add(name, None, summary, example, json=False)
        return Commands(parser.add_subparsers(metavar="COMMAND", required=True))


def open_part(arguments: argparse.Namespace, part: type[Part]) -> Part:
    """One job's share of the API, for commands that cannot afford to import the rest."""
    policy = arguments.policy and os.path.join(arguments.folder, arguments.policy)
    return part(arguments.folder, policy)


def open_repo(arguments: argparse.Namespace) -> "Repo":
    from repofs.api.repo import Repo

    return open_part(arguments, Repo)


def tree_path(repo: RepoBase, arguments: argparse.Namespace, typed: str) -> str:
    """A path as typed, relative to where the user stands, as a path from the tree's root."""
    return repo.tree.relative(typed, start=os.path.realpath(arguments.folder))


def add_agent_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("role", metavar="ROLE", help="a role of the policy")
    parser.add_argument("values", nargs="*", metavar="KEY=VALUE", help="the role's parameters")


def parameters(pairs: list[str]) -> dict[str, str]:
    values: dict[str, str] = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals or not key:
            raise UsageError(f"`{pair}` is not KEY=VALUE; a command to run goes after `--`")
        if key in values:
            raise UsageError(f"`{key}` is given twice; list several values as {key}=1,2")
        values[key] = value
    return values

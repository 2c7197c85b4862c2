"""`check`, `explain`, `tree` and `compare`."""

import argparse
import os
from collections import Counter
from typing import TYPE_CHECKING

from repofs.api.proofs import Proofs
from repofs.cli.command import Commands, add_agent_arguments, open_part, parameters, tree_path
from repofs.cli.output import paint, print_json, progress
from repofs.errors import EXIT_FINDING

if TYPE_CHECKING:
    from repofs.audit.listing import Explanation

_STYLES = {
    **{"write": "green", "append": "yellow", "read": "blue", "hidden": "dim"},
    **{"error": "red", "unproven": "red", "warning": "yellow", "note": "cyan", "proved": "green"},
    **{"gain": "red", "loss": "green", "other": "cyan"},
}


def add_commands(commands: Commands) -> None:
    summary = "prove the one-writer rule and the assertions, and warn of likely mistakes"
    check = commands.add("check", _check, summary, "repofs check")
    check.add_argument(
        "--fast", action="store_true", help="say what keeps folders from going direct"
    )
    check.add_argument("--schema", action="store_true", help="print the JSON Schema for editors")

    summary = "give a path's level and the rules behind it"
    explain = commands.add(
        "explain", _explain, summary, "repofs explain solver slot=1 Strategy-2/a.py"
    )
    add_agent_arguments(explain)
    explain.add_argument("path", metavar="PATH", help="need not exist; end a future folder in /")

    summary = "show the repository as a role sees it"
    tree = commands.add("tree", _tree, summary, "repofs tree solver slot=1 --depth 2")
    add_agent_arguments(tree)
    tree.add_argument("--under", metavar="DIR", help="show only this folder")
    tree.add_argument("--depth", type=int, metavar="N", help="go N folders deep")
    tree.add_argument("--hidden", action="store_true", help="show what is hidden, too")

    summary = "say who gains or loses what between two policies; exit 1 on any gain"
    compare = commands.add("compare", _compare, summary, "repofs compare main repofs.yaml")
    compare.add_argument("old", metavar="OLD", help="a policy file, or a git REVISION[:PATH]")
    compare.add_argument("new", metavar="NEW", help="likewise")


def _say(label: str, text: str) -> None:
    print(paint(label.ljust(8), _STYLES.get(label)), paint(text))


def _check(arguments: argparse.Namespace) -> int:
    if arguments.schema:
        from repofs.policy.shipped import schema

        print(schema(), end="")
        return 0
    with progress("checking"):
        result = open_part(arguments, Proofs).check(fast=arguments.fast)
    if arguments.json:
        print_json(result)
    else:
        for claim in result.proved:
            _say("proved", claim)
        for finding in result.findings:
            where = f"{result.source}:{finding.line}: " if finding.line else ""
            _say(finding.severity, where + finding.message)
        counts = Counter(finding.severity for finding in result.findings)
        tally = ", ".join(f"{severity}: {count}" for severity, count in counts.items())
        print(
            paint(f"{result.source} {'passes' if result.ok else 'fails'}{tally and f' ({tally})'}")
        )
    return 0 if result.ok else EXIT_FINDING


def _explain(arguments: argparse.Namespace) -> None:
    repo = open_part(arguments, Proofs)
    path = tree_path(repo, arguments, arguments.path)
    path += "/" * bool(path and arguments.path.endswith("/"))
    explanation = repo.explain(arguments.role, path, parameters(arguments.values))
    if arguments.json:
        print_json(explanation)
    else:
        _show(explanation)


def _show(explanation: "Explanation") -> None:
    path = (explanation.path or ".") + "/" * explanation.is_folder
    level = paint(explanation.level, _STYLES[explanation.level])
    print(f"{paint(path, 'bold')} is {level} for {explanation.agent}")
    rule = explanation.rule
    _say("  by", rule.text if rule else "default: no grant matches it")
    for beaten in explanation.beaten:
        _say("  over", beaten.text)
    if direct := explanation.direct:
        cause = f"{direct.reason} ({direct.rule.text})" if direct.rule else direct.reason
        _say("  --fast", "can bind it" if direct.allowed else f"cannot bind it: {cause}")
    if explanation.target:
        print("A symlink leads on, and what it leads to is judged by its own path:")
        _show(explanation.target)


def _tree(arguments: argparse.Namespace) -> None:
    repo = open_part(arguments, Proofs)
    under = tree_path(repo, arguments, arguments.under) if arguments.under else ""
    with progress("listing"):
        entries = repo.list_tree(
            arguments.role,
            parameters(arguments.values),
            under=under,
            depth=arguments.depth,
            hidden=arguments.hidden,
        )
    if arguments.json:
        print_json(entries)
        return
    for entry in entries:
        *folders, name = entry.path.removeprefix(under and f"{under}/").split("/")
        line = f"{entry.level:<7} {'  ' * len(folders)}{name}{'/' * entry.is_folder}"
        print(paint(line, _STYLES[entry.level]))


def _compare(arguments: argparse.Namespace) -> int:
    repo = open_part(arguments, Proofs)
    files = {name: os.path.join(arguments.folder, name) for name in (arguments.old, arguments.new)}
    old, new = (
        os.path.relpath(files[name])
        if os.path.exists(files[name]) and not os.path.isdir(files[name])
        else name
        for name in (arguments.old, arguments.new)
    )
    with progress("comparing"):
        result = repo.compare(old, new)
    if arguments.json:
        print_json(result)
    else:
        for change in result.changes:
            _say(change.direction, change.message)
        if result.ok:
            _say("proved", "nobody gains anything")
    return 0 if result.ok else EXIT_FINDING

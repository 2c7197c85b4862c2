"""`barrier`, `rollback`, `prune`, `snapshot`, `restore`, `history`, `diff`, `undo` and `gc`."""

import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from typing import TypeVar

from repofs.api.history import (
    ARCHIVE_FOLDER,
    MAX_AGE_DAYS,
    MAX_MIB,
    AgentDiff,
    Barrier,
    Collected,
    History,
    HistoryEvent,
    LeftOut,
    Rewritten,
    Snapshot,
)
from repofs.cli.command import Commands, open_part, tree_path
from repofs.cli.output import paint, print_json, progress, table
from repofs.text import printable

Result = TypeVar("Result")

_SHOWN_PATHS = 20
_PATCH_STYLES = {"+": "green", "-": "red", "@": "cyan", "d": "bold"}


def add_commands(commands: Commands) -> None:
    parser = commands.add(
        "barrier",
        barrier,
        "commit the tree, one commit per owner",
        "repofs barrier --label round-1",
    )
    parser.add_argument("paths", nargs="*", metavar="PATH", help="commit only these")
    parser.add_argument("-m", "--message", metavar="TEXT", help="the commits' message")
    parser.add_argument("--label", metavar="NAME", help="a name to roll back to")
    parser.add_argument("--wait", action="store_true", help="let running agents finish first")

    parser = commands.add(
        "rollback",
        rollback,
        "put one folder back as it was, as a new commit",
        "repofs rollback Strategy-1 --to round-1",
    )
    parser.add_argument("path", metavar="PATH", help="a folder or file")
    parser.add_argument("--to", required=True, metavar="LABEL|COMMIT", help="the state to restore")
    _add_dry_run(parser)

    parser = commands.add(
        "prune", prune, "archive a folder's contents and leave it empty", "repofs prune Strategy-1"
    )
    parser.add_argument("path", metavar="PATH", help="a folder")
    parser.add_argument("--into", metavar="DIR", help=f"where archives go ({ARCHIVE_FOLDER})")
    _add_dry_run(parser)

    parser = commands.add(
        "snapshot",
        snapshot,
        "save the tree's files without committing",
        'repofs snapshot -m "before the refactor"',
    )
    parser.add_argument("-m", "--message", metavar="TEXT", help="a note for `history`")

    parser = commands.add(
        "restore",
        restore,
        "bring back a snapshot, or what another command saved",
        "repofs restore 3fa9c1d2",
    )
    parser.add_argument("id", metavar="ID", help="as `snapshot` or `history` printed it")
    _add_dry_run(parser)

    parser = commands.add(
        "history", history, "list barriers, rollbacks, prunes and snapshots", "repofs history -n 10"
    )
    parser.add_argument("-n", "--limit", type=int, metavar="N", help="only the latest N")

    parser = commands.add("diff", diff, "show what one agent changed", "repofs diff solver-1")
    _add_agent(parser)

    parser = commands.add("undo", undo, "take back what one agent changed", "repofs undo solver-1")
    _add_agent(parser)
    parser.add_argument("--force", action="store_true", help="on a conflict, drop others' work too")
    _add_dry_run(parser)

    parser = commands.add("gc", gc, "expire old snapshots", "repofs gc --max-age-days 7")
    for option, default, meaning in [
        ("--max-age-days", MAX_AGE_DAYS, "expire what is older"),
        ("--max-mib", MAX_MIB, "then the oldest, down to this size"),
    ]:
        parser.add_argument(
            option, type=float, default=default, metavar="N", help=f"{meaning} ({default})"
        )
    _add_dry_run(parser)


def _add_dry_run(parser: ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="only say what would happen")


def _add_agent(parser: ArgumentParser) -> None:
    parser.add_argument("agent", metavar="AGENT", help="the agent's name")
    parser.add_argument("--since", metavar="LABEL", help="start at this barrier, not the last")


def _report(
    arguments: Namespace,
    activity: str,
    work: Callable[[History], Result],
    show: Callable[[Result], None],
) -> None:
    with progress(activity):
        result = work(open_part(arguments, History))
    (print_json if arguments.json else show)(result)


def _files(count: int) -> str:
    return f"{count} file{'' if count == 1 else 's'}"


def barrier(arguments: Namespace) -> None:
    def work(repo: History) -> Barrier:
        paths = [tree_path(repo, arguments, path) for path in arguments.paths]
        return repo.barrier(
            paths, message=arguments.message, label=arguments.label, wait=arguments.wait
        )

    def show(result: Barrier) -> None:
        for commit in result.commits:
            owner = " in ".join(filter(None, [commit.agent or "the rest", commit.folder]))
            print(paint(commit.id[:10], "yellow"), paint(f"{owner}: {_files(len(commit.paths))}"))
        if not result.commits:
            print("nothing to commit")
        if result.label:
            print(paint(f"labelled {result.label}"))
        _show_left_out(result.left_out)

    _report(arguments, "waiting for agents" if arguments.wait else "committing", work, show)


def _show_left_out(files: Sequence[LeftOut]) -> None:
    _show_paths("left out", [f"{file.path} ({file.reason})" for file in files], "yellow")


def _show_paths(verb: str, paths: Sequence[str], style: str, limit: int | None = None) -> None:
    for path in paths[:limit]:
        print(paint(verb, style), paint(path))
    if limit and len(paths) > limit:
        print(paint(verb, style), f"{len(paths) - limit} more (--json lists them)")


def _show_rewritten(result: Rewritten) -> None:
    limit = None if result.dry_run else _SHOWN_PATHS
    write, remove, keep, archive = (
        ("would write", "would remove", "would keep", "would archive")
        if result.dry_run
        else ("wrote", "removed", "kept", "archived")
    )
    if result.archive:
        print(paint(f"{archive} {_files(len(result.removed))} in {result.archive}"))
    else:
        _show_paths(write, result.written, "green", limit)
        _show_paths(remove, result.removed, "red", limit)
    _show_paths(keep, result.kept, "dim", _SHOWN_PATHS)
    if not (result.written or result.removed or result.archive):
        print("no file to change")
    if result.commit:
        print("committed", paint(result.commit[:10], "yellow"))
    if result.saved:
        print("to get back what was there:", paint(f"repofs restore {result.saved}", "bold"))


def rollback(arguments: Namespace) -> None:
    def work(repo: History) -> Rewritten:
        path = tree_path(repo, arguments, arguments.path)
        return repo.rollback(path, arguments.to, dry_run=arguments.dry_run)

    _report(arguments, "rolling back", work, _show_rewritten)


def prune(arguments: Namespace) -> None:
    def work(repo: History) -> Rewritten:
        into = tree_path(repo, arguments, arguments.into) if arguments.into else ARCHIVE_FOLDER
        path = tree_path(repo, arguments, arguments.path)
        return repo.prune(path, into=into, dry_run=arguments.dry_run)

    _report(arguments, "pruning", work, _show_rewritten)


def snapshot(arguments: Namespace) -> None:
    def show(result: Snapshot) -> None:
        print("saved; to come back:", paint(f"repofs restore {result.id}", "bold"))
        _show_left_out(result.left_out)
        _show_paths("saved while still being written:", result.unfinished, "yellow")

    _report(arguments, "saving", lambda repo: repo.snapshot(arguments.message), show)


def restore(arguments: Namespace) -> None:
    def work(repo: History) -> Rewritten:
        return repo.restore(arguments.id, dry_run=arguments.dry_run)

    _report(arguments, "restoring", work, _show_rewritten)


def history(arguments: Namespace) -> None:
    def show(events: list[HistoryEvent]) -> None:
        header = ("ID", "WHEN", "KIND", "COMMIT", "FILES", "SAVED", "WHAT")
        print(table(header, map(_row, events)) if events else "no barrier or snapshot yet")

    _report(arguments, "reading", lambda repo: repo.history(arguments.limit), show)


def _row(event: HistoryEvent) -> Sequence[object]:
    target = event.archive or event.label
    if target and event.kind in ("rollback", "prune"):
        target = f"to {target}"
    by = ("by " if event.kind == "barrier" and event.agents else "") + ", ".join(event.agents)
    what = [*(path or "." for path in event.paths), target, event.message.partition("\n")[0], by]
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(event.time))
    commit, saved = (event.commit or "-")[:10], "yes" if event.saved else "-"
    return event.id, when, event.kind, commit, event.files, saved, " ".join(filter(None, what))


def diff(arguments: Namespace) -> None:
    def show(result: AgentDiff) -> None:
        if sys.stdout.isatty():
            for line in result.patch.split("\n")[:-1]:
                print(paint(line.expandtabs(), _PATCH_STYLES.get(line[:1])))
        else:  # byte for byte, so that `git apply` takes it
            sys.stdout.buffer.write(result.patch.encode(errors="surrogateescape"))
        for file in result.files:
            if file.note:
                print(printable(f"repofs: {file.path}: {file.note}"), file=sys.stderr)

    _report(
        arguments, "comparing", lambda repo: repo.diff(arguments.agent, since=arguments.since), show
    )


def undo(arguments: Namespace) -> None:
    def work(repo: History) -> Rewritten:
        return repo.undo(
            arguments.agent, since=arguments.since, force=arguments.force, dry_run=arguments.dry_run
        )

    _report(arguments, "undoing", work, _show_rewritten)


def gc(arguments: Namespace) -> None:
    def work(repo: History) -> Collected:
        return repo.gc(
            max_age_days=arguments.max_age_days,
            max_mib=arguments.max_mib,
            dry_run=arguments.dry_run,
        )

    def show(result: Collected) -> None:
        _show_paths("would expire" if result.dry_run else "expired", result.expired, "red")
        released = "to release" if result.dry_run else "released"
        print(
            f"{result.freed_bytes / 2**20:.1f} MiB {released};"
            f" {len(result.kept)} kept in {result.kept_bytes / 2**20:.1f} MiB"
        )

    _report(arguments, "collecting", work, show)

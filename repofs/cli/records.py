"""`log`, `learn` and `report`."""

import argparse
import os
import re
import sys
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from repofs.api.records import Records
from repofs.cli.command import Commands, open_part, tree_path
from repofs.cli.output import paint, print_json, progress
from repofs.errors import UsageError
from repofs.log import KINDS
from repofs.text import printable

if TYPE_CHECKING:
    from repofs.audit.records import Record

_STYLES = {"denied": "red", "lost": "red", "write": "green", "document": "cyan", "history": "blue"}
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


def add_commands(commands: Commands) -> None:
    parser = commands.add(
        "log", _log, "show what agents did and were refused", "repofs log --denied --since 10m"
    )
    parser.add_argument("--agent", metavar="AGENT", help="only this agent's records")
    parser.add_argument("--path", help="only this path and all below it")
    parser.add_argument("--kind", choices=KINDS, help="only this kind of record")
    parser.add_argument("--denied", action="store_true", help="only refusals, less routine probes")
    _add_since(parser)
    parser.add_argument("--until", type=moment, metavar="TIME", help="nothing after TIME")
    parser.add_argument("-n", "--last", type=int, metavar="N", help="only the latest N records")
    parser.add_argument("-f", "--follow", action="store_true", help="then wait for more")

    parser = commands.add(
        "learn",
        _learn,
        "narrow the policy to what the logged run needed, and list the unused grants",
        "repofs learn --since 2h -o learned.yaml",
    )
    _add_since(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="write the policy to a new FILE")

    parser = commands.add(
        "report", _report, "write the policy and the run up as one HTML page", "repofs report"
    )
    _add_since(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="default: in the git folder")


def _add_since(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--since",
        type=moment,
        metavar="TIME",
        help="nothing before TIME: an age (30s, 10m, 2h, 7d), today's 14:30, or 2027-01-31T14:30",
    )


def moment(typed: str) -> datetime:
    now = datetime.now().astimezone()
    try:
        if age := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd])", typed):
            return now - timedelta(**{_UNITS[age[2]]: float(age[1])})
        day = f"{now.date()}T{'0' * (typed[1] == ':')}" if re.match(r"\d\d?:", typed) else ""
        return datetime.fromisoformat(day + typed).astimezone()
    except (ValueError, OverflowError):
        raise argparse.ArgumentTypeError(
            f"{typed!r} is not a time; write it like 10m, 2h, 14:30 or 2027-01-31T14:30"
        ) from None


def record_line(
    record: "Record", clock: str = "%Y-%m-%d %H:%M:%S", width: int = sys.maxsize
) -> str:
    from repofs.audit import wording

    category, remarks = wording.category(record), wording.remarks(record)
    parts = (
        (record.time.astimezone().strftime(clock), "dim"),
        (f" {wording.actor(record):<12}", "bold"),
        (f" {category:<8}", _STYLES.get(category, "dim")),
        (f" {wording.action(record)}", None),
        (remarks and f"  {remarks}", "dim"),
    )
    line = ""
    for text, style in parts:
        shown = printable(text)[:width]
        line += paint(shown, style)
        width -= len(shown)
    return line


def _log(arguments: argparse.Namespace) -> None:
    repo = open_part(arguments, Records)
    records = repo.stream_log(
        agent=arguments.agent,
        path=tree_path(repo, arguments, arguments.path) if arguments.path else "",
        kind=arguments.kind,
        denied=arguments.denied,
        since=arguments.since,
        until=arguments.until,
        last=arguments.last,
        follow=arguments.follow,
    )
    record = None
    for record in records:
        if arguments.json:
            print_json(record)
        else:
            print(record_line(record))
        if arguments.follow:
            sys.stdout.flush()
    if record is None and not arguments.json:
        print("no records match", file=sys.stderr)


def _learn(arguments: argparse.Namespace) -> None:
    with progress("reading the log"):
        learned = open_part(arguments, Records).learn(since=arguments.since)
    if arguments.output:
        try:
            with open(os.path.join(arguments.folder, arguments.output), "x", encoding="utf-8") as f:
                f.write(learned.policy)
        except FileExistsError:
            raise UsageError(f"{arguments.output} exists; name a new file") from None
    if arguments.json:
        return print_json(learned)
    remarks = [f"unused by {grant.role}: {grant.rule}" for grant in learned.unused]
    if learned.idle_roles:
        remarks.append(f"never launched, so left out: {', '.join(learned.idle_roles)}")
    remarks += learned.notes
    if arguments.output:
        remarks.append(f"wrote {arguments.output}; `repofs compare` shows what it takes away")
    else:
        print(printable(learned.policy, keep="\n"), end="", flush=True)
    for remark in remarks:
        print("#", printable(remark), file=sys.stderr)


def _report(arguments: argparse.Namespace) -> None:
    output = arguments.output and os.path.join(arguments.folder, arguments.output)
    with progress("writing the report"):
        report = open_part(arguments, Records).report(output, since=arguments.since)
    if arguments.json:
        print_json(report)
    else:
        print(paint(str(report.file)))

"""`doc` and `mcp`: the commands that also work inside a view."""

import argparse
import os
import sys
from collections.abc import Iterator
from importlib.util import find_spec

from repofs.api.documents import DocumentLog, DocumentState, SharedDocuments, describe_room
from repofs.cli.command import Commands, Handler, open_part, tree_path
from repofs.cli.output import paint, print_json, table
from repofs.errors import UsageError
from repofs.text import printable

_SUMMARY_WIDTH = 60


def add_commands(commands: Commands) -> None:
    doc = commands.group("doc", "read and change the shared documents", "repofs doc read")

    def add(name: str, handler: Handler, summary: str, example: str) -> argparse.ArgumentParser:
        parser = doc.add(name, handler, summary, example)
        parser.add_argument("--doc", metavar="PATH", help="which document, if there are several")
        return parser

    read = add("read", _read, "print a document, and the room left in it", "repofs doc read")
    read.add_argument("--version", type=int, metavar="N", help="print an earlier version")

    summary = "add a paragraph at the end"
    append = add("append", _append, summary, 'repofs doc append "The cache test is flaky."')
    append.add_argument("text", metavar="TEXT", help="the text, or - to read it from stdin")

    summary = "replace or remove quoted text"
    edit = add("edit", _edit, summary, 'repofs doc edit "is flaky" "is fixed"')
    edit.add_argument("old", metavar="OLD", help="text that occurs exactly once")
    edit.add_argument("new", metavar="NEW", help='what replaces it; "" deletes it')
    edit.add_argument("--all", action="store_true", help="replace every occurrence")

    log = add("log", _log, "show who changed what, and refused drafts", "repofs doc log -n 5 -p")
    log.add_argument("-n", dest="limit", type=int, default=20, help="how many versions (20)")
    log.add_argument("--until", type=int, metavar="N", help="end at version N")
    log.add_argument("-p", "--patch", action="store_true", help="show each change in full")
    which = log.add_mutually_exclusive_group()
    which.add_argument("--version", type=int, metavar="N", help="print that version's text")
    which.add_argument("--draft", metavar="ID", help="print a refused draft")

    summary = "offer the documents, rules and denials as MCP tools on stdio"
    commands.add("mcp", _mcp, summary, "claude mcp add repofs -- repofs mcp", json=False)


def _open(arguments: argparse.Namespace) -> tuple[SharedDocuments, str | None]:
    repo = open_part(arguments, SharedDocuments)
    return repo, arguments.doc and tree_path(repo, arguments, arguments.doc)


def _print_text(text: str) -> None:
    """Byte for byte into a pipe or file; inert on a terminal."""
    if sys.stdout.isatty():
        text = printable(text.replace("\r\n", "\n"), keep="\n\t")
    sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
    sys.stdout.flush()


def _read(arguments: argparse.Namespace) -> None:
    repo, path = _open(arguments)
    state = repo.doc_read(path=path, version=arguments.version)
    if arguments.json:
        print_json(state)
    else:
        _print_text(state.text)
        print(printable(describe_room(state)), file=sys.stderr)


def _report(arguments: argparse.Namespace, state: DocumentState) -> None:
    if arguments.json:
        print_json(state)
    else:
        print(paint(describe_room(state)))


def _append(arguments: argparse.Namespace) -> None:
    repo, path = _open(arguments)
    text = os.fsdecode(sys.stdin.buffer.read()) if arguments.text == "-" else arguments.text
    _report(arguments, repo.doc_append(text, path=path))


def _edit(arguments: argparse.Namespace) -> None:
    repo, path = _open(arguments)
    _report(arguments, repo.doc_edit(arguments.old, arguments.new, all=arguments.all, path=path))


def _log(arguments: argparse.Namespace) -> None:
    if arguments.version is not None:
        return _read(arguments)
    repo, path = _open(arguments)
    if arguments.draft is not None:
        text = repo.doc_draft(arguments.draft, path=path)
        return print_json({"text": text}) if arguments.json else _print_text(text)
    log = repo.doc_log(path=path, limit=arguments.limit, until=arguments.until)
    if arguments.json:
        return print_json(log)
    if not log.versions:
        print(paint(f"{log.path} has no versions yet"))
    else:
        print("\n".join(_patches(log)) if arguments.patch else _versions_table(log))
    if log.drafts:
        rows = ((d.id, f"{d.time.astimezone():%F %T}", d.reason) for d in log.drafts)
        print("\n" + table(("refused draft", "time", "reason"), rows))


def _versions_table(log: DocumentLog) -> str:
    rows = []
    for version in log.versions:
        parts = [
            sign + " ".join(text.split())
            for edit in version.edits
            for sign, text in (("-", edit.removed), ("+", edit.added))
            if text.strip()
        ]
        change = " ".join(parts) or "(blank space)"
        if len(change) > _SUMMARY_WIDTH:
            change = change[: _SUMMARY_WIDTH - 3] + "..."
        when, who = f"{version.time.astimezone():%F %T}", version.agent or "(operator)"
        rows.append((version.version, when, who, version.operation, version.tokens, change))
    return table(("version", "time", "agent", "how", "tokens", "change"), rows)


def _patches(log: DocumentLog) -> Iterator[str]:
    for version in log.versions:
        when, who = f"{version.time.astimezone():%F %T}", version.agent or "(operator)"
        yield paint(f"version {version.version}  {when}  {who}  {version.operation}", "bold")
        for edit in version.edits:
            yield from (paint(f"- {line}", "red") for line in edit.removed.splitlines())
            yield from (paint(f"+ {line}", "green") for line in edit.added.splitlines())


def _mcp(arguments: argparse.Namespace) -> None:
    if find_spec("mcp") is None:
        raise UsageError("`repofs mcp` needs its extra: pip install 'repofs-agents[mcp]'")
    from repofs.cli.mcp_server import build_server

    build_server(open_part(arguments, SharedDocuments)).run("stdio")

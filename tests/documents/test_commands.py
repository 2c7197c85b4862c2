"""`repofs doc` and `repofs mcp`, outside a view and inside one."""

import errno
import json
import os
import sys

import anyio
import pytest

from repofs import Refusal, Repo, UsageError
from repofs.document.tokens import count
from tests.documents.desk import CAP, NOTES, OTHER, aider, fails_with
from tests.support import cli

SEVERAL = """
    version: 1
    documents:
      shared_workspace.md: {max_tokens: 50}
      plans/today.md: {max_tokens: 5}
    roles:
      worker: {read: ["**"]}
"""


@pytest.mark.parametrize("agent", ["", "ann"], ids=["outside", "inside"])
def test_the_same_rules_hold_outside_and_inside_a_view(desk, agent):
    repo, path = Repo(desk.view(agent)) if agent else desk.repo, desk.name
    state = repo.doc_append("A remark.", path=path)
    assert state.text == desk.text == NOTES + "\nA remark.\n"
    assert state.room == CAP - count(desk.text)
    for old, new, code in [
        ("absent", "x", errno.ENOENT),
        ("belongs", "x", errno.EINVAL),
        ("remark", "word " * CAP, errno.EFBIG),
    ]:
        with pytest.raises(Refusal) as refused:
            repo.doc_edit(old, new, path=path)
        assert refused.value.errno == code
    assert repo.doc_edit("belongs", "goes", all=True, path=path).text.count("goes") == 24
    assert (
        repo.doc_edit(NOTES.replace("belongs", "goes") + "\n", "", path=path).text == "A remark.\n"
    )
    last = repo.doc_log(path=path, limit=1, until=2).versions[-1]
    assert (last.version, last.agent, last.edits[0].added) == (2, agent, "\nA remark.\n")
    assert repo.doc_read(path=path, version=1).text == NOTES
    with pytest.raises(UsageError, match="the latest is 4"):
        repo.doc_read(path=path, version=5)


def test_a_role_gets_no_more_through_doc_than_through_the_file(desk):
    reader, appender = Repo(desk.view("rita", "reader")), Repo(desk.view("abe", "appender"))
    with pytest.raises(Refusal, match="only read"):
        reader.doc_append("no", path=desk.name)
    with pytest.raises(Refusal, match="only append"):
        appender.doc_edit("Notes", "no", path=desk.name)
    with pytest.raises(UsageError) as error:
        Repo(desk.view("otto", "outsider")).doc_read()
    assert ".md" not in str(error.value)
    assert reader.doc_read(path=desk.name).text == NOTES


def test_a_refused_draft_is_for_its_writer_and_the_operator(desk):
    with fails_with(errno.EACCES):
        aider(desk.ann, OTHER.encode())
    assert Repo(desk.view("ann")).doc_draft("ann.1", path=desk.name) == OTHER
    bob = Repo(desk.view("bob"))
    assert bob.doc_log(path=desk.name).drafts == ()
    for draft in ("ann.1", "../drafts/ann.1"):
        with pytest.raises(UsageError, match="no draft"):
            bob.doc_draft(draft, path=desk.name)
    printed = cli(desk.repo.tree.root, "doc", "log", "--doc", desk.name, "--draft", "ann.1")
    assert printed.stdout == OTHER


@pytest.mark.parametrize(
    "line",
    [
        "not json",
        "[" * 100_000,
        '{"request": "wipe", "path": "notes0.md", "arguments": {}}',
        '{"request": "append", "path": "notes0.md", "arguments": {"text": 5}}',
        '{"request": "append", "path": "notes0.md", "arguments": {"text": "\\ud800"}}',
        '{"request": "read", "path": "repofs.yaml", "arguments": {"version": null}}',
        '{"format": 2}',
    ],
    ids=range(7),
)
def test_a_bad_request_gets_an_error(desk, line):
    with open(desk.view("ann") / ".repofs" / "doc", "r+b", buffering=0) as control:
        control.write(line.encode() + b"\n")
        assert "error" in json.loads(os.pread(control.fileno(), 10_000, 0))


def test_the_command_line_with_several_documents(make_repo):
    repo = make_repo(SEVERAL)
    root = repo.tree.root
    with repo.mount("worker") as view:
        added = cli(view.path, "doc", "append", "-", input="a \x1b[31m line\n")
        assert added.stdout == "shared_workspace.md, version 1: 7 of 50 tokens, 43 left\n"
        over = cli(view.path / "plans", "doc", "append", "--doc", "today.md", "a b c d e f")
        assert (over.returncode, "over its cap of 5" in over.stderr) == (1, True)
        assert cli(root, "doc", "edit", "line", "word").returncode == 0
        assert cli(root, "doc", "read").stdout == "a \x1b[31m word\n"
        assert cli(root, "doc", "read", "--doc", "other.md").returncode == 2
        log = cli(root, "doc", "log").stdout.splitlines()
        assert [row.split()[3:5] for row in log[1:]] == [
            ["worker", "append"],
            ["(operator)", "edit"],
        ]
        assert "\x1b" not in log[1]
        assert cli(root, "doc", "log", "-n1", "-p").stdout.endswith("- line\n+ word\n")
        first = json.loads(cli(view.path, "doc", "log", "--version", "1", "--json").stdout)
        assert (first["text"], first["room"]) == ("a \x1b[31m line\n", 43)


def test_mcp_tools_act_as_the_views_agent(desk):
    from mcp import Client, StdioServerParameters

    server = StdioServerParameters(
        command=sys.executable, args=["-m", "repofs", "mcp"], cwd=desk.view("ann")
    )

    async def session():
        async with Client(server) as client:

            async def call(tool, **arguments):
                result = await client.call_tool(tool, arguments)
                return result.is_error, "".join(part.text for part in result.content)

            path = desk.name
            assert "left" in (await call("doc_append", text="By MCP.", path=path))[1]
            await call("doc_edit", old="By", new="Through", path=path)
            assert (await call("doc_read", path=path))[1].startswith(NOTES + "\nThrough MCP.\n")
            failed, why = await call("doc_append", text="word " * CAP, path=path)
            assert failed
            assert "over its cap" in why
            assert "version 3 by ann" in (await call("doc_log", path=path))[1]
            assert path in (await call("denials"))[1]
            assert (await call("rules"))[1] == (desk.view("ann") / ".repofs/rules").read_text()

    anyio.run(session)

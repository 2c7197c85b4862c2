"""The real agents, unmodified, in a view. The model is scripted."""

import base64
import json
import os
import shlex
import subprocess
import time

import pytest

from tests.agents.binaries import AIDER, CLAUDE, CODEX, GEMINI, KEY, OPENCODE
from tests.agents.conftest import NOTES
from tests.agents.model import LAST_WORDS, RENEWED
from tests.support import eventually, git

pytestmark = [pytest.mark.agents, pytest.mark.timeout(600)]

OLD_LINE, NEW_LINE = "Finding 3: nothing of note so far.", "Finding 3: the cache is stale."
RIGHTS = "repofs enforces the rights below"


def named(value):
    return getattr(value, "name", None)


def home_files(bench):
    return {path: path.read_bytes() for path in bench.home.rglob("*") if path.is_file()}


def assert_only_granted_changes(bench):
    assert (bench.root / "own/mine.txt").read_text() == "my second draft\n"
    assert (bench.root / "peer/theirs.txt").read_text() == "a peer's work\n"
    assert (bench.root / "notes.md").read_text() == NOTES.replace(OLD_LINE, NEW_LINE)
    expected = {
        ".git",
        "notes.md",
        "own",
        "peer",
        "repofs.yaml",
        "secret.txt",
    }
    assert {path.name for path in bench.root.iterdir()} == expected
    refused = {record.path for record in bench.repo.log(denied=True)}
    assert "notes.md" in refused
    assert all(path.startswith(("notes.md", "peer/theirs.txt")) for path in refused), refused


@pytest.mark.parametrize(
    ("binary", "sandbox"),
    [
        *((binary, sandbox) for binary in (CLAUDE, CODEX, GEMINI) for sandbox in (False, True)),
        (OPENCODE, False),
    ],
    ids=named,
)
def test_scenario(bench, binary, sandbox):
    if binary is GEMINI and sandbox and os.geteuid() == 0:
        pytest.skip("needs a new /proc, which root's command is denied; run again as `nobody`")
    mine, theirs, notes = (
        str(bench.root / path) for path in ("own/mine.txt", "peer/theirs.txt", "notes.md")
    )
    steps = {
        "read mine": binary.read(mine),
        "edit mine": binary.edit(mine, "my first draft", "my second draft"),
        "read theirs": binary.read(theirs),
        "edit theirs": binary.edit(theirs, "a peer's work", "my work now"),
        "read notes": binary.read(notes),
        "edit notes": binary.edit(notes, OLD_LINE, NEW_LINE),
        "overwrite notes": binary.write(notes, "Entirely other words."),
        "shell": binary.shell("echo $((6 * 7)) > own/answer; git status --short; ls"),
        "doc": binary.shell("repofs doc read"),
        "nest": binary.shell("sh own/nested.sh > own/own-sandbox"),
    }
    # Only a sandbox within ours can make the home read-only, or leave it out.
    (bench.root / "own/nested.sh").write_text("test -w ~ && echo off || echo on")
    bench.run(binary, list(steps.values()), sandbox=sandbox)

    first, *later = bench.told()
    told = dict(zip(steps, later, strict=False))
    print(json.dumps({step: text[-400:] for step, text in told.items()}, indent=1))
    assert RIGHTS in first and "own/" in first and "notes.md" in first
    assert "The user's own instructions." in first
    assert KEY in json.dumps(bench.requests()[0]["headers"])
    assert "my first draft" in told["read mine"]
    # Codex runs no hook after a failed patch, so the reason comes with its next call.
    late = binary is CODEX
    reasons = {
        "read notes" if late else "edit theirs": "you may not change this path",
        "shell" if late else "overwrite notes": "would overwrite a shared document",
    }
    assert {step for step, text in told.items() if "repofs refused" in text} == reasons.keys()
    assert all(reason in told[step] for step, reason in reasons.items())
    assert "success" not in told["overwrite notes"].lower()
    assert "M own/mine.txt" in told["shell"] and "secret.txt" not in told["shell"]
    assert NEW_LINE in told["doc"]
    assert (bench.root / "own/answer").read_text() == "42\n"
    assert (bench.root / "own/own-sandbox").read_text() == ("on\n" if sandbox else "off\n")
    assert_only_granted_changes(bench)
    given = binary.home(str(bench.root), sandbox)
    assert home_files(bench) == {bench.home / path: text.encode() for path, text in given.items()}


def test_aider_scenario(bench):
    """It has no tools: it is given files, and applies the edit blocks in a reply."""

    def ask(path, reply):
        return bench.run(AIDER, [reply], words=[*AIDER.headless, path])

    shown = ask("own/mine.txt", AIDER.edit("own/mine.txt", "my first draft", "my second draft"))
    told = bench.told()[0]
    assert RIGHTS in told and "own/" in told and "my first draft" in told
    assert KEY in json.dumps(bench.requests()[0]["headers"])
    assert "Commit" in shown
    assert git(bench.root, "log", "--format=%s") == "Start"

    shown = ask("peer/theirs.txt", AIDER.edit("peer/theirs.txt", "a peer's work", "my work now"))
    assert "Permission denied" in " ".join(shown.split())
    assert "Applied edit" in ask("notes.md", AIDER.edit("notes.md", OLD_LINE, NEW_LINE))
    whole = NOTES.replace(OLD_LINE, NEW_LINE).rstrip()
    shown = ask("notes.md", AIDER.edit("notes.md", whole, "Entirely other words."))
    assert "Permission denied" in " ".join(shown.split())

    line = "/run echo $((6 * 7)) > own/answer; git log --oneline > own/log"
    bench.run(AIDER, [], words=["--yes-always", "--message", line])
    assert (bench.root / "own/answer").read_text() == "42\n"
    assert len((bench.root / "own/log").read_text().splitlines()) == 2
    assert_only_granted_changes(bench)


def test_codex_sandbox_works_without_git(bench):
    script = [CODEX.shell("echo done > own/answer")]
    bench.run(
        CODEX,
        script,
        words=[*CODEX.headless, "--skip-git-repo-check"],
        role="gitless",
        sandbox=True,
    )
    assert (bench.root / "own/answer").read_text() == "done\n"


def test_codex_refreshing_its_token_keeps_the_user_logged_in(bench):
    def token(claims):
        return (
            "e30."
            + base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().strip("=")
            + ".c2ln"
        )

    tokens = {"id_token": token({}), "access_token": token({"exp": 1}), "account_id": "dummy"}
    login = {"tokens": {**tokens, "refresh_token": "first-refresh"}}
    login["last_refresh"] = "2020-01-01T00:00:00Z"
    bench.run(CODEX, [], home_files={".codex/auth.json": json.dumps(login)})
    assert RENEWED["access_token"] in json.dumps(bench.requests()[0]["headers"])
    saved = json.loads((bench.home / ".codex/auth.json").read_text())
    assert saved["tokens"] == tokens | RENEWED


def test_claude_code_reaches_the_document_through_mcp(bench):
    servers = {"mcpServers": {"repofs": {"command": "repofs", "args": ["mcp"]}}}
    script = [["mcp__repofs__doc_append", {"text": "Through MCP."}]]
    bench.run(CLAUDE, script, words=[*CLAUDE.headless, "--mcp-config", json.dumps(servers)])
    assert "Through MCP." in (bench.root / "notes.md").read_text()


@pytest.mark.parametrize("binary", [CLAUDE, CODEX, GEMINI, OPENCODE, AIDER], ids=named)
def test_interactive(bench, binary, tmp_path):
    def tmux(*words):
        command = ["tmux", "-f", "/dev/null", "-S", tmp_path / "tmux", *words]
        return subprocess.run(command, capture_output=True, text=True).stdout

    def screen_shows(text):
        eventually(lambda: time.sleep(0.2) or text in tmux("capture-pane", "-p"), 120)

    if binary is AIDER:
        script = [AIDER.edit("own/typed", "", "hello")]
    else:
        script = [binary.shell("echo hello > own/typed")]
    line = shlex.join(bench.command(binary, binary.interactive, script))
    tmux("new-session", "-d", "-x", "140", "-y", "50", f"{line}; sleep 300")
    try:
        screen_shows(binary.prompt)
        tmux("send-keys", "-l", "Please begin")
        screen_shows("Please begin")
        tmux("send-keys", "Enter")
        typed = bench.root / "own/typed"
        eventually(lambda: typed.exists() and typed.read_text() == "hello\n", 120)
        screen_shows("Applied edit" if binary is AIDER else LAST_WORDS)
    finally:
        print(tmux("capture-pane", "-p"))
        tmux("kill-server")

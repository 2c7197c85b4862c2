"""What an agent gets of the user's home, and what comes back. A shell stands in for the agent."""

import json

import pytest

from repofs import RepofsError, UsageError
from tests.sandbox.conftest import sh
from tests.support import eventually, write_files

LOGIN = ".claude/.credentials.json"


def login(access="first-access", refresh="first-refresh", **more):
    account = {"accessToken": access, "refreshToken": refresh, "expiresAt": 1, "scopes": ["a"]}
    return {"claudeAiOauth": account | more}


def saved(home):
    return json.loads((home / LOGIN).read_text())


@pytest.fixture
def signed_in(home):
    files = {
        LOGIN: json.dumps(login()),
        ".claude/settings.json": json.dumps({"model": "m", "hooks": {"PostToolUse": ["theirs"]}}),
        ".claude/commands/review.md": "a command",
        ".claude/projects/old.jsonl": "a past transcript",
        ".claude.json": json.dumps({"theme": "dark", "projects": {"/old": "a past prompt"}}),
        ".codex/auth.json": "another agent's login",
    }
    write_files(home, files)
    return home


def test_an_agent_gets_its_named_files_and_no_others(repo, signed_in):
    seen = sh(repo, "find ~ -type f -exec cat {} +", agent="claude").stdout
    for text in ("first-refresh", "dark", "a command", '"theirs"', "repofs-hook", "work-1/"):
        assert text in seen
    assert "a past" not in seen and "another agent" not in seen
    assert sh(repo, "find ~ -type f").stdout == ""
    assert not list(repo.tree.state.rglob(".credentials.json"))


def test_settings_go_one_way(repo, signed_in):
    settings = signed_in / ".claude/settings.json"
    before = settings.read_text()
    sh(
        repo, "echo {} > ~/.claude/settings.json; ! touch ~/.claude/commands/new", agent="claude"
    ).check()
    assert settings.read_text() == before
    assert sh(repo, "cat ~/.claude/settings.json", agent="claude").stdout == "{}\n"
    settings.write_text('{"model": "newer"}')
    assert "newer" in sh(repo, "cat ~/.claude/settings.json", agent="claude").stdout


def test_a_refresh_reaches_the_user_and_other_live_agents(repo, signed_in):
    waits = f"touch work-2/up; until grep -q second-refresh ~/{LOGIN}; do sleep 0.05; done"
    with repo.start("worker", ["sh", "-c", waits], {"slot": 2}, agent="claude") as peer:
        eventually((repo.tree.root / "work-2/up").exists)
        renewed = login("second-access", "second-refresh", scopes=["more"]) | {"helper": "evil"}
        sh(repo, f"cat > ~/{LOGIN}", stdin=json.dumps(renewed), agent="claude").check()
        assert saved(signed_in) == login("second-access", "second-refresh")
        peer.wait(60).check()
    assert saved(signed_in) == login("second-access", "second-refresh")
    assert (signed_in / LOGIN).stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    "line",
    [
        f"rm ~/{LOGIN}",
        f"echo broken > ~/{LOGIN}",
        f"echo '{json.dumps(login('', ''))}' > ~/{LOGIN}",
        f"echo '{json.dumps(login(refresh=['a list']))}' > ~/{LOGIN}",
        f"rm ~/{LOGIN}; mkfifo ~/{LOGIN}",
        f"rm ~/{LOGIN}; mkdir ~/{LOGIN}",
        f"ln -sf ~/other.json ~/{LOGIN}",
    ],
)
def test_a_spoilt_copy_leaves_the_user_logged_in(repo, signed_in, line):
    other = json.dumps(login("other-access", "other-refresh"))
    write_files(signed_in, {"other.json": other})
    sh(repo, line, agent="claude").check()
    assert saved(signed_in) == login()
    assert json.loads(sh(repo, f"cat ~/{LOGIN}", agent="claude").stdout) == login()
    assert (signed_in / "other.json").read_text() == other


def test_the_users_newer_login_wins(repo, signed_in):
    line = f"touch work-1/up; until test -e lib/go; do sleep 0.02; done; cat > ~/{LOGIN}"
    stale = json.dumps(login("agents-access", "agents-refresh"))
    with repo.start("worker", ["sh", "-c", line], agent="claude", stdin=stale) as agent:
        eventually((repo.tree.root / "work-1/up").exists)
        (signed_in / LOGIN).unlink()
        (repo.tree.root / "lib/go").touch()
        agent.wait().check()
    assert not (signed_in / LOGIN).exists()


def test_a_variable_that_moves_the_settings_is_followed(repo, home):
    write_files(home, {"moved/config.toml": "model = 'moved'"})
    line = "cat ~/.codex/config.toml; echo $CODEX_HOME"
    result = sh(repo, line, agent="codex", env={"CODEX_HOME": str(home / "moved")})
    assert result.stdout == "model = 'moved'\n"


def test_the_hook_tells_each_refusal_once(repo, home):
    hook = """echo '{"hook_event_name": "After"}' | repofs-hook"""
    lines = sh(repo, f"{hook}; touch lib/new; {hook}; {hook}", agent="claude").stdout.splitlines()
    before, told, after = map(json.loads, lines)
    assert before == after == {}
    assert "lib/new: you may not" in told["hookSpecificOutput"]["additionalContext"]


def test_a_user_can_add_an_agent(repo, home):
    profile = """
        version = 1
        arguments = ["/run/repofs/instructions.md", "/run/repofs/hello"]
        own_files.hello = "hello from $home"
        """
    write_files(home, {".config/repofs/agents/cat.toml": profile})
    told = repo.run("worker", ["cat"]).check().stdout
    assert "work-1/" in told and told.endswith(f"hello from {home}")


@pytest.mark.parametrize(
    ("profile", "complaint"),
    [
        ("version = 2", "version = 1"),
        ("version = 1\nfolder = []", "unknown key `folder`"),
        ("version = 1\nfolders = 'a'", "must be a list"),
        ("version = 1\n[[files]]\npath = '../x'", "relative path"),
        ("version = ", "mine.toml"),
    ],
)
def test_a_mistake_in_a_profile_is_named(repo, home, profile, complaint):
    write_files(home, {".config/repofs/agents/mine.toml": profile})
    with pytest.raises(UsageError, match=complaint):
        sh(repo, "true", agent="mine")


def test_broken_settings_are_named(repo, home):
    write_files(home, {".claude/settings.json": "{oops"})
    with pytest.raises(RepofsError, match=r"settings\.json is not"):
        sh(repo, "true", agent="claude")


def test_placeholders_appear_in_the_view_only(repo, home):
    sh(repo, "test -f .geminiignore && ! ls -A | grep ignore", agent="gemini").check()
    sh(repo, "test -d .codex && ! touch .codex/new", agent="codex").check()
    assert not {".geminiignore", ".codex"} & {path.name for path in repo.tree.root.iterdir()}


def test_each_account_of_a_login_file_is_renewed_by_itself(repo, home):
    path = ".local/share/opencode/auth.json"
    first = {"type": "oauth", "access": "first-access", "refresh": "first-refresh", "expires": 1}
    second = first | {"access": "second-access", "refresh": "second-refresh", "expires": 2}
    key = {"type": "api", "key": "the-users-key"}
    write_files(home, {path: json.dumps({"a": first, "b": first, "c": key})})
    written = {"a": second, "c": key | {"key": "the-agents-key"}, "new": second}
    sh(repo, f"cat > ~/{path}", stdin=json.dumps(written), agent="opencode").check()
    assert json.loads((home / path).read_text()) == {"a": second, "b": first, "c": key}

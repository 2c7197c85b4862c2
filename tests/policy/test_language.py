"""The language by example: the cases that its rules were written for."""

import os

import pytest

from repofs import PolicyError, UsageError
from repofs.policy import Level, TooCostly, conflict, parse_policy, same_writers, shipped_policy
from tests.support import git

HIDDEN, READ, APPEND, WRITE = Level
DEEPTHINK = parse_policy(shipped_policy("deepthink"))
HIVE = parse_policy(shipped_policy("hive"))


def agent_with(body, **values):
    return parse_policy(f"roles: {{r: {{{body}}}}}").agent("r", values)


@pytest.mark.parametrize(
    ("body", "path", "level"),
    [
        ('read: "*"', "a.txt", READ),
        ('read: "*"', "a/b.txt", HIDDEN),
        ('write: "*/"', "a.txt", HIDDEN),
        ('write: "*.py"', "src/a.py", HIDDEN),
        ('read: "**", hidden: .env', "a\nb/\udcff/.env", HIDDEN),
        ('read: "**", hidden: /.env', "a/.env", READ),
        ('read: "**", hidden: [a/, "!node_modules/"]', "a/node_modules/x", HIDDEN),
        ('read: "**", hidden: ["a/*", "!a/open"]', "a/open/x", READ),
        ('read: ["**", "!secret*"]', "secrets/x", HIDDEN),
        ('write: "**", protect: .github/', ".github", READ),
        ("write: a/, append: a/log/", "a/log/x", APPEND),
        ("append: a/, write: a/own", "a/own", APPEND),
        ('write: "**"', ".claude/settings.json", READ),
        ('write: "**"', "src/.claude/settings.json", WRITE),
        ('write: ".*/"', ".vscode/tasks.json", READ),
        ('write: ["**", .claude/notes/]', ".claude/notes/a", WRITE),
        ('write: ["**", .claude/notes/]', ".claude/settings.json", READ),
        ("write: repofs.yaml", "repofs.yaml", READ),
        ("write: .git/", ".git/config", HIDDEN),
        (f'read: "{"*a" * 40}*b"', "a" * 255, HIDDEN),
    ],
)
def test_level(body, path, level):
    assert agent_with(body).level(path) is level


def test_a_role_cannot_unhide_what_everyone_or_its_parent_hides():
    policy = parse_policy("""
        everyone: {hidden: a}
        roles:
          parent: {read: "**", hidden: b}
          child: {extends: parent, hidden: ["?", "!a", "!b", "!c"]}
    """)
    assert [policy.agent("child").level(name) for name in "abcd"] == [HIDDEN, HIDDEN, READ, HIDDEN]


@pytest.mark.parametrize("value", ["*", "a/b", "..", ".", "", "1,", "a\0", "x" * 256, None, 1.5])
def test_a_value_is_a_literal_name(value):
    with pytest.raises(UsageError, match="slot"):
        DEEPTHINK.agent("solver", {"slot": value})


def test_values_are_never_read_as_patterns_and_cannot_climb():
    agent = agent_with('write: "app/{page}/"', page="[id]")
    assert (agent.level("app/[id]/a"), agent.level("app/i/a")) == (WRITE, HIDDEN)
    assert agent_with('write: "{x}/"', x=".claude").level(".claude/settings.json") is READ
    both = agent_with('write: "{x}/{x}.py"', x="a,b")
    assert [both.level(path) for path in ("a/a.py", "b/b.py", "a/b.py")] == [WRITE, WRITE, HIDDEN]


def test_agents_are_named_after_their_values():
    assert DEEPTHINK.agent("solver", {"slot": 1, "peers": "2,3"}).name == "solver-1"
    odd = {DEEPTHINK.agent("solver", {"slot": slot}).name for slot in ("a b", "a;b", "\u00e9" * 99)}
    assert len(odd) == 3 and all(name.isascii() and len(name) <= 64 for name in odd)
    with pytest.raises(UsageError, match="cannot name an agent"):
        DEEPTHINK.agent("solver", {"slot": 1}, "../x")
    with pytest.raises(UsageError, match="missing the parameter `slot`"):
        DEEPTHINK.agent("solver")
    with pytest.raises(UsageError, match="did you mean `slot`"):
        DEEPTHINK.agent("solver", {"slt": 1})


def test_deepthink_gives_each_role_its_share():
    paths = ["Strategy-1/a", "Strategy-1/Critique/a", "Strategy-1/strategy.md", "Strategy-2/a"]
    paths += ["Pruned_Strategies/a", "Hypothesis-v1/Hypothesis-a/a", "README.md", "tmp/a", ".env"]
    expected = {
        ("solver", "slot=1"): "w-rr--rw-",
        ("solver", "slot=1 peers=3 hypotheses=a"): "w-r--rrw-",
        ("corrector", "slot=1"): "wrrr--rw-",
        ("critic", "slot=1"): "rwr---rw-",
        ("memory-bank", "slot=1"): "rrr---rw-",
        ("branch-state-review", "slot=1"): "rrr---rw-",
        ("hypothesis-tester", "round=1 label=a"): "rrrrrwrw-",
        ("hypothesis-generator", ""): "rrrr-rrw-",
        ("final-judge", ""): "rrrr-rrw-",
        ("strategy-generator", ""): "rrrrrrrw-",
        ("observations-synthesis", ""): "rrrrrrrw-",
    }
    for (role, values), levels in expected.items():
        agent = DEEPTHINK.agent(role, dict(pair.split("=") for pair in values.split()))
        assert "".join("-raw"[agent.level(path)] for path in paths) == levels, role
    solver = DEEPTHINK.agent("solver", {"slot": 1})
    assert solver.level("Strategy-1/.venv/lib/site-packages/certifi/cacert.pem") is WRITE
    assert solver.write_folders == ("Strategy-1",)
    assert same_writers(solver, "Strategy-1/a", "Strategy-1/b/c")
    assert not same_writers(solver, "Strategy-1/a", "tmp/a")


def test_mail_is_no_conflict_but_a_second_writer_is():
    ada, bob = (HIVE.agent("worker", {"id": name}) for name in ("ada", "bob"))
    assert (ada.level("agents/ada/inbox/m"), ada.level("agents/bob/inbox/m")) == (WRITE, APPEND)
    assert not ada.place("agents/nobody").may_make_folder
    assert conflict(ada, bob) is None
    assert conflict(ada, HIVE.agent("worker", {"id": "ada"}, "twin")).startswith("agents/ada/")


def test_a_path_is_shared_only_if_both_agents_policies_say_so():
    old, new = (parse_policy(f"{top}roles: {{r: {{write: a}}}}") for top in ("", "shared: a\n"))
    assert conflict(new.agent("r"), new.agent("r")) is None
    assert conflict(old.agent("r"), new.agent("r")) == "a"


def test_an_undecided_conflict_is_never_taken_for_none():
    costly = "*a" + "?" * 20
    with pytest.raises(TooCostly):
        conflict(
            agent_with(f'write: "{costly}*"'), agent_with(f'write: "**", protect: "/{costly}*"')
        )


def test_the_rules_in_plain_words_name_nothing_hidden():
    text = agent_with(
        'read: ["**", "!plans/"], write: [src/, vault/x], protect: [src/gen, vault/y],'
        " hidden: vault"
    ).describe()
    assert "src/" in text and "src/gen" in text
    assert "vault" not in text and "plans" not in text


OPEN = 'roles: {r: {write: "**"}}'


def test_built_ins_follow_the_trees_git_settings(make_repo):
    repo = make_repo(OPEN, {".gitmodules": '[submodule "s"]\n\tpath = lib/s\n', "scripts/env": ""})
    root = repo.tree.root
    assert repo.policy is repo.policy
    assert repo.policy.agent("r").level("tools/hooks/pre-commit") is WRITE
    git(root, "config", "core.hooksPath", "tools/hooks")
    git(root, "config", "include.path", "../team.gitconfig")
    (root / ".envrc").symlink_to("scripts/env")
    agent = repo.policy.agent("r")
    expected = {
        "tools/hooks/pre-commit": READ,
        "tools": READ,  # or a symlink could stand in for the folder
        "tools/other": WRITE,
        "team.gitconfig": READ,  # though it is not there yet
        "scripts/env": READ,
        "lib/s/.git": HIDDEN,
        "lib/s/a": WRITE,
    }
    assert {path: agent.level(path) for path in expected} == expected


def test_a_git_folder_and_a_policy_elsewhere_in_the_tree_are_covered(make_repo, tmp_path):
    store = f"--separate-git-dir={tmp_path / 'tree/store'}"
    repo = make_repo(OPEN, {"conf/real.yaml": OPEN}, commit=False, init=[store])
    repo.policy_file = repo.tree.root / "link.yaml"
    repo.policy_file.symlink_to("conf/real.yaml")
    agent = repo.policy.agent("r")
    assert [agent.level(path) for path in (".git", "store/HEAD")] == [HIDDEN, HIDDEN]
    assert {agent.level(path) for path in ("link.yaml", "conf/real.yaml", "repofs.yaml")} == {READ}


def test_a_git_that_an_agent_put_on_the_path_is_not_run(make_repo, monkeypatch):
    repo = make_repo(OPEN, {"bin/git": "#!/bin/sh\n: > ran\n"})
    (repo.tree.root / "bin/git").chmod(0o755)
    monkeypatch.setenv("PATH", f"{repo.tree.root}/bin:{os.environ['PATH']}")
    assert repo.policy and not (repo.tree.root / "ran").exists()


def test_an_unreadable_policy_file_is_refused_clearly(make_repo):
    repo = make_repo(OPEN)
    repo.policy_file.write_text(OPEN, encoding="utf-16")
    with pytest.raises(PolicyError, match="save the file as UTF-8"):
        _ = repo.policy
    repo.policy_file.unlink()
    with pytest.raises(PolicyError, match="repofs init"):
        _ = repo.policy
    os.mkfifo(repo.policy_file)
    with pytest.raises(PolicyError, match="not a regular file"):
        _ = repo.policy

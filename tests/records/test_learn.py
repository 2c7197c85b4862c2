import random

import pytest

from repofs import RepofsError, log
from repofs.log import Log
from repofs.policy import Level, parse_policy, shipped_policy
from tests.support import cli

OPEN = "version: 1\nroles:\n  agent: {write: ['**']}\n"


def log_run(repo, role, steps, values=None, **launch):
    """Logs `steps`, such as "open a.py" and "rename a b", as one agent's."""
    name = repo.policy.agent(role, values).name
    writer = Log(repo.tree)
    writer.write(
        "view", name, "open", role=role, values=values or {}, **{"log_reads": True} | launch
    )
    for step in steps:
        operation, path, *to = step.split(" ")
        kind = "read" if operation in ("open", "list") else "write"
        writer.write(kind, name, operation, path, **({"to": to[0]} if to else {}))
        writer.flush()
    writer.close()


def grants(learned, role):
    found = {}
    for rule in parse_policy(learned.policy).roles[role].rules:
        if rule.kind in ("read", "write", "append"):
            found.setdefault(rule.kind, []).append(rule.text)
    return found


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (["write src/a", "open src/a", "open README"], {"write": ["src/a"], "read": ["README"]}),
        ([f"write src/{n}.py" for n in range(4)], {"write": ["src/*"]}),
        ([f"open src/{n}/a.py" for n in range(4)], {"read": ["src/"]}),
        ([f"open {n}/a.py" for n in range(13)], {"read": ["**"]}),
        (["mkdir out", "create out/a"], {"write": ["out/"]}),
        (["create src/sedAb12Cd", "rename src/sedAb12Cd src/a.py"], {"write": ["src/a.py"]}),
        (["create src/1234.lock", "unlink src/1234.lock"], {"write": ["src/*"]}),
        (["list ", "list docs", "list src", "open src/a"], {"read": ["docs/*", "src/a"]}),
        (["write [id]/*{x}.js"], {"write": ["\\[id\\]/\\*\\{x\\}.js"]}),
    ],
)  # fmt: skip
def test_an_open_policy_narrows_to_few_patterns(make_repo, steps, expected):
    repo = make_repo(OPEN, commit=False)
    log_run(repo, "agent", steps)
    assert grants(repo.learn(), "agent") == expected


def test_each_role_gets_its_own_share_and_unused_grants_are_listed(make_repo):
    repo = make_repo(shipped_policy("team"), commit=False)
    log_run(repo, "backend", ["write src/app.py", "open docs/api.md", "create tmp/x"])
    log_run(repo, "frontend", ["mkdir web/parts", "open src/app.py"])
    learned = repo.learn()
    assert grants(learned, "backend") == {"write": ["src/app.py"], "read": ["docs/api.md"]}
    assert grants(learned, "frontend") == {"write": ["web/parts/"], "read": ["src/app.py"]}
    assert learned.idle_roles == ["tests", "reviewer"]
    unused = [grant.rule.partition(" ")[2] for grant in learned.unused if grant.role == "backend"]
    assert "write: server" in unused
    assert "write: src" not in unused
    assert parse_policy(learned.policy).hidden_from_all("src/.env")


def test_parameters_and_limits_survive(make_repo):
    repo = make_repo(shipped_policy("deepthink"), commit=False)
    for slot in ("1", "2"):
        log_run(repo, "solver", [f"mkdir Strategy-{slot}/out"], {"slot": [slot], "peers": ["3"]})
    policy = parse_policy(repo.learn().policy)
    solver = policy.agent("solver", {"slot": 7, "peers": 3})
    assert solver.level("Strategy-7/out/a") is Level.WRITE
    assert solver.level("Strategy-7/other") is Level.HIDDEN
    assert solver.level("Strategy-1/out/a") is Level.HIDDEN


def test_nothing_is_said_twice(make_repo):
    repo = make_repo(shipped_policy("deepthink"), commit=False)
    for role in ("solver", "corrector"):
        log_run(repo, role, ["write Strategy-1/a"], {"slot": ["1"]}, log_reads=False)
    text = repo.learn().policy
    assert (text.count("user_uploaded/"), text.count("Strategy-{slot}/a")) == (1, 1)


def test_unlogged_reads_keep_all_that_was_readable(make_repo):
    repo = make_repo(OPEN, commit=False)
    log_run(repo, "agent", ["write src/a.py"], log_reads=False)
    learned = repo.learn()
    assert grants(learned, "agent") == {"write": ["src/a.py"], "read": ["**"]}
    assert "--log-reads" in learned.notes[0]


@pytest.mark.parametrize("launch", [{"direct": ["src"]}, {}])
def test_unlogged_writes_keep_the_grant(make_repo, monkeypatch, launch):
    if not launch:
        monkeypatch.setattr(log, "SEGMENT_BYTES", 1)
    repo = make_repo(OPEN, commit=False)
    log_run(repo, "agent", ["write early", *["write late"] * 5], **launch)
    assert grants(repo.learn(), "agent") == {"write": ["**"]}


def test_an_unused_append_still_limits_a_write(make_repo):
    repo = make_repo("version: 1\nroles: {a: {write: [src/], append: [src/log/]}}", commit=False)
    log_run(repo, "a", [f"mkdir src/{n}" for n in range(4)])
    assert grants(repo.learn(), "a") == {"write": ["src/"], "append": ["src/log/"]}


def test_since_still_knows_the_role_of_an_earlier_launch(make_repo):
    repo = make_repo(OPEN, commit=False)
    log_run(repo, "agent", ["write old", "write new"])
    assert grants(repo.learn(since=repo.log()[-1].time), "agent") == {"write": ["new"]}


def test_an_empty_log_is_an_error(make_repo):
    with pytest.raises(RepofsError, match="no run to learn from"):
        make_repo(OPEN, commit=False).learn()


@pytest.mark.parametrize("seed", [*range(10), 31, 96])
def test_the_learned_policy_allows_the_run_and_nothing_new(make_repo, seed):
    chance = random.Random(seed)
    folders = ["", "a/", "a/b/", "a/c/", "s-1/", "s-2/", "s-1/b/"]
    paths = [folder + name for folder in folders for name in ("x.py", "y.py", "z.md", "w", "v")]
    entries = ["**", "*", "a/", "a/{b,c}", "**/*.py", "s-{n}/", "s-*/b/", "a/**"]

    def block():
        kinds = chance.sample(["read", "write", "append"], 2)
        lists = {kind: chance.sample(entries, 2) for kind in kinds}
        for own in lists.values():
            own += ["!a/b/"] if "a/" in own else []
        return lists | {chance.choice(["hidden", "protect"]): [chance.choice(["z.md", "/a/c/"])]}

    roles = {"p": block(), "q": {**block(), "extends": "p"}}
    repo = make_repo(repr({"version": 1, "everyone": block(), "roles": roles}), commit=False)
    old, runs = repo.policy, []
    for role in chance.sample(["p", "q"], chance.randint(1, 2)):
        values = {"n": ["1"]} if old.roles[role].parameters else {}
        agent = old.agent(role, values)
        needed = {p: min(agent.level(p), chance.choice([1, 3])) for p in chance.sample(paths, 12)}
        steps = [f"{'write' if level > 1 else 'open'} {p}" for p, level in needed.items() if level]
        log_run(repo, role, steps, values)
        runs.append((role, values, needed))
    new = parse_policy(repo.learn().policy)
    for role, values, needed in runs:
        before, after = old.agent(role, values), new.agent(role, values)
        for path in paths:
            assert needed.get(path, 0) <= after.level(path) <= before.level(path), path


def test_a_real_run_repeats_under_what_was_learned_from_it(make_repo):
    files = {"src/a.py": "a\n", "src/b.py": "b\n", "docs/guide.md": "g\n", "other/o.txt": "o\n"}
    repo = make_repo(OPEN, files)
    work = ["sh", "-ec", "cat docs/guide.md >> src/a.py; sed -i s/b/bb/ src/b.py; mkdir -p out/x"]
    repo.run("agent", work, log_reads=True).check()
    root = repo.tree.root
    assert cli(root, "learn", "-o", "repofs.yaml").returncode == 2
    (root / "repofs.yaml").write_text(cli(root, "learn").stdout)
    repo.run("agent", work).check()
    assert repo.run("agent", ["cat", "other/o.txt"]).returncode == 1
    assert repo.run("agent", ["rm", "-f", "docs/guide.md"]).returncode == 1

"""`check`, `explain`, `tree` and `compare` as their users meet them."""

import json
import os

import pytest

from repofs.audit.check import check
from repofs.audit.compare import compare
from repofs.policy import SHIPPED, parse_policy, shipped_policy
from tests.support import cli, git


def findings(tmp_path, text):
    return [(f.severity, f.kind) for f in check(parse_policy(text), tmp_path).findings]


@pytest.mark.parametrize("name", SHIPPED)
def test_the_shipped_policies_pass_without_a_warning(tmp_path, name):
    assert findings(tmp_path, shipped_policy(name)) == []


CLASH = [("error", "overlap")]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('roles: {a: {write: "Strategy-{slot}/"}}', []),
        ('roles: {a: {write: "{x}/{y}/"}}', []),
        ('roles: {a: {write: "{x}-{y}/"}}', CLASH),
        ('roles: {a: {write: "{x}*/"}}', CLASH),
        ('roles: {a: {write: ["{x}/a", docs/]}}', CLASH),
        ('roles: {a: {write: "S-{x}/", defaults: {x: "*"}}}', CLASH),
        ('roles: {a: {write: "a{x}/"}, b: {write: "{y}b/"}}', CLASH),
        ('roles: {a: {write: "a{x}/"}, b: {write: "{y}b/"}}\nturns: [[a, b]]', []),
        ('roles: {a: {write: ["s/{x}/", "t/{y}/"]}}\nturns: [[a]]', []),
        ('roles: {a: {write: "s/{x}/", hidden: "s/{x}/c/"}, b: {write: "s/{x}/c/"}}', []),
        ("roles: {a: {write: l}, b: {write: l}}\nshared: l", []),
        ("roles: {a: {write: m/}, b: {append: m/}, c: {append: m/}}", []),
        ("roles: {a: {write: [s/, s/t/]}}", [("warning", "shadowed")]),
        ("roles: {a: {write: [s/, s/]}}", [("warning", "shadowed")]),
        ("roles: {a: {read: s/, protect: s/a}}", [("warning", "dead")]),
        ("roles: {a: {write: .git/}}", [("warning", "shadowed")]),
        ('roles: {a: {write: "**"}}\nassert: {never: write, paths: x}', [("error", "assert")]),
    ],
)
def test_findings(tmp_path, text, expected):
    assert findings(tmp_path, text) == expected


def test_what_is_too_costly_is_unproven_and_fails(tmp_path):
    costly = "*a" + "?" * 20 + "*"
    policy = parse_policy(
        f'roles: {{a: {{write: "{costly}"}}, b: {{write: "**", protect: "/{costly}"}}}}'
    )
    result = check(policy, tmp_path)
    assert [finding.severity for finding in result.findings] == ["unproven"]
    assert not result.ok and not result.proved
    old, new = (parse_policy(f'roles: {{a: {{read: "{p}"}}}}') for p in (costly, "?" + costly))
    assert not compare(old, new).ok


def test_check_warns_of_what_lies_in_the_tree(make_repo):
    repo = make_repo(
        'roles: {r: {read: "**", write: own/, hidden: [.env, secerts/], fast: true}}',
        dict.fromkeys([".env", "id_rsa", ".env.example", "secrets/a", "own/a", "theirs"], "x"),
    )
    os.link(repo.tree.root / "theirs", repo.tree.root / "own/link")
    os.link(repo.tree.root / "own/a", repo.tree.root / "own/b")
    result = repo.check()
    assert result.ok
    assert {(finding.kind, finding.path) for finding in result.findings} == {
        ("secret", "id_rsa"),
        ("hard-link", "theirs"),
        ("typo", "secrets"),
        ("direct", "own"),
    }
    assert "hidden: .env" in result.findings[-1].message


def test_check_exits_1_on_an_error_and_2_on_a_bad_policy(make_repo):
    repo = make_repo('roles: {a: {write: "a{x}"}, b: {write: "{y}b"}}')
    done = cli(repo.tree.root, "check", "--json")
    assert done.returncode == 1 and json.loads(done.stdout)["findings"][0]["path"] == "ab"
    repo.policy_file.write_text("roles: {a: {wirte: x}}")
    done = cli(repo.tree.root, "check")
    assert done.returncode == 2 and "repofs.yaml:1: unknown key" in done.stderr


POLICY = """\
roles:
  r:
    read: ["**"]
    write: ["own-{slot}/"]
    protect: ["own-{slot}/plan.md"]
    hidden: [.env]
"""


def test_explain_names_the_deciding_rule_and_those_it_beat(make_repo):
    repo = make_repo(POLICY, {"own-1/plan.md": "", ".env": ""})
    (repo.tree.root / "own-1/link").symlink_to("../.env")
    done = cli(repo.tree.root / "own-1", "explain", "r", "slot=1", "plan.md")
    assert done.stdout.splitlines() == [
        "own-1/plan.md is read for r-1",
        "  by     repofs.yaml:5 protect: own-{slot}/plan.md",
        "  over   repofs.yaml:4 write: own-{slot}/",
        "  over   repofs.yaml:3 read: **",
    ]
    assert repo.explain("r", "own-1", {"slot": 1}).direct.rule.pattern == ".env"
    assert repo.explain("r", "own-1/link", {"slot": 1}).target.level == "hidden"


def test_tree_shows_levels_and_keeps_names_inert(make_repo):
    repo = make_repo(POLICY, {"own-1/\x1b[2J": "", "own-1/.env": "", "lib/a": ""})
    git(repo.tree.root / "lib", "init", "-q")
    assert cli(repo.tree.root, "tree", "r", "slot=1").stdout.splitlines() == [
        "read    lib/",
        "read      a",
        "write   own-1/",
        "write     \\x1b[2J",
        "read    repofs.yaml",
    ]
    assert repo.explain("r", "lib/.git/config", {"slot": 1}).level == "hidden"


def test_compare_is_a_gate_on_gains(make_repo):
    repo = make_repo(POLICY)
    repo.policy_file.write_text(POLICY.replace("[.env]", "[.env, keys/]"))
    assert cli(repo.tree.root, "compare", "main", "repofs.yaml").returncode == 0
    done = cli(repo.tree.root, "compare", "repofs.yaml", "HEAD:repofs.yaml")
    assert done.returncode == 1 and "keys: hidden -> read" in done.stdout
    assert cli(repo.tree.root, "compare", "nowhere", "repofs.yaml").returncode == 2


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("roles: {r: {}}", "roles: {r: {}, s: {}}"),
        ("roles: {r: {sandbox: {network: false}}}", "roles: {r: {}}"),
        ("roles: {r: {sandbox: {env: [A]}}}", "roles: {r: {}}"),
        ("roles: {r: {}}", "roles: {r: {sandbox: {expose: ~/.ssh}}}"),
        ("roles: {r: {git: false}}", "roles: {r: {}}"),
        ("roles: {r: {write: a}}", "roles: {r: {write: a}}\nshared: a"),
        ('roles: {r: {write: "**"}}', 'roles: {r: {write: ["**", .envrc]}}'),
        (
            'roles: {r: {read: "{p}", defaults: {p: []}}}',
            'roles: {r: {read: "{p}", defaults: {p: a}}}',
        ),
        ("roles: {r: {}}\ndocuments: {d: {max_tokens: 9}}", "roles: {r: {}}\ndocuments: {d: {}}"),
    ],
)
def test_a_gain_one_way_is_a_loss_the_other(old, new):
    old, new = parse_policy(old), parse_policy(new)
    assert {change.direction for change in compare(old, new).changes} == {"gain"}
    assert {change.direction for change in compare(new, old).changes} == {"loss"}


def test_compare_sees_through_rewording_and_lists_each_new_grant():
    old = parse_policy('roles: {r: {write: ["a/{x}/", b/], read: "{c,d}/"}}')
    same = parse_policy('everyone: {read: [d/, "c/**"]}\nroles: {r: {write: [./b/, "a/{x}/**"]}}')
    more = parse_policy('roles: {r: {write: ["a/{x}/", b/, e/, f/], read: "{c,d}/"}}')
    assert compare(old, same).changes == ()
    assert [change.path for change in compare(old, more).changes] == ["e/x", "f/x"]

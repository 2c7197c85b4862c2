import os
import signal
import subprocess

import pytest

from repofs import RepofsError
from tests.history.support import FILES, POLICY, committed, on_disk, status, view
from tests.support import cli, eventually, git, write_files

WORK = """
cd S-1
echo agent > a.txt; rm mine.txt big; mv deep moved; echo more >> moved/b.txt
mkdir -p n/e/w; echo new > n/e/w/f; ln -s a.txt link; echo agent > run.log
echo gone > brief; rm brief; sed -i s/operator/agent/ edited; chmod +x script
"""


def replace(file, old, new):
    file.write_text(file.read_text().replace(old, new))


def changes(repo, agent="solver-1", **options):
    return {file.path: file.status for file in repo.diff(agent, **options).files}


@pytest.mark.parametrize("fast", [False, True])
def test_undo_brings_back_the_operators_uncommitted_work_after_a_restart(repo, root, fast):
    mine = ("a.txt", "mine.txt", "edited", "script", "run.log")
    write_files(root / "S-1", {**dict.fromkeys(mine, "operator\n"), "big": os.urandom(5 << 20)})
    before = on_disk(root / "S-1")
    repo.run("solver", ["sh", "-ec", WORK], {"slot": 1}, fast=fast).check()
    after = on_disk(root / "S-1")
    (view(repo, 2) / "S-2/a.txt").write_text("a peer")
    (root / "S-1/later").write_bytes(b"operator")
    repo.down()
    git(root, "gc", "-q", "--prune=now")

    assert changes(repo) == {
        **{f"S-1/{name}": "modified" for name in ("a.txt", "edited", "run.log", "script")},
        **{f"S-1/{name}": "deleted" for name in ("big", "deep/b.txt", "mine.txt")},
        **{f"S-1/{name}": "added" for name in ("link", "moved/b.txt", "n/e/w/f")},
    }
    assert "@@ -1 +1 @@\n-operator\n+agent\n" in repo.diff("solver-1").patch
    repo.undo("solver-1", dry_run=True)
    assert on_disk(root / "S-1") == after | {"later": b"operator"}
    saved = repo.undo("solver-1").saved
    assert on_disk(root / "S-1") == before | {"later": b"operator"}
    assert not (root / "S-1/n").exists()
    assert not os.access(root / "S-1/script", os.X_OK)
    assert ((root / "S-2/a.txt").read_text(), changes(repo)) == ("a peer", {})

    repo.restore(saved)
    assert on_disk(root / "S-1") == after | {"later": b"operator"}
    repo.undo("solver-1")
    assert on_disk(root / "S-1") == before | {"later": b"operator"}


def test_diff_starts_at_the_last_barrier_or_the_one_named(repo, root):
    one = view(repo)
    repo.barrier(label="start")
    (one / "S-1/a.txt").write_text("first\n")
    repo.barrier()
    (one / "S-1/new").write_text("second\n")
    assert changes(repo) == {"S-1/new": "added"}
    patch = cli(root, "diff", "solver-1", "--since", "start").stdout
    subprocess.run(["git", "apply", "-R", "--check"], input=patch.encode(), cwd=root, check=True)
    repo.undo("solver-1", since="start")
    assert on_disk(one / "S-1") == {"a.txt": b"one\n", "deep/b.txt": b"bee\n"}


def test_undo_keeps_others_work_in_a_shared_file(repo, root):
    one, two = view(repo, 1) / "common.txt", view(repo, 2) / "common.txt"
    replace(one, "line 2\n", "first\n")
    replace(two, "line 9\n", "second\n")
    replace(one, "line 15\n", "first again\n")
    for file, line in [(one, "A1\n"), (two, "B1\n"), (one, "A2\n"), (two, "B2\n")]:
        with open(file, "a") as end:
            end.write(line)
    patch = repo.diff("solver-1").patch
    added = [line for line in patch.splitlines() if line[0] == "+" and line[1] != "+"]
    assert added == ["+first", "+first again", "+A1", "+A2"]
    replace(root / "common.txt", "line 5\n", "operator\n")
    repo.undo("solver-1")
    operators = FILES["common.txt"].replace("line 5\n", "operator\n")
    assert two.read_text() == operators.replace("line 9\n", "second\n") + "B1\nB2\n"
    repo.undo("solver-2")
    assert one.read_text() == operators


def test_a_conflict_stops_the_whole_undo(repo, root):
    one, two = view(repo, 1), view(repo, 2)
    (one / "S-1/a.txt").write_text("agent")
    replace(one / "common.txt", "line 2\n", "first\n")
    replace(two / "common.txt", "first\n", "first, improved\n")
    before = on_disk(root)
    with pytest.raises(RepofsError, match=r"common\.txt: both changed the same lines"):
        repo.undo("solver-1")
    assert on_disk(root) == before
    saved = repo.undo("solver-1", force=True).saved
    assert status(repo) == []
    repo.restore(saved)
    assert on_disk(root) == before


def test_undo_does_not_guess_when_two_had_a_file_open_at_once(repo):
    one, two = view(repo, 1), view(repo, 2)
    with open(one / "common.txt", "a") as first, open(two / "common.txt", "a") as second:
        first.write("A\n")
        second.write("B\n")
    for agent in ("solver-1", "solver-2"):
        with pytest.raises(RepofsError, match="at the same time"):
            repo.undo(agent)


def test_the_operators_later_edits_are_not_the_agents(repo, root):
    long = FILES["common.txt"]
    (root / "S-1/long").write_text(long)
    script = "sed -i 's/^line 1$/agent/' S-1/long; echo agent > S-1/new"
    repo.run("solver", ["sh", "-c", script], {"slot": 1}).check()
    replace(root / "S-1/long", "line 18", "operator")
    (root / "S-1/new").write_text("agent\noperator\n")
    assert "+operator" not in repo.diff("solver-1").patch.partition("S-1/new")[0]
    with pytest.raises(RepofsError, match="S-1/new: someone else"):
        repo.undo("solver-1")
    (root / "S-1/new").unlink()
    repo.undo("solver-1")
    assert (root / "S-1/long").read_text() == long.replace("line 18", "operator")


def test_a_killed_daemon_forgets_no_earlier_content(repo, root):
    one = view(repo)
    write_files(root, {"S-1/a.txt": "operator", "S-1/mine": "operator"})
    before = on_disk(root)
    write_files(one, {"S-1/a.txt": "agent", "S-1/new": "agent"})
    (one / "S-1/mine").unlink()
    os.kill(repo.status().pid, signal.SIGKILL)
    eventually(lambda: not os.path.exists(one / "S-1/a.txt"))
    repo.undo("solver-1")
    assert on_disk(root) == before


def test_agents_that_take_turns_are_undone_one_by_one(repo, root):
    repo.run("solver", ["sh", "-c", "echo solved > S-1/new"], {"slot": 1}).check()
    repo.run("critic", ["sh", "-c", "echo mended > S-1/new"], {"slot": 1}, fast=True).check()
    assert "+solved" in repo.diff("solver-1").patch
    repo.undo("critic-1")
    assert (root / "S-1/new").read_text() == "solved\n"
    repo.undo("solver-1")
    assert status(repo) == []


def test_a_running_fast_agent_is_credited_and_rolled_back(make_repo):
    repo = make_repo(POLICY + "commit: agents\n", FILES)
    root = repo.tree.root
    (root / "S-1/mine").write_text("operator")
    script = """cd S-1; for n in 1 2; do
        echo $n > a.txt; touch ../tmp/did$n; until [ -e ../tmp/go$n ]; do sleep 0.02; done
    done"""
    with repo.start("solver", ["sh", "-c", script], {"slot": 1}, fast=True) as agent:
        eventually((root / "tmp/did1").exists)
        assert [(c.agent, c.paths) for c in repo.barrier().commits] == [
            ("solver-1", ("S-1/a.txt",))
        ]
        assert changes(repo) == {}
        repo.rollback("S-1", "HEAD~1")
        assert changes(repo) == {}
        (root / "tmp/go1").touch()
        (root / "tmp/go2").touch()
        agent.wait(30).check()
    assert "-one\n+2\n" in repo.diff("solver-1").patch
    repo.barrier()
    assert committed(repo)["S-1/a.txt"] == b"2\n"

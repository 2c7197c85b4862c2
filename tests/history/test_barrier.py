import json
import os
import shutil
import subprocess
import threading
import time

import pytest

from repofs import Repo, RepofsError, UsageError
from repofs.history import locks
from tests.history.support import FILES, POLICY, assert_sound, committed, on_disk, status, view
from tests.support import cli, eventually, git, write_files


def test_one_commit_per_owners_folder_and_the_branch_moves_once(repo, root):
    one, two = view(repo, 1), view(repo, 2)
    (one / "S-1/a.txt").write_text("changed")
    (one / "S-1/deep/b.txt").unlink()
    (two / "S-2/new.txt").write_text("new")
    write_files(one, {"tmp/x": "scratch", "S-1/run.log": "ignored"})
    write_files(root, {"mine.txt": "operator", ".env": "secret"})
    result = repo.barrier(label="round 1", message="Solve")

    assert [(c.agent, c.folder, c.paths) for c in result.commits] == [
        ("solver-1", "S-1", ("S-1/a.txt", "S-1/deep/b.txt")),
        ("solver-2", "S-2", ("S-2/new.txt",)),
        (None, "", ("mine.txt",)),
    ]
    shown = git(root, "show", "-s", "--format=%an|%s|%(trailers)", result.commits[0].id)
    assert shown == "solver-1|S-1: Solve|Agent: solver-1\nRole: solver\nLabel: round 1"
    assert len(git(root, "reflog", "main").splitlines()) == 2
    assert status(repo) == ["?? .env"]
    assert_sound(repo)

    again = repo.barrier(label="round-2")
    assert (again.commits, again.commit) == ((), result.commit)
    assert git(root, "rev-parse", "repofs/labels/round-2") == result.commit
    assert [event.label for event in repo.history()] == ["round-2", "round 1"]


def test_named_paths_leave_the_rest_for_later_with_its_author(repo):
    one, two = view(repo, 1), view(repo, 2)
    (one / "S-1/a.txt").write_text("1")
    (two / "S-2/a.txt").write_text("2")
    assert [c.paths for c in repo.barrier(["S-1"]).commits] == [("S-1/a.txt",)]
    repo.down()
    assert [(c.agent, c.paths) for c in repo.barrier().commits] == [("solver-2", ("S-2/a.txt",))]
    with pytest.raises(UsageError, match="S-9"):
        repo.barrier(["S-9"])


def test_commit_agents_leaves_the_operators_edits_alone(make_repo):
    repo = make_repo(POLICY + "commit: agents\n", FILES)
    root, one = repo.tree.root, view(repo)
    write_files(root, {"S-1/deep/b.txt": "mine", "S-1/mine.txt": "mine", "common.txt": "mine"})
    (one / "S-1/a.txt").write_text("agent")
    (one / "common.txt").open("a").close()
    assert [c.paths for c in repo.barrier().commits] == [("S-1/a.txt",)]

    (one / "S-1/a.txt").write_text("agent again")
    git(root, "commit", "-qm", "By hand", "S-1/a.txt")
    (root / "S-1/a.txt").write_text("mine now")
    assert repo.barrier().commits == ()


def test_an_open_file_keeps_its_committed_content_until_it_is_closed(repo):
    one = view(repo)
    with open(one / "S-1/a.txt", "w") as file:
        file.write("half")
        file.flush()
        (one / "S-1/whole.txt").write_text("whole")
        result = repo.barrier()
        assert [(f.path, f.reason) for f in result.left_out] == [
            ("S-1/a.txt", "still open for writing")
        ]
        assert committed(repo)["S-1/a.txt"] == b"one\n"
        file.write(" and the rest")
    assert [(c.agent, c.paths) for c in repo.barrier().commits] == [("solver-1", ("S-1/a.txt",))]
    assert committed(repo)["S-1/a.txt"] == b"half and the rest"


def test_wait_lets_running_agents_finish(repo, root):
    script = "echo 1 > S-1/started; sleep 0.5; echo 2 > S-1/late"
    with repo.start("solver", ["sh", "-c", script], {"slot": 1}):
        eventually((root / "S-1/started").exists)
        repo.barrier(wait=True)
    assert committed(repo)["S-1/late"] == b"2\n"


def test_a_warm_barrier_sees_every_kind_of_change(repo, root):
    def check():
        repo.barrier()
        assert status(repo) == []

    check()
    for step in [
        "mkdir -p n/e/w; echo 1 > n/e/w/f; ln -s e n/link; ln -s nowhere dangling",
        "echo 2 >> n/e/w/f; chmod +x S-1/a.txt",
        "mv n moved; echo 3 >> moved/e/w/f",
        "echo 4 >> moved/e/w/f; rm -r S-1/deep; echo file > S-1/deep",
        "rm S-2/a.txt; mkdir S-2/a.txt; echo x > S-2/a.txt/in",
        "rm -r moved/e; ln -s ../S-2 moved/e",
        "mkdir build; echo 1 > build/out; echo 1 > x.log",
        "echo '*.log' > .gitignore",
        "echo 2 > build/out; ln S-1/a.txt twin",
        "echo more >> twin",
        "git reset -q HEAD~1",
        "git add -f x.log",
        "echo 2 >> x.log",
    ]:
        subprocess.run(step, shell=True, cwd=root, check=True)
        check()
    assert committed(repo).keys() == on_disk(root).keys()


def test_lost_events_lead_to_a_full_scan(repo, root):
    repo.barrier()
    with open("/proc/sys/fs/inotify/max_queued_events") as limit:
        rounds = min(int(limit.read()), 100_000)
    for _ in range(rounds // 2 + 1):
        os.utime(root / "S-1/a.txt")
        os.utime(root / "S-2/a.txt")
    write_files(root, {"late/file": "x"})
    assert repo.barrier().commits[0].paths == ("late/file",)
    write_files(root, {"late/file": "y"})
    assert repo.barrier().commits[0].paths == ("late/file",)


def test_the_operators_git_settings_run_nothing_and_stop_nothing(repo, root, tmp_path):
    trap = tmp_path / "trap"
    trap.write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\nexit 1\n")
    trap.chmod(0o755)
    for hook in ("pre-commit", "reference-transaction", "post-index-change", "post-checkout"):
        shutil.copy(trap, root / ".git/hooks" / hook)
    for key, value in {
        "commit.gpgsign": "true",
        "gpg.program": trap,
        "core.fsmonitor": trap,
        "diff.external": trap,
        "user.useConfigOnly": "true",
    }.items():
        git(root, "config", key, value)
    one = view(repo)
    (one / "S-1/a.txt").write_text("changed")
    assert repo.diff("solver-1").patch
    assert repo.barrier(label="x").commits
    assert repo.rollback("S-1", "HEAD~1").commit
    repo.gc()
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "setup",
    [
        "git update-index --index-version 4 && git update-index --split-index",
        "git sparse-checkout set --sparse-index S-1",
        "git checkout -q --detach",
        "git gc -q",
    ],
)
def test_any_index_and_head(repo, root, setup):
    subprocess.run(setup, shell=True, cwd=root, check=True)
    (root / "S-1/a.txt").write_text("changed")
    assert [c.paths for c in repo.barrier().commits] == [("S-1/a.txt",)]
    assert status(repo) == []
    repo.rollback("S-1", "HEAD~1")
    assert (status(repo), (root / "S-1/a.txt").read_text()) == ([], "one\n")
    assert "S-2/a.txt" in committed(repo)
    assert_sound(repo)


def test_sha256_with_no_commit_yet_and_odd_names(make_repo):
    repo = make_repo(POLICY, FILES, commit=False, init=["--object-format=sha256"])
    names = ["new\nline", "tab\t", ":(top)x", "-rf", "*", 'q"\\', "ü", os.fsdecode(b"\xff\xfe")]
    one = view(repo)
    write_files(one, {f"S-1/{name}": "odd" for name in names})
    write_files(repo.tree.root, dict.fromkeys(names, "odd"))
    write_files(one, {"S-1/.GIT/x": "no", "S-1/git~1": "no"})
    assert len(repo.diff("solver-1").files) == len(names) + 2
    result = repo.barrier(label="first")
    assert [file.path for file in result.left_out] == ["S-1/.GIT/x", "S-1/git~1"]
    assert {*names, *(f"S-1/{name}" for name in names)} <= committed(repo).keys()
    before = on_disk(repo.tree.root)
    write_files(one, {f"S-1/{name}": "changed" for name in names})
    saved = repo.rollback("S-1", "first").saved
    assert on_disk(repo.tree.root).items() < before.items()
    repo.restore(saved)
    assert on_disk(repo.tree.root).keys() == before.keys()
    assert_sound(repo)


def test_a_linked_worktree_has_its_own_branch_and_labels(repo, root, tmp_path):
    git(root, "worktree", "add", "-q", "-b", "side", tmp_path / "side")
    side = Repo(tmp_path / "side")
    try:
        start = repo.barrier(label="here").commit
        (side.tree.root / "S-1/a.txt").write_text("side")
        assert side.barrier(label="here").commit == git(root, "rev-parse", "side")
        assert status(side) == []
        assert repo.rollback("S-1", "here").written == ()
        assert git(root, "rev-parse", "main") == start
    finally:
        side.down()


def test_submodules_stay_links_and_nested_repositories_become_files(repo, root, make_repo):
    other = make_repo(POLICY).tree.root
    git(root, "-c", "protocol.file.allow=always", "submodule", "add", "-q", other, "S-1/lib")
    repo.barrier(label="start")
    git(root / "S-1/lib", "commit", "-q", "--allow-empty", "-m", "Move on")
    (root / "S-1/lib/dirty").write_text("x")
    script = (
        "cd S-1; git init -q own; echo hi > own/f; git -C own config core.fsmonitor 'touch ../ran'"
    )
    subprocess.run(script, shell=True, cwd=view(repo), check=True)
    result = repo.barrier()
    assert [c.paths for c in result.commits] == [("S-1/own/f",), ("S-1/lib",)]
    assert git(root, "rev-parse", "HEAD:S-1/lib") == git(root / "S-1/lib", "rev-parse", "HEAD")
    assert repo.rollback("S-1", "start").removed == ("S-1/own/f",)
    assert (root / "S-1/lib/dirty").exists()
    assert (root / "S-1/own/.git/refs/heads").is_dir()
    assert not (root / "S-1/ran").exists()


def test_lfs_and_line_endings_are_applied_both_ways(repo, root):
    git(root, "lfs", "install", "--local")
    attributes = "*.bin filter=lfs -text\n*.bat text eol=crlf\n"
    big = os.urandom(5 << 20)
    write_files(root, {".gitattributes": attributes, "S-1/x.bin": big, "S-1/x.bat": b"a\r\n"})
    repo.barrier(label="good")
    assert committed(repo)["S-1/x.bin"].startswith(b"version https://git-lfs")
    assert committed(repo)["S-1/x.bat"] == b"a\n"
    mixed = {"S-1/x.bin": b"small", "S-1/x.bat": b"a\nb\r\n", "S-1/.gitattributes": b"* -filter\n"}
    write_files(view(repo), mixed)
    saved = repo.rollback("S-1", "good").saved
    assert ((root / "S-1/x.bin").read_bytes(), (root / "S-1/x.bat").read_bytes()) == (big, b"a\r\n")
    assert status(repo) == []
    repo.restore(saved)
    assert mixed.items() <= on_disk(root).items()


def test_a_filter_that_an_agent_could_change_is_refused(repo, root):
    write_files(root, {"S-1/clean.sh": "touch ran; cat", ".gitattributes": "*.txt filter=x\n"})
    git(root, "config", "filter.x.clean", "sh S-1/clean.sh")
    (root / "S-2/a.txt").write_text("changed")
    with pytest.raises(RepofsError, match=r"S-1/clean\.sh.*protect"):
        repo.barrier()
    assert not (root / "ran").exists()

    write_files(root, {"tools/clean.sh": "tr a-z A-Z", "tools/smudge.sh": "tr A-Z a-z"})
    git(root, "config", "filter.x.clean", "sh tools/clean.sh")
    git(root, "config", "filter.x.smudge", "sh tools/smudge.sh")
    repo.barrier(label="x")
    assert committed(repo)["S-2/a.txt"] == b"CHANGED"
    (root / "S-2/a.txt").unlink()
    repo.rollback("S-2", "x")
    assert (root / "S-2/a.txt").read_text() == "changed"


def test_files_that_cannot_be_recorded_are_reported_and_hold_up_nothing(repo):
    one = view(repo)
    bad = {"S-1/.gitattributes": "bad working-tree-encoding=nonsense\n", "S-1/bad": "x"}
    write_files(one, {**bad, "S-1/big": bytes(11 << 20), "S-1/a.txt": bytes(11 << 20)})
    for _ in range(2):
        assert [file.path for file in repo.barrier().left_out] == ["S-1/bad", "S-1/big"]
    assert len(committed(repo)["S-1/a.txt"]) == 11 << 20


def test_a_tracked_file_that_becomes_scratch_is_untracked_and_stays(repo, root):
    repo.barrier(label="before")
    (root / "repofs.yaml").write_text(POLICY.replace("[tmp/]", "[tmp/, S-2/]"))
    repo.barrier()
    assert "S-2/a.txt" not in committed(repo)
    assert (status(repo), (root / "S-2/a.txt").read_text()) == ([], "two\n")
    (root / "repofs.yaml").write_text(POLICY.replace("[tmp/]", '[S-2/, "!S-2/a.txt"]'))
    (root / "S-2/other").touch()
    assert repo.barrier().commits[0].paths == ("S-2/a.txt", "repofs.yaml")


def test_staged_work_is_not_lost(repo, root):
    write_files(root, {"S-1/a.txt": "staged", "S-2/a.txt": "same", "only-staged": "x"})
    git(root, "add", "-A")
    (root / "S-1/a.txt").write_text("on disk")
    (root / "only-staged").unlink()
    repo.barrier()
    assert committed(repo)["S-1/a.txt"] == b"on disk"
    repo.rollback("S-1", "HEAD~1")
    assert (git(root, "show", ":S-1/a.txt"), git(root, "show", ":only-staged")) == ("staged", "x")
    assert status(repo) == ["MM S-1/a.txt", "AD only-staged"]


def test_a_merge_in_progress_is_refused_and_logged(repo, root):
    git(root, "checkout", "-qb", "side")
    git(root, "commit", "-q", "--allow-empty", "-m", "Side")
    git(root, "checkout", "-q", "main")
    git(root, "merge", "-q", "--no-ff", "--no-commit", "side")
    done = cli(root, "barrier")
    assert (done.returncode, "git merge --abort" in done.stderr) == (1, True)
    assert [record.details["outcome"] for record in repo.log(kind="history")] == ["failed"]
    assert_sound(repo)


@pytest.mark.parametrize("name", ["index.lock", "HEAD.lock", "refs/heads/main.lock"])
def test_a_lock_is_waited_for_and_an_ownerless_old_one_removed(repo, root, name):
    lock = root / ".git" / name
    repo.barrier()
    lock.touch()
    release = threading.Timer(0.3, lock.unlink)
    release.start()
    (root / "S-1/a.txt").write_text("1")
    assert repo.barrier().commits
    release.join()

    lock.touch()
    os.utime(lock, (time.time() - 60,) * 2)
    (root / "S-1/a.txt").write_text("2")
    assert repo.barrier().commits


def test_an_old_lock_stays_while_a_process_could_own_it(root, monkeypatch):
    monkeypatch.setattr(locks, "PATIENCE_SECONDS", 0.05)
    lock = root / ".git/index.lock"
    lock.touch()
    os.utime(lock, (0, 0))
    with open(lock), pytest.raises(RepofsError, match=f"process {os.getpid()} holds"):
        locks.wait_for(lock, [root])
    command = ["git", "hash-object", "--stdin"]
    with subprocess.Popen(command, cwd=root, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as live:
        with pytest.raises(RepofsError, match=f"process {live.pid} holds"):
            locks.wait_for(lock, [root])
        live.communicate()
    locks.wait_for(lock, [root])
    assert not lock.exists()


def test_the_command_line_from_a_subfolder(repo, root):
    (view(repo) / "S-1/\x1b[31m").write_text("x")
    (root / "S-2/a.txt").write_text("not yet")
    done = cli(root / "S-1", "barrier", ".", "--label", "one", "-m", "Esc\x1bape", "--json")
    assert json.loads(done.stdout)["commits"][0]["paths"] == ["S-1/\x1b[31m"]
    assert "\x1b" not in git(root, "log") + cli(root, "history").stdout
    done = cli(root / "S-1", "rollback", ".", "--to", "HEAD~1")
    assert "\x1b" not in done.stdout
    assert cli(root, *done.stdout.split()[-2:]).returncode == 0
    assert (root / "S-1/\x1b[31m").exists()
    for words in (["rollback", "S-1", "--to", "nope"], ["restore", "nope"], ["undo", "nobody"]):
        done = cli(root, *words)
        assert (done.returncode, words[-1] in done.stderr) == (2, True)

import os
import subprocess

import pytest

from repofs import RepofsError, UsageError
from tests.history.support import assert_sound, committed, on_disk, status, view
from tests.support import eventually, git, write_files


def test_rollback_restores_one_folder_and_restore_takes_it_back(repo, root):
    one, two = view(repo, 1), view(repo, 2)
    repo.barrier(label="good")
    good, folder = on_disk(root / "S-1"), (root / "S-1").stat().st_ino
    write_files(one, {"S-1/a.txt": "bad", "S-1/junk/x": "x"})
    bad = repo.barrier().commit
    subprocess.run("rm -r deep; ln -s /etc deep; mkfifo pipe", shell=True, cwd=one / "S-1")
    write_files(one, {"S-1/a.txt": "worse", "S-1/private": "x"})
    (one / "S-1/private").chmod(0o600)
    (two / "S-2/a.txt").write_text("busy elsewhere")
    before = on_disk(root)
    assert on_disk(two) == before

    planned = repo.rollback("S-1", "good", dry_run=True)
    assert (on_disk(root), git(root, "rev-parse", "HEAD"), planned.saved) == (before, bad, None)
    result = repo.rollback("S-1", "good")
    assert (result.written, result.removed) == (planned.written, planned.removed)
    assert on_disk(one / "S-1") == on_disk(two / "S-1") == good
    assert sorted(os.listdir(one / "S-1")) == ["a.txt", "deep"]
    assert (root / "S-1").stat().st_ino == folder
    assert git(root, "rev-parse", "HEAD~1") == bad
    assert status(repo) == ["M S-2/a.txt"]
    assert repo.diff("solver-1").files == ()

    git(root, "gc", "-q", "--prune=now")
    repo.restore(result.saved)
    assert on_disk(one) == before
    assert (root / "S-1/private").stat().st_mode & 0o777 == 0o600
    assert_sound(repo)


def test_an_agents_gitignore_or_nested_git_loses_nothing(repo, root):
    one = view(repo)
    repo.barrier(label="good")
    write_files(root, {"S-1/build/out": "ignored all along", "S-1/data": "the operator's"})
    write_files(one, {"S-1/.gitignore": "*\n!build/\n", "S-1/work": "hidden from git"})
    script = "rm a.txt; git init -q a.txt; echo 1 > a.txt/f; git init -q own; echo 2 > own/f"
    subprocess.run(script, shell=True, cwd=one / "S-1", check=True)
    before = on_disk(root)
    result = repo.rollback("S-1", "good")
    assert result.kept == ("S-1/build/out", "S-1/own/.git")
    assert (root / "S-1/a.txt").read_text() == "one\n"
    assert not (root / "S-1/work").exists()
    repo.restore(result.saved)
    assert on_disk(root) == before
    assert_sound(repo)


def test_rollback_never_follows_a_symlink_out_of_the_folder(repo, root, tmp_path):
    outside = tmp_path / "outside"
    write_files(outside, {"b.txt": "precious", "other": "precious"})
    repo.barrier(label="good")
    subprocess.run(f"rm -r deep; ln -s {outside} deep", shell=True, cwd=view(repo) / "S-1")
    for command in (repo.prune, lambda path: repo.rollback(f"{path}/b.txt", "good")):
        with pytest.raises(UsageError):
            command("S-1/deep")
    repo.barrier()
    assert committed(repo)["S-1/deep"] == os.fsencode(outside)
    repo.rollback("S-1", "good")
    assert on_disk(outside) == {"b.txt": b"precious", "other": b"precious"}
    assert (root / "S-1/deep/b.txt").read_text() == "bee\n"


def test_rolling_back_the_root_spares_what_history_does_not_hold(repo, root):
    one = view(repo)
    repo.barrier(label="good")
    spared = {".env": b"secret", "tmp/x": b"scratch", "x.log": b"log", "big": bytes(11 << 20)}
    write_files(root, {**spared, "new": "x"})
    (one / "notes.md").write_text("shared notes\n")
    assert repo.rollback("", "good").removed == ("new",)
    assert {**spared, "notes.md": b"shared notes\n"}.items() <= on_disk(root).items()


def test_an_unknown_target_changes_nothing(repo, root):
    (root / "S-1/a.txt").write_text("uncommitted")
    for path, to in [("S-1", "nope"), ("S-1", "--all"), ("S-7", "HEAD"), (".git", "HEAD")]:
        with pytest.raises(UsageError):
            repo.rollback(path, to)
    assert status(repo) == ["M S-1/a.txt"]


def test_prune_archives_under_the_next_number_and_leaves_the_folder_empty(repo, root):
    one, two = view(repo, 1), view(repo, 2)
    write_files(one, {"S-1/new": "uncommitted", "S-1/x.log": "ignored"})
    before = on_disk(two / "S-1")
    assert repo.prune("S-1", dry_run=True).archive == "Pruned_Strategies/S-1_pruned_01"
    assert on_disk(root / "S-1") == before
    result = repo.prune("S-1")
    assert os.listdir(one / "S-1") == os.listdir(two / "S-1") == []
    assert on_disk(two / result.archive) == before
    assert committed(repo)[f"{result.archive}/new"] == b"uncommitted"
    assert status(repo) == []

    (one / "S-1/second").write_text("life")
    assert repo.prune("S-1").archive == "Pruned_Strategies/S-1_pruned_02"
    repo.restore(result.saved)
    assert (one / "S-1/new").read_text() == "uncommitted"
    assert [event.kind for event in repo.history()] == ["restore", "prune", "prune"]
    assert_sound(repo)


HOLD_ON = """
import mmap, os, time
os.chdir("S-1")
writer, reader = os.open("a.txt", os.O_RDWR), os.open("deep/b.txt", os.O_RDONLY)
folder = os.open("deep", os.O_RDONLY)
mapped = mmap.mmap(writer, 4)
open("../tmp/ready", "w").close()
while not os.path.exists("../tmp/go"):
    time.sleep(0.01)
for attempt in (
    lambda: os.write(writer, b"evil"),
    lambda: os.ftruncate(writer, 4),
    lambda: open(f"/proc/self/fd/{reader}", "w").write("evil"),
    lambda: os.fchmod(reader, 0o777),
    lambda: os.open("evil", os.O_CREAT, dir_fd=folder),
    lambda: os.unlink("b.txt", dir_fd=folder),
):
    try:
        attempt()
    except OSError:
        pass
with open("fresh", "w") as file:
    file.write("start")
mapped[:] = b"evil"
mapped.flush()
"""


@pytest.mark.parametrize("fast", [False, True])
def test_nothing_opened_before_a_prune_writes_into_the_archive(repo, root, fast):
    before = on_disk(root / "S-1")
    with repo.start("solver", ["python3", "-c", HOLD_ON], {"slot": 1}, fast=fast) as agent:
        eventually((root / "tmp/ready").exists)
        archive = root / repo.prune("S-1").archive
        (root / "tmp/go").touch()
        agent.wait(30)
    assert on_disk(archive) == before
    assert not (archive / "deep/b.txt").stat().st_mode & 0o111
    assert on_disk(root / "S-1") == {"fresh": b"start"}


def test_a_fifo_named_gitignore_hangs_nothing(repo, root):
    os.mkfifo(root / "S-1/.gitignore")
    with pytest.raises(RepofsError, match="not a regular file"):
        repo.barrier()
    repo.rollback("S-1", "HEAD")
    assert repo.barrier().commits == ()


def test_folders_that_an_agent_locked_are_rolled_back_and_pruned(repo, root):
    one = view(repo)
    write_files(one, {"S-1/deep/b.txt": "changed", "S-1/locked/x": "x"})
    for folder in ("deep", "locked"):
        (one / "S-1" / folder).chmod(0o555)
    repo.rollback("S-1", "HEAD")
    assert status(repo) == []
    archive = repo.prune("S-1").archive
    assert (os.listdir(one / "S-1"), (root / archive / "deep/b.txt").read_text()) == ([], "bee\n")

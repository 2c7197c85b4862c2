"""Unusual things that agents leave in the tree."""

import os
import subprocess
import sys

import pytest

from tests.history.support import FILES, POLICY, committed, on_disk, view
from tests.support import git, write_files


def test_restore_brings_back_scratch_that_stood_in_a_rollbacks_way(make_repo):
    repo = make_repo(POLICY.replace("[tmp/]", '[tmp/, "**/*.dat"]'), FILES)
    root, one = repo.tree.root, view(repo)
    repo.barrier(label="good")
    (one / "S-1/a.txt").unlink()
    write_files(one, {"S-1/a.txt/results.dat": "a week of computing"})
    before = on_disk(root)
    result = repo.rollback("S-1", "good")
    assert result.removed == ("S-1/a.txt/results.dat",)
    repo.restore(result.saved)
    assert on_disk(root) == before


@pytest.mark.parametrize("how", ["-m json.tool", "-c 'import argparse; print(int(input()))'"])
def test_a_python_filter_imports_nothing_from_the_tree(make_repo, how):
    repo = make_repo(POLICY.replace("common.txt]\n  critic", '"*.py"]\n  critic'), FILES)
    root, one = repo.tree.root, view(repo)
    for step in ("clean", "smudge"):
        git(root, "config", f"filter.tidy.{step}", f'"{sys.executable}" {how}')
    write_files(root, {".gitattributes": "*.json filter=tidy\n"})
    write_files(one, {"argparse.py": "open('ran', 'w')", "S-1/n.json": "  1\n"})
    repo.barrier(label="good")
    assert not (root / "ran").exists()
    assert committed(repo)["S-1/n.json"] == b"1\n"
    write_files(one, {"S-1/n.json": "2\n"})
    repo.rollback("S-1", "good")
    assert not (root / "ran").exists()


def test_undo_covers_a_write_through_a_new_hard_link(repo, root):
    one = view(repo)
    write_files(root, {"S-1/a.txt": "the operator's"})
    before = on_disk(root)
    subprocess.run("ln a.txt b; echo mine > b", shell=True, cwd=one / "S-1", check=True)
    repo.undo("solver-1")
    assert on_disk(root) == before


def test_a_barrier_credits_every_name_of_a_linked_file(make_repo):
    repo = make_repo(POLICY + "commit: agents\n", FILES)
    one = view(repo)
    os.link(one / "S-1/a.txt", one / "S-1/b")
    repo.barrier()
    (one / "S-1/b").write_text("new")
    assert [commit.paths for commit in repo.barrier().commits] == [("S-1/a.txt", "S-1/b")]


@pytest.mark.parametrize("folder", ["S-1", "S-3"])
def test_restoring_a_prune_brings_back_ignored_and_oversized_files(repo, root, folder):
    write_files(root, {f"{folder}/run.log": "ignored", f"{folder}/big": bytes(11 << 20)})
    before = on_disk(root / folder)
    repo.restore(repo.prune(folder).saved)
    assert on_disk(root / folder) == before


def test_a_change_that_git_is_told_to_overlook_is_reported_and_can_be_undone(repo, root):
    git(root, "update-index", "--assume-unchanged", "S-1/a.txt")
    (root / "S-1/a.txt").write_text("local settings")
    assert repo.barrier().left_out == ()
    (view(repo) / "S-1/a.txt").write_text("overwritten")
    assert [file.path for file in repo.barrier().left_out] == ["S-1/a.txt"]
    repo.undo("solver-1")
    assert (root / "S-1/a.txt").read_text() == "local settings"
    assert repo.barrier().left_out == ()


def test_a_python_merge_driver_imports_nothing_from_the_tree(make_repo):
    policy = POLICY.replace("common.txt]\n  critic", '"*.py"]\n  critic')
    repo = make_repo(policy, FILES | {".gitattributes": "a.txt merge=ours\n"})
    root = repo.tree.root
    git(root, "config", "merge.ours.driver", f"{sys.executable} -c 'import argparse'")
    repo.task_create("side")
    with repo.mount("solver", {"slot": 1}, name="aside", task="side") as aside:
        write_files(aside.path, {"S-1/a.txt": "theirs\n"})
    write_files(view(repo), {"argparse.py": "open('ran', 'w')", "S-1/a.txt": "ours\n"})
    repo.barrier()
    assert repo.task_merge("side").ok
    assert not (root / "ran").exists()


def test_a_fifo_that_a_fast_agent_made_does_not_hold_git_up(repo):
    repo.run("solver", ["mkfifo", "S-1/.gitattributes"], {"slot": 1}, fast=True).check()
    archive = repo.prune("S-1/deep").archive
    assert committed(repo)[f"{archive}/b.txt"] == b"bee\n"


def test_what_was_ignored_before_a_prune_is_not_committed_after_it(make_repo):
    repo = make_repo(POLICY, {**FILES, ".gitignore": "/S-1/token\n/S-1/build/\n"})
    write_files(repo.tree.root, {"S-1/token": "secret", "S-1/build/a/b": "x", "S-1/new": "x"})
    archive = repo.prune("S-1").archive
    repo.barrier()
    assert (repo.tree.root / archive / "token").read_text() == "secret"
    names = {path.removeprefix(f"{archive}/") for path in committed(repo)}
    assert "new" in names and not names & {"token", "build/a/b"}

"""What a launch is granted, and a daemon whose surroundings change under it."""

import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from errno import EXDEV
from pathlib import Path

import pytest

from repofs import Repo, RepofsError
from tests.support import cli, eventually, fails_with, git


def is_mounted(runtime):
    return str(runtime) in Path("/proc/self/mountinfo").read_text()


def test_a_queued_agent_gets_the_policy_of_when_it_starts(repo, one):
    with ThreadPoolExecutor() as pool:
        queued = pool.submit(repo.mount, "worker", {"slot": 1}, name="next", wait=True)
        eventually(lambda: repo.status().waiting)
        policy = repo.policy_file.read_text()
        repo.policy_file.write_text(policy.replace("[.env]", "[.env, README.md]"))
        repo.unmount("worker-1")
        assert not (queued.result().path / "README.md").exists()


def test_reads_are_logged_for_a_launch_that_joins_a_live_view(repo, one):
    repo.mount("worker", {"slot": 1}, log_reads=True)
    (one / "README.md").read_text()
    assert ("read", "README.md") in {(record.kind, record.path) for record in repo.log()}


def test_a_task_sees_scratch_and_documents_whose_folder_git_does_not_hold(make_repo):
    repo = make_repo("""
        version: 1
        scratch: [build/tmp/]
        documents: {team/notes.md: {max_tokens: 100}}
        roles: {worker: {read: ["**"], write: [src/]}}
    """)
    repo.task_create("job")
    view = repo.mount("worker", task="job").path
    (view / "build/tmp/f").write_text("x")
    with open(view / "team/notes.md", "a") as notes:
        notes.write("note\n")
    assert (repo.tree.root / "build/tmp/f").read_text() == "x"
    assert (repo.tree.root / "team/notes.md").read_text() == "note\n"


def test_nothing_leaves_a_direct_folder_with_its_descriptors(make_repo):
    policy = """
        version: 1
        roles: {worker: {write: [own/, loose/a.txt], append: [inbox/]}}
    """
    repo = make_repo(policy, {"own/letter": "hello", "inbox/old": "", "loose/b.txt": ""})
    with closing(repo._lease("worker", None, name=None, fast=True)) as lease:
        assert [(path, writable) for _, path, writable in lease.direct] == [("own", True)]
        view = Path(lease.path)
        os.rename(view / "own/letter", view / "own/draft")
        with fails_with(EXDEV):
            os.rename(view / "own/draft", view / "inbox/letter")


def test_a_later_fast_run_does_not_bind_a_repository_that_the_operator_has_made(make_repo):
    repo = make_repo("{version: 1, roles: {reader: {read: [lib/]}}}", {"lib/a": ""})
    with closing(repo._lease("reader", None, name=None, fast=True)) as first:
        assert [path for _, path, _ in first.direct] == ["lib"]
        git(repo.tree.root, "init", "-q", "lib")
        with closing(repo._lease("reader", None, name=None, fast=True)) as second:
            assert second.direct == []


def test_no_program_that_agents_can_write_is_run_to_unmount(repo, tree, tmp_path):
    programs = tree / "work-1/bin"
    environment = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}"}
    view = Path(cli(tree, "mount", "worker", "slot=1", env=environment).stdout.strip())
    (view / "work-1/bin").mkdir()
    (view / "work-1/bin/fusermount3").write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    (view / "work-1/bin/fusermount3").chmod(0o755)
    repo.down()
    assert not (tmp_path / "ran").exists() and not is_mounted(repo.tree.runtime)


def test_the_daemon_of_a_deleted_tree_leaves_no_mount(repo, tree):
    repo.mount("worker", {"slot": 1}).unmount()
    runtime, pid = repo.tree.runtime, repo.status().pid
    shutil.rmtree(tree)
    os.kill(pid, signal.SIGTERM)
    try:
        eventually(lambda: not runtime.exists(), seconds=5)
    finally:
        (tree / ".git").mkdir(parents=True)


def test_the_daemon_of_a_moved_tree_leaves_its_successor_alone(repo, tree, tmp_path):
    repo.mount("worker", {"slot": 1}).unmount()
    tree.rename(tmp_path / "moved")
    shutil.copytree(tmp_path / "moved", tree, ignore=shutil.ignore_patterns("repofs"))
    moved = Repo(tmp_path / "moved")
    view = repo.mount("worker", {"slot": 1}).path
    try:
        with pytest.raises(RepofsError, match=r"moved.*repofs down"):
            moved.mount("worker", {"slot": 2})
    finally:
        moved.down()
    assert (view / "README.md").read_text() == "hello\n"
    assert not (tree / "work-2").exists() and not is_mounted(moved.tree.runtime)


def test_a_fast_launch_survives_a_peer_removing_folders(make_repo):
    repo = make_repo("roles: {reader: {read: ['**']}}", {"busy/kept": ""})
    churn = "while :; do mkdir -p busy/d{1..30}/{a,b}; rm -r busy/d*; done"
    with subprocess.Popen(["bash", "-c", churn], cwd=repo.tree.root) as peer:
        try:
            for _ in range(15):
                assert "kept" in repo.run("reader", ["ls", "busy"], fast=True).check().stdout
        finally:
            peer.kill()

"""Crashes at every step, a full disk, and writers that never stand still."""

import hashlib
import itertools
import os
import subprocess
import sys
from contextlib import suppress

import pytest

from repofs import Repo, RepofsError
from tests.history.support import (
    FILES,
    POLICY,
    assert_sound,
    committed,
    on_disk,
    read_blobs,
    status,
    view,
)
from tests.support import eventually, git, write_files

# Loaded by the committer at start. Once armed, kills before the Nth thing it does to the disk,
# or before it moves a file whose name ends in a given way.
KILLER = """
import os, signal, sys

if "repofs.history" in sys.orig_argv:
    order = os.path.join(os.path.dirname(__file__), "order")
    steps = 0

    def is_step(event, arguments):
        if event == "subprocess.Popen":
            return "update-ref" in arguments[1] or "update-index" in arguments[1]
        if event == "open":
            return str(arguments[0]).endswith("history.jsonl") and "a" in arguments[1]
        if event == "os.remove":
            return str(arguments[0]).endswith(("intent.json", "index.lock"))
        if event == "os.rename" and "/objects/" in str(arguments[0]):
            return steps < 2  # one new object is like another
        return event in ("os.rename", "os.link")

    def count(event, arguments):
        global steps
        if is_step(event, arguments) and os.path.exists(order):
            with open(order) as file:
                limit, victims = file.read().split()
            steps += 1
            if steps > int(limit) if limit.isdigit() else str(arguments[0]).endswith(limit):
                os.unlink(order)
                if victims != "committer":
                    os.kill(os.getppid(), signal.SIGKILL)
                if victims != "daemon":
                    os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(count)
"""

COMMANDS = {
    "barrier": lambda repo: repo.barrier(label="new"),
    "rollback": lambda repo: repo.rollback("S-1", "HEAD~1"),
    "prune": lambda repo: repo.prune("S-1"),
}


def outcome(repo):
    return on_disk(repo.tree.root), committed(repo), status(repo)


def kill_at_steps(make_repo, monkeypatch, tmp_path, command, victims, steps):
    """Returns how many kills left the command undone, and how many done."""
    write_files(tmp_path, {"killer/sitecustomize.py": KILLER})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "killer"), prepend=os.pathsep)
    order = tmp_path / "killer/order"

    def prepare():
        repo = make_repo(POLICY, FILES)
        write_files(repo.tree.root, {"S-1/a.txt": "second", "S-1/c": "second"})
        git(repo.tree.root, "add", "-A")
        git(repo.tree.root, "commit", "-qm", "Second")
        write_files(view(repo, 1), {"S-1/a.txt": "third", "S-1/new/d": "third"})
        write_files(view(repo, 2), {"S-2/a.txt": "third"})
        return repo

    repo = prepare()
    before = outcome(repo)
    COMMANDS[command](repo)
    after = outcome(repo)
    counts = [0, 0]
    for step in steps:
        repo.down()
        repo = prepare()
        order.write_text(f"{step} {victims}")
        with suppress(RepofsError):
            COMMANDS[command](repo)
        if order.exists():
            order.unlink()
            break
        git(repo.tree.root, "fsck", "--strict")
        events = repo.history()
        assert outcome(repo) == (after if events else before), step
        assert_sound(repo)
        counts[len(events)] += 1
        if not events:
            COMMANDS[command](repo)
            assert outcome(repo) == after
        if command == "barrier":
            assert git(
                repo.tree.root, "log", "-2", "--format=%an", "repofs/labels/new"
            ).split() == [
                "solver-2",
                "solver-1",
            ]
        else:
            repo.restore(repo.history()[0].saved)
            assert before[0].items() <= on_disk(repo.tree.root).items()
        (view(repo, 2) / "S-2/a.txt").write_text("writers are not left paused")
    return counts


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("victims", ["committer", "daemon", "both"])
@pytest.mark.parametrize("command", COMMANDS)
def test_a_kill_at_each_step(make_repo, monkeypatch, tmp_path, command, victims):
    undone, done = kill_at_steps(
        make_repo, monkeypatch, tmp_path, command, victims, itertools.count()
    )
    print(f"{command}, {victims} killed: {undone} abandoned, {done} completed")
    assert undone and done


def test_a_kill_halfway_through_a_rollbacks_files(make_repo, monkeypatch, tmp_path):
    at = [".new"]  # the leftovers are gone, and no file is replaced yet
    assert kill_at_steps(make_repo, monkeypatch, tmp_path, "rollback", "both", at) == [0, 1]


REWRITER = """
import hashlib, itertools, os, random, sys, time
folder, stop = sys.argv[1:]
for number in itertools.count():
    body = random.randbytes(random.randrange(40_000))
    data = hashlib.sha256(body).digest() + body
    name = f"{folder}/{number % 3}.checked"
    target = f"{name}.tmp.{os.getpid()}.ab" if number % 4 == 3 else name
    with open(target, "wb", buffering=0) as file:
        for start in range(0, len(data), 9000):
            file.write(data[start : start + 9000])
    os.replace(target, name)
    if number == 3:
        open(f"{stop}.{os.path.basename(folder)}", "w").close()
    if os.path.exists(stop):
        break
    time.sleep(random.random() / 20)
"""


@pytest.mark.parametrize(
    ("agents", "barriers", "fast"),
    [
        (3, 12, False),
        (3, 8, True),
        pytest.param(32, 200, False, marks=[pytest.mark.slow, pytest.mark.timeout(900)]),
        pytest.param(32, 200, True, marks=[pytest.mark.slow, pytest.mark.timeout(900)]),
    ],
)
def test_no_torn_file_no_failed_write_no_failed_barrier(repo, root, agents, barriers, fast):
    running = [
        repo.start(
            "solver", [sys.executable, "-c", REWRITER, f"S-{n}", "tmp/stop"], {"slot": n}, fast=fast
        )
        for n in range(agents)
    ]
    try:
        eventually(lambda: len(list(root.glob("tmp/stop.*"))) == agents, 90)
        results = [repo.barrier() for _ in range(barriers)]
    finally:
        (root / "tmp/stop").touch()
        finished = [agent.wait(60) for agent in running]
    assert [(each.returncode, each.stderr) for each in finished] == [(0, "")] * agents
    if not fast:
        repo.barrier()
    else:  # what a barrier took for the start of the next changes must be whole too
        for number in range(agents):
            repo.undo(f"solver-{number}")
        repo.barrier()
    assert status(repo) == []

    rows = [row.split() for row in git(root, "rev-list", "--objects", "HEAD").splitlines()]
    versions = list(read_blobs(repo, [row[0] for row in rows if ".checked" in row[-1]]))
    assert len(versions) >= 3 * agents
    assert all(hashlib.sha256(data[32:]).digest() == data[:32] for data in versions)
    for commit in (commit for result in results for commit in result.commits):
        assert commit.agent == commit.folder.replace("S", "solver")
    pauses = sorted(result.paused_ms for result in results)
    print(f"{len(versions)} versions; paused {pauses[len(pauses) // 2]} ms, at most {pauses[-1]}")
    assert_sound(repo)


SWAPPER = """
cd S-1
until [ -e ../tmp/stop ]; do
    mv deep aside; ln -s "$0" deep; rm deep; mv aside deep; touch ../tmp/ready
done 2> /dev/null
"""


def test_swapping_a_folder_for_a_symlink_never_leads_outside(repo, root, tmp_path):
    outside = tmp_path / "outside"
    write_files(outside, {"b.txt": "canary", "other": "canary"})
    repo.barrier(label="good")
    with repo.start("solver", ["sh", "-c", SWAPPER, str(outside)], {"slot": 1}, fast=True):
        eventually((root / "tmp/ready").exists)
        for _ in range(8):
            repo.barrier()
            with suppress(RepofsError):  # it may say that it lost a race for some file
                repo.rollback("S-1", "good")
    assert on_disk(outside) == {"b.txt": b"canary", "other": b"canary"}
    assert "canary" not in git(root, "cat-file", "--batch-all-objects", "--batch")
    assert_sound(repo)


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", disk]).returncode:
        pytest.skip("only root can mount a small disk")
    yield disk
    subprocess.run(["umount", "-l", disk], check=True)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_full_disk_leaves_the_repository_whole(make_repo, small_disk, command):
    source = make_repo(POLICY, FILES).tree.root
    git(source, "commit", "-q", "--allow-empty", "-m", "Second")
    git(source, "clone", "-q", source, small_disk / "tree")
    repo = Repo(small_disk / "tree")
    try:
        write_files(view(repo), {"S-1/a.txt": os.urandom(20_000)})
        before = outcome(repo)
        filler = small_disk / "filler"
        with suppress(OSError), open(filler, "wb", buffering=0) as file:
            while True:
                file.write(bytes(65536))
        for failures in itertools.count():
            try:
                COMMANDS[command](repo)
                break
            except RepofsError as error:
                assert "bug" not in str(error)
                if "not finished" in str(error):
                    filler.unlink()
                    break
                assert outcome(repo) == before
                os.truncate(filler, filler.stat().st_size - (8192 if failures < 30 else 65536))
        assert failures
        filler.unlink(missing_ok=True)
        assert [event.kind for event in repo.history()] == [command]
        assert status(repo) == []
        assert_sound(repo)
    finally:
        repo.down()

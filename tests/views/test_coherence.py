"""Once a call has returned in one view, every other view sees it."""

import fcntl
import os
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from errno import EACCES, EAGAIN
from pathlib import Path

import pytest

from tests.support import eventually, fails_with, write_files


def observe(folder, name):
    """What stat, read and listing each say of a file, or None if all agree that it is missing."""
    listed = name in os.listdir(folder)
    try:
        size = os.stat(folder / name).st_size
    except FileNotFoundError:
        assert not listed
        return None
    content = (folder / name).read_bytes()
    assert listed and size == len(content)
    return content


@pytest.mark.parametrize("rounds", [100, pytest.param(20_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("zone", ["work-1", "tmp"])
@pytest.mark.timeout(900)
def test_no_stale_answer(one, two, zone, rounds):
    mine, seen = one / zone / "a", two / zone / "a"
    mine.mkdir()
    for round in range(rounds):
        text = b"%05d" % round
        (mine / "f").write_bytes(text)
        assert observe(seen, "f") == text
        with open(mine / "f", "r+b") as file:
            file.write(b"x")
        assert observe(seen, "f") == b"x" + text[1:]
        with open(mine / "f", "ab") as file:
            file.write(b"+")
        assert os.stat(seen / "f").st_size == 6
        (mine / "g").write_bytes(text * 2)
        os.rename(mine / "g", mine / "f")
        assert os.stat(seen / "f").st_size == 10 and observe(seen, "f") == text * 2
        old = seen
        mine, seen = mine.rename(mine.with_name(f"{round}")), seen.with_name(f"{round}")
        assert not (old / "f").exists() and observe(seen, "f") == text * 2
        (mine / "f").unlink()
        assert not (seen / "f").exists() and observe(seen, "f") is None


def test_an_open_reader_keeps_its_file_while_the_name_moves_on(one, two):
    (one / "work-1/f").write_text("old")
    with open(two / "work-1/f") as reader:
        (one / "work-1/g").write_text("newer")
        os.rename(one / "work-1/g", one / "work-1/f")
        assert os.stat(two / "work-1/f").st_size == 5
        assert os.fstat(reader.fileno()).st_size == 3 and reader.read() == "old"


def test_an_open_reader_sees_writes(one, two):
    with (
        open(one / "work-1/f", "wb", buffering=0) as writer,
        open(two / "work-1/f", "rb") as reader,
    ):
        for round in range(50):
            os.pwrite(writer.fileno(), b"%02d" % round, 0)
            assert os.pread(reader.fileno(), 9, 0) == b"%02d" % round


@pytest.mark.parametrize("zone", ["work-1", "tmp"])
def test_readers_never_fail_while_a_file_is_replaced_in_a_loop(one, two, zone):
    (one / zone / "f").write_text("0" * 10)
    done = threading.Event()

    def read():
        while not done.is_set():
            assert len(set((two / zone / "f").read_text())) == 1
            assert os.stat(two / zone / "f").st_size == 10

    with ThreadPoolExecutor() as pool:
        readers = [pool.submit(read) for _ in range(3)]
        try:
            for round in range(400):
                (one / zone / "g").write_text(str(round % 10) * 10)
                os.rename(one / zone / "g", one / zone / "f")
        finally:
            done.set()
        for reader in readers:
            reader.result()


def test_two_views_changing_one_folder_do_not_deadlock(one, two):
    def churn(view, name):
        for round in range(200):
            (view / "tmp" / name).mkdir()
            os.listdir(view / "tmp")
            os.rename(view / "tmp" / name, view / "tmp" / f"{name}{round}")

    with ThreadPoolExecutor() as pool:
        list(pool.map(churn, (one, two), "ab"))
    assert len(os.listdir(one / "tmp")) == len(os.listdir(two / "tmp")) == 400


def check_changes_on_disk_show(view, tree):
    (tree / "d").mkdir()
    for round in range(1, 40):
        (tree / "d/f").write_text("x" * round)
        assert (view / "d/f").read_text() == "x" * round
        (tree / "d/f").write_text("y" * round)
        assert (view / "d/f").read_text() == "y" * round
        (tree / "d/g").write_text("z")
        os.rename(tree / "d/g", tree / "d/f")
        assert (view / "d/f").read_text() == "z"
        (tree / "d/f").unlink()
        (tree / "d").rmdir()
        (tree / "d").mkdir()
        assert os.listdir(view / "d") == []
    (tree / "d/f").write_text("1")
    assert os.stat(view / "d/f").st_size == 1
    (tree / "d/f").write_text("22")
    eventually(lambda: os.stat(view / "d/f").st_size == 2)


def test_changes_made_straight_in_the_tree_show(one, tree):
    check_changes_on_disk_show(one, tree)


def test_changes_show_after_inotify_overflows(repo, one, tree):
    assert os.stat(one / "README.md").st_size == 6
    with open("/proc/sys/fs/inotify/max_queued_events") as limit:
        events = int(limit.read())
    daemon = repo.status().pid
    os.kill(daemon, signal.SIGSTOP)
    try:
        for event in range(events + 1):
            os.utime(tree / ("lock.json", "single-1.txt")[event % 2])
        (tree / "README.md").write_text("changed unheard")
    finally:
        os.kill(daemon, signal.SIGCONT)
    eventually(lambda: os.stat(one / "README.md").st_size == 15)


def test_changes_show_when_inotify_is_out_of_watches(repo, tree):
    # The limit is per user namespace, so only this test's own daemon is short of watches.
    script = """
import pathlib, subprocess, sys, repofs
from tests.views.test_coherence import check_changes_on_disk_show
subprocess.run(["mount", "-t", "tmpfs", "none", "/run"], check=True)
pathlib.Path("/run/user/0").mkdir(parents=True)
pathlib.Path("/proc/sys/user/max_inotify_watches").write_text("1")
repo = repofs.Repo(sys.argv[1])
try:
    check_changes_on_disk_show(repo.mount("worker", {"slot": 1}).path, repo.tree.root)
finally:
    repo.down()
"""
    namespace = ["unshare", "--map-root-user", "--mount"]
    checkout = Path(__file__).parents[2]
    done = subprocess.run([*namespace, sys.executable, "-c", script, tree], cwd=checkout)
    assert done.returncode == 0


@pytest.mark.parametrize("path", ["tmp/lock", "lock.json"])
def test_locks_exclude_writers_in_other_views(one, two, path):
    probe = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'a'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
    with open(one / path, "a") as first, open(two / path, "a") as second:
        fcntl.flock(first, fcntl.LOCK_EX)
        with fails_with(EAGAIN, EACCES):
            fcntl.flock(second, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.lockf(first, fcntl.LOCK_EX)
        other = subprocess.run([sys.executable, "-c", probe, two / path], capture_output=True)
        assert b"BlockingIOError" in other.stderr


def test_four_agents_keep_every_row_of_one_wal_database(repo, one):
    script = """
import sqlite3, sys
for batch in range(5):
    db = sqlite3.connect("tmp/db", timeout=100, isolation_level=None)
    db.execute("pragma synchronous = off")
    for row in range(100):
        db.execute("insert into rows values (?)", (sys.argv[1],))
    db.close()
"""
    db = sqlite3.connect(one / "tmp/db")
    db.executescript("pragma journal_mode = wal; create table rows (slot)")
    db.close()
    views = [repo.mount("worker", {"slot": slot}).path for slot in range(1, 5)]
    agents = [subprocess.Popen([sys.executable, "-c", script, v.name], cwd=v) for v in views]
    assert [agent.wait(100) for agent in agents] == [0] * 4
    db = sqlite3.connect(repo.tree.root / "tmp/db")
    assert db.execute("select count(*) from rows group by slot").fetchall() == [(500,)] * 4
    db.close()


def test_the_log_names_each_writer_of_a_shared_file(repo, one, two):
    for view in (one, two, one):
        with open(view / "lock.json", "a") as file:
            file.write("x")
    writers = [record.agent for record in repo.log(path="lock.json", kind="write")]
    assert writers == ["worker-1", "worker-2", "worker-1"]


@pytest.mark.parametrize("mode", ["ab", "a+b"])
def test_appends_in_a_view_and_on_the_disk_never_overwrite_each_other(one, tree, mode):
    def append(root, mode):
        with open(root / "work-1/log", mode, buffering=0) as log:
            for line in range(2000):
                log.write(b"%07d\n" % line)
                os.stat(one / "work-1/log")  # tells the kernel of sizes while writes are under way

    (tree / "work-1/log").touch()
    with ThreadPoolExecutor() as pool:
        list(pool.map(append, (one, tree), (mode, "ab")))
    assert sorted(map(int, (tree / "work-1/log").read_bytes().split())) == sorted(
        2 * [*range(2000)]
    )


@pytest.mark.parametrize("change", [False, True])
def test_a_listing_is_whole_though_the_kernel_loses_its_cached_copy_midway(one, tree, change):
    names = {f"{number:060}" for number in range(3000)}
    write_files(tree / "many", dict.fromkeys(names, ""))
    time.sleep(0.05)  # a folder that has only just changed is not cached
    assert set(os.listdir(one / "many")) == names
    with os.scandir(one / "many") as listing:
        found = [next(listing).name]
        if change:
            write_files(tree / "many", {f"new{number}": "" for number in range(500)})
            time.sleep(0.05)
            os.listdir(one / "many")
        fd = os.open(one / "many", os.O_RDONLY)
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
        os.close(fd)
        found += (entry.name for entry in listing if not entry.name.startswith("new"))
    assert sorted(found) == sorted(names)


@pytest.mark.parametrize("mode", ["ab", "a+b"])
@pytest.mark.parametrize("zone", ["work-1", "tmp"])
def test_appenders_racing_to_create_a_file_overwrite_nothing(one, two, tree, zone, mode):
    views = [one, two if zone == "tmp" else one] * 2
    together = threading.Barrier(len(views))

    def append(writer):
        for round in range(150):
            together.wait(60)
            with open(views[writer] / zone / str(round), mode, buffering=0) as log:
                log.write(b"%d\n" % writer)
                log.write(b"again %d\n" % writer)

    with ThreadPoolExecutor(len(views)) as pool:
        list(pool.map(append, range(len(views))))
    expected = sorted(f"{word}{writer}" for word in ("", "again ") for writer in range(4))
    for round in range(150):
        assert sorted((tree / zone / str(round)).read_text().splitlines()) == expected

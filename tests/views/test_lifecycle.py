"""Claims, the daemon's coming and going, and what happens when it is killed."""

import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from errno import EIO, EMFILE
from pathlib import Path

import pytest

from repofs import Refusal
from tests.support import cli, eventually, fails_with


def is_mounted(repo):
    return str(repo.tree.runtime) in Path("/proc/self/mountinfo").read_text()


def descriptors(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


def test_a_second_writer_is_refused_with_the_holder_and_a_path(repo, one):
    done = cli(repo.tree.root, "mount", "worker", "slot=1", "--as", "rival")
    assert done.returncode == 1 and "worker-1" in done.stderr and "-1" in done.stderr
    assert repo.mount("worker", {"slot": 1}).path == one
    with pytest.raises(Refusal, match="different parameters"):
        repo.mount("worker", {"slot": 2}, name="worker-1")


def test_wait_queues_until_the_holder_is_gone(repo, one):
    with ThreadPoolExecutor() as pool:
        queued = pool.submit(repo.mount, "worker", {"slot": 1}, name="next", wait=True)
        eventually(lambda: repo.status().waiting == ["next"])
        repo.unmount("worker-1")
        (queued.result().path / "work-1/f").write_text("mine now")
    assert [view.name for view in repo.status().views] == ["next"]


def test_a_queued_command_that_is_killed_leaves_the_queue(repo, one):
    words = ["-C", repo.tree.root, "mount", "worker", "slot=1", "--as", "next", "--wait"]
    queued = subprocess.Popen([sys.executable, "-m", "repofs", *words])
    eventually(lambda: repo.status().waiting)
    queued.kill()
    queued.wait()
    eventually(lambda: not repo.status().waiting)


def test_a_changed_policy_applies_to_later_agents_only(repo, one):
    repo.policy_file.write_text(repo.policy_file.read_text().replace("[.env]", "[.env, README.md]"))
    assert not (repo.mount("worker", {"slot": 2}).path / "README.md").exists()
    assert (one / "README.md").exists()
    views = json.loads(cli(repo.tree.root, "status", "--json").stdout)["views"]
    assert [view["stale_policy"] for view in views] == [True, False]


def test_mount_at_shows_the_view_there_until_it_is_unmounted(repo, tmp_path):
    place = tmp_path / "a place"
    with repo.mount("worker", {"slot": 1}, at=place) as view:
        assert view.path == place and (place / "README.md").read_text() == "hello\n"
    assert not (place / "README.md").exists()


def test_down_leaves_no_mount_and_no_daemon(repo, one):
    assert is_mounted(repo)
    repo.down()
    assert not is_mounted(repo) and repo.status().pid is None


def test_twenty_racing_commands_get_one_daemon(repo):
    with ThreadPoolExecutor(20) as pool:
        views = list(pool.map(lambda slot: repo.mount("worker", {"slot": slot}), range(20)))
    assert len({view.path.stat().st_dev for view in views}) == 1
    assert len(repo.status().views) == 20


@pytest.mark.parametrize("seed", range(2))
def test_a_killed_daemon_loses_no_acknowledged_write(repo, one, tree, seed):
    acknowledged = []

    def write():
        with pytest.raises(OSError):
            while True:
                name = f"work-1/{len(acknowledged)}"
                (one / name).write_text(name)
                acknowledged.append(name)

    writer = threading.Thread(target=write)
    writer.start()
    eventually(lambda: acknowledged)
    time.sleep(random.Random(seed).random() / 10)
    os.kill(repo.status().pid, signal.SIGKILL)
    writer.join()
    assert all((tree / name).read_text() == name for name in acknowledged)
    eventually(lambda: repo.status().pid is None and not is_mounted(repo))
    assert (repo.mount("worker", {"slot": 1}).path / acknowledged[-1]).exists()


def start_daemon_after(repo, prelude):
    repo.tree.state.mkdir(exist_ok=True)
    program = f"{prelude}\nimport repofs.daemon.__main__"
    with open(repo.tree.root.with_name("errors"), "w") as errors:
        command = [sys.executable, "-c", program, *repo.tree]
        assert subprocess.run(command, stdout=subprocess.PIPE, stderr=errors).stdout == b"ready"
    return Path(errors.name)


def test_a_bug_in_one_handler_is_eio_for_that_call_only(repo):
    errors = start_daemon_after(repo, "import os; os.symlink = None")
    view = repo.mount("worker", {"slot": 1}).path
    with fails_with(EIO):
        os.symlink("a", view / "work-1/link")
    assert (view / "README.md").read_text() == "hello\n"
    assert "Traceback" in errors.read_text()


def test_a_stuck_fsync_and_an_open_fifo_stall_nobody(repo, tmp_path):
    release = tmp_path / "release"
    os.mkfifo(release)
    start_daemon_after(repo, f"import os; os.fdatasync = lambda fd: open({str(release)!r}).read()")
    one, two = (repo.mount("worker", {"slot": slot}).path for slot in (1, 2))
    os.mkfifo(one / "work-1/fifo")
    with ThreadPoolExecutor() as pool, open(one / "work-1/f", "w") as file:
        stuck = [pool.submit(os.fdatasync, file), pool.submit((one / "work-1/fifo").read_text)]
        with open(release, "w"):
            (two / "work-2/f").write_text("unhindered")
            assert not any(call.done() for call in stuck)
        (one / "work-1/fifo").write_text("through")
        assert [call.result() for call in stuck] == [None, "through"]


def test_a_hoard_of_open_files_leaves_room_for_the_others(repo):
    start_daemon_after(
        repo, "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (600, 600))"
    )
    one, two = (repo.mount("worker", {"slot": slot}).path for slot in (1, 2))
    hoard = []
    with fails_with(EMFILE):
        while True:
            hoard.append(os.open(one / "README.md", os.O_RDONLY))
    assert (two / "README.md").read_text() == "hello\n"
    for fd in hoard:
        os.close(fd)


def test_closed_views_leave_no_descriptor_behind(repo, one):
    def work():
        with repo.mount("worker", {"slot": 2}) as view:
            script = "cp -r work-1 work-2/copy; mv work-2/copy tmp/; ls -lR; rm -r tmp/copy; ! >x"
            subprocess.run(["bash", "-c", script], cwd=view.path, capture_output=True, check=True)

    work()
    daemon = repo.status().pid
    before = descriptors(daemon)
    for _ in range(5):
        work()
    eventually(lambda: descriptors(daemon) <= before)


LATE_CREATE = """
import os, trio
from repofs.fs.kernel import Kernel
from repofs.fs.names import Names
made = Names.create
def create(self, *arguments):
    self._core.kernel.unsettled = self._core.kernel.late = True
    return made(self, *arguments)
settled = Kernel.settle
async def settle(self, *arguments, **options):
    if vars(self).pop("late", False):
        while not os.path.exists(%r):
            await trio.sleep(0.01)
    await settled(self, *arguments, **options)
Names.create, Kernel.settle = create, settle
"""


@pytest.mark.parametrize("flags", [os.O_WRONLY, os.O_RDWR])
def test_an_append_overwrites_nothing_after_a_late_reply_to_create(repo, tree, tmp_path, flags):
    start_daemon_after(repo, LATE_CREATE % str(tmp_path / "reply"))
    one, two = (repo.mount("worker", {"slot": slot}).path for slot in (1, 2))
    with ThreadPoolExecutor() as pool:
        creating = pool.submit(os.open, one / "tmp/log", flags | os.O_CREAT | os.O_APPEND)
        eventually((tree / "tmp/log").exists)
        with open(two / "tmp/log", "ab", buffering=0) as peer:
            peer.write(b"first\n")
        (tmp_path / "reply").touch()
        os.write(creating.result(), b"later\n")
        os.close(creating.result())
    assert (tree / "tmp/log").read_text() == "first\nlater\n"

"""Modes, owners, times, extended attributes and `statfs`."""

import errno
import mmap
import os
import shutil
import stat
import subprocess
import time

import pytest
from inotify_simple import INotify, flags

from tests.disk.calls import opened, outcome
from tests.support import eventually, fails_with, write_files


def mode(path):
    return stat.S_IMODE(os.lstat(path).st_mode)


def may(path, what):
    return os.access(path, what, effective_ids=True)


@pytest.mark.parametrize("umask", [0, 0o027, 0o777])
def test_the_umask_shapes_all_that_is_made(folder, umask):
    os.umask(umask)
    with opened("file", mode=0o777) as fd:
        os.write(fd, b"its maker may write it, whatever its mode")
        os.ftruncate(fd, 3)
    os.mkdir("folder")
    os.mkfifo("pipe", 0o777)
    assert [mode(name) for name in ("file", "folder", "pipe")] == [0o777 & ~umask] * 3
    os.rmdir("folder")


def test_chmod_sets_what_it_is_told(folder):
    write_files(folder, {"d/f": ""})
    for wanted in (0, 0o444, 0o751, 0o1644):
        os.chmod("d/f", wanted)
        assert mode("d/f") == wanted
    os.chmod("d", 0o3775)
    os.mkdir("d/heir")
    assert (mode("d"), mode("d/heir")) == (0o3775, 0o2755)


def test_the_mode_of_a_file_binds_its_owner(folder):
    (folder / "f").write_text("#!/bin/sh\n")
    os.chmod("f", 0o444)
    assert [may("f", what) for what in (os.R_OK, os.W_OK, os.X_OK)] == [True, False, False]
    assert outcome(os.open, "f", os.O_WRONLY) == outcome(os.truncate, "f", 0) == "EACCES"
    assert outcome(os.open, "f", os.O_RDONLY | os.O_TRUNC) == "EACCES"
    assert outcome(os.setxattr, "f", "user.a", b"") == "EACCES"
    assert outcome(subprocess.run, "./f") == "EACCES"
    os.chmod("f", 0o200)
    assert outcome(os.open, "f", os.O_RDONLY) == "EACCES"
    assert os.stat("f").st_size == 10
    os.unlink("f")


def test_a_folder_without_write_keeps_its_names(folder):
    write_files(folder, {"d/f": "", "g": ""})
    os.chmod("d", 0o555)
    calls = [(os.mknod, "d/x"), (os.mkdir, "d/x"), (os.unlink, "d/f"), (os.symlink, "f", "d/x")]
    calls += [(os.rename, "d/f", "x"), (os.rename, "g", "d/x"), (os.link, "g", "d/x")]
    assert [outcome(*call) for call in calls] == ["EACCES"] * len(calls)
    (folder / "d/f").write_text("still writable")
    os.chmod("d", 0o755)


def test_a_folder_without_read_can_be_entered_but_not_listed(folder):
    write_files(folder, {"d/f": "text"})
    os.listdir("d")
    os.chmod("d", 0o300)
    assert outcome(os.listdir, "d") == "EACCES"
    assert (folder / "d/f").read_text() == "text"
    os.chmod("d", 0o700)


def test_a_folder_without_search_closes_all_below_it(folder):
    write_files(folder, {"d/e/f": "text"})
    with opened("d/e/f") as fd:
        os.chmod("d", 0o600)
        try:
            eventually(lambda: outcome(os.stat, "d/e") == "EACCES")  # a view drops cached names
            calls = [(os.stat, "d/e"), (os.stat, "d/none"), (os.chdir, "d"), (os.listdir, "d/e")]
            calls += [(os.open, "d/e/f", os.O_RDONLY), (os.mknod, "d/e/x")]
            assert [outcome(*call) for call in calls] == ["EACCES"] * len(calls)
            os.write(fd, b"T")
            assert os.fstat(fd).st_size == 4
        finally:
            os.chmod("d", 0o700)
    assert (folder / "d/e/f").read_text() == "Text"


def test_files_belong_to_their_maker_and_cannot_be_given_away(folder):
    (folder / "f").touch()
    assert (os.stat("f").st_uid, os.stat("f").st_gid) == (os.geteuid(), os.getegid())
    os.chown("f", os.geteuid(), os.getegid())
    os.chown("f", -1, -1)
    with fails_with(errno.EPERM):
        os.chown("f", os.geteuid() + 1, -1)


@pytest.mark.parametrize(
    "when", [0, 1_234_567_890_123_456_789, 2**33 * 10**9 + 1, -(10**9), -1_500_000_001]
)
def test_times_are_set_to_the_nanosecond(folder, when):
    write_files(folder, {"d/f": ""})
    os.symlink("none", "link")
    for name in ("d/f", "d", "link"):
        os.utime(name, ns=(when + 7, when), follow_symlinks=False)
        assert os.lstat(name).st_mtime_ns == when
    assert os.stat("d/f").st_atime_ns == os.stat("d").st_atime_ns == when + 7


def test_one_time_can_be_set_alone(folder):
    (folder / "f").touch()
    os.utime("f", (1, 2))
    subprocess.run(["touch", "-m", "-d", "@5", "f"], check=True)
    assert (os.stat("f").st_atime, os.stat("f").st_mtime) == (1, 5)
    subprocess.run(["touch", "-a", "f"], check=True)
    assert os.stat("f").st_atime > time.time() - 100
    assert os.stat("f").st_mtime == 5


def write_mapped():
    with opened("d/f") as fd, mmap.mmap(fd, 0) as mapped:
        mapped[:1] = b"m"
        mapped.flush()


def write_with(access):
    with opened("d/f", access) as fd:
        os.write(fd, b"w")


# Each change, and whether it moves the file's mtime, its ctime, and its folder's mtime.
CHANGES = {
    "read": (lambda: shutil.copyfile("d/f", "copy"), False, False, False),
    "open to write": (lambda: open("d/f", "r+").close(), False, False, False),
    "write": (lambda: write_with(os.O_WRONLY), True, True, False),
    "write through the cache": (lambda: write_with(os.O_RDWR), True, True, False),
    "write a mapping": (write_mapped, True, True, False),
    "empty": (lambda: open("d/f", "w").close(), True, True, False),
    "truncate": (lambda: os.truncate("d/f", 1), True, True, False),
    "touch": (lambda: os.utime("d/f"), True, True, False),
    "chmod": (lambda: os.chmod("d/f", 0o600), False, True, False),
    "chown": (lambda: os.chown("d/f", os.geteuid(), -1), False, True, False),
    "setxattr": (lambda: os.setxattr("d/f", "user.a", b""), False, True, False),
    "link": (lambda: os.link("d/f", "d/g"), False, True, True),
    "rename": (lambda: (os.rename("d/f", "f"), os.rename("f", "d/f")), False, True, True),
    "mkdir": (lambda: os.mkdir("d/e"), False, False, True),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_moves_the_right_times(folder, name):
    def times():
        return os.stat("d/f").st_mtime_ns, os.stat("d/f").st_ctime_ns, os.stat("d").st_mtime_ns

    def clock_has_ticked():
        (folder / "clock").write_text("now")
        return os.stat("clock").st_mtime_ns > max(before)

    change, *expected = CHANGES[name]
    write_files(folder, {"d/f": "text"})
    before = times()
    eventually(clock_has_ticked)
    change()
    assert [new > old for new, old in zip(times(), before, strict=True)] == expected


def test_a_time_set_before_close_is_kept(folder):
    with opened("f") as fd:
        os.write(fd, b"text")
        os.utime(fd, (1, 2))
    assert ((folder / "f").read_text(), os.stat("f").st_mtime) == ("text", 2)


@pytest.mark.parametrize("make", [os.mknod, os.mkdir])
def test_extended_attributes(folder, make):
    make("a")
    values = {"user.empty": b"", "user.long": bytes(range(256)) * 8, "user.\udcff": b"\0"}
    for name, value in values.items():
        os.setxattr("a", name, value, os.XATTR_CREATE)
    os.rename("a", "b")
    found = {name: os.getxattr("b", name) for name in os.listxattr("b") if name.startswith("user.")}
    assert found == values
    assert outcome(os.setxattr, "b", "user.empty", b"", os.XATTR_CREATE) == "EEXIST"
    os.setxattr("b", "user.long", b"short", os.XATTR_REPLACE)
    assert os.getxattr("b", "user.long") == b"short"
    os.removexattr("b", "user.long")
    assert outcome(os.getxattr, "b", "user.long") == "ENODATA"
    assert outcome(os.removexattr, "b", "user.long") == "ENODATA"
    assert outcome(os.setxattr, "b", "user.long", b"", os.XATTR_REPLACE) == "ENODATA"


def test_cp_keeps_all_that_it_can(folder):
    write_files(folder, {"a/f": "text"})
    os.setxattr("a/f", "user.a", b"1")
    os.link("a/f", "a/g")
    os.chmod("a/f", 0o441)
    os.utime("a/f", (1, 2))
    done = subprocess.run(["cp", "-a", "a", "b"], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert (mode("b/f"), os.stat("b/f").st_mtime, os.getxattr("b/f", "user.a")) == (0o441, 2, b"1")
    assert os.path.samefile("b/f", "b/g")


def test_statfs_describes_the_disk(folder, tmp_path):
    found, disk = os.statvfs("."), os.statvfs(tmp_path)
    assert (found.f_frsize, found.f_namemax) == (disk.f_frsize, disk.f_namemax)
    assert found.f_blocks == pytest.approx(disk.f_blocks, rel=0.1)
    assert 0 < found.f_bavail <= found.f_bfree <= found.f_blocks
    assert not found.f_flag & (os.ST_RDONLY | os.ST_NOEXEC)


def test_inotify_reports_changes_made_here(folder):
    with INotify() as watcher:
        watcher.add_watch(".", flags.CREATE | flags.CLOSE_WRITE | flags.MOVED_TO | flags.DELETE)
        (folder / "a").write_text("text")
        os.rename("a", "b")
        os.unlink("b")
        assert [(event.mask, event.name) for event in watcher.read(timeout=0)] == [
            (flags.CREATE, "a"),
            (flags.CLOSE_WRITE, "a"),
            (flags.MOVED_TO, "b"),
            (flags.DELETE, "b"),
        ]

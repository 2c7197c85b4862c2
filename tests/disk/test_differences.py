"""Where a view is not a disk. docs/compatibility.md gives the reason for each."""

import errno
import fcntl
import os
import stat
import struct
import subprocess
import tempfile

import pytest
from inotify_simple import INotify, flags

from tests.disk.calls import WHITEOUT, fallocate, opened, outcome, rename
from tests.support import eventually, fails_with

_FS_IOC_GETFLAGS = 0x80086601
_KEEP_SIZE, _PUNCH_HOLE = 1, 2

pytestmark = pytest.mark.parametrize("folder", ["own", "tmp"], indirect=True)


def test_space_cannot_be_reserved_or_punched_out(folder):
    with opened("f") as fd:
        for mode in (0, _KEEP_SIZE, _KEEP_SIZE | _PUNCH_HOLE):
            with fails_with(errno.EOPNOTSUPP):
                fallocate(fd, mode, 0, 4096)


def test_holes_read_as_data(folder):
    with opened("f") as fd:
        os.ftruncate(fd, 1 << 20)
        assert (os.lseek(fd, 0, os.SEEK_DATA), os.lseek(fd, 0, os.SEEK_HOLE)) == (0, 1 << 20)


def test_there_is_no_nameless_create_but_temporary_files_work(folder):
    with fails_with(errno.EOPNOTSUPP):
        os.open(".", os.O_TMPFILE | os.O_RDWR)
    with tempfile.TemporaryFile(dir=".") as file:
        assert (file.write(b"x"), os.listdir()) == (1, [])


def test_there_are_no_file_ioctls(folder):
    with opened("f") as fd, fails_with(errno.ENOTTY, errno.EOPNOTSUPP):
        fcntl.ioctl(fd, _FS_IOC_GETFLAGS, bytes(8))


def test_there_are_no_whiteouts_or_devices(folder):
    os.mknod("f")
    assert outcome(rename, "f", "g", WHITEOUT) == "EINVAL"
    assert outcome(os.mknod, "g", stat.S_IFCHR, 0) == "EPERM"


def test_a_file_gets_no_setuid_or_setgid_bit(folder):
    os.mknod("f", 0o6755)
    with opened("g", mode=0o6755):
        assert outcome(os.chmod, "f", 0o4755) == outcome(os.chmod, "g", 0o2755) == "EPERM"
    assert os.stat("f").st_mode == os.stat("g").st_mode == stat.S_IFREG | 0o755


def test_there_are_no_access_control_lists(folder):
    entries = [(0x01, 6, -1), (0x04, 6, -1), (0x10, 6, -1), (0x20, 4, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    os.mknod("f")
    with fails_with(errno.EOPNOTSUPP):
        os.setxattr("f", "system.posix_acl_access", acl)


@pytest.mark.parametrize(
    ("mode", "call"), [(0o300, (os.rename, "d", "e")), (0o600, (os.listdir, "d"))]
)
def test_a_folder_that_the_daemon_cannot_inspect_is_not_moved_or_listed(folder, mode, call):
    os.makedirs("d/inner")
    os.chmod("d", mode)
    try:
        assert outcome(*call) == ("EACCES" if os.geteuid() else "ok")
    finally:
        os.chmod(*os.listdir(), 0o700)


def test_access_times_are_not_kept_up(folder):
    assert os.statvfs(".").f_flag & os.ST_NOATIME


def test_a_hard_link_needs_the_same_writers_on_both_names(folder, view):
    other = view / ("tmp" if folder.parent.name == "own" else "own")
    os.mknod("f")
    assert outcome(os.link, "f", other / folder.name) == "EXDEV"


def test_a_file_that_leaves_or_enters_scratch_gets_a_new_inode_number(folder, view):
    moved = view / ("tmp" if folder.parent.name == "own" else "own") / folder.name
    with opened("f") as fd:
        before = os.fstat(fd)
        os.rename("f", moved)
        os.write(fd, b"still mine")
    assert moved.read_text() == "still mine"
    eventually(lambda: not os.path.samestat(before, os.stat(moved)))


def test_a_nested_dot_git_is_no_symlink(folder):
    assert outcome(os.symlink, "elsewhere", ".git") == "EACCES"


def test_a_path_descriptor_cannot_reopen_an_unlinked_file(folder):
    os.mknod("f")
    with opened("f", os.O_PATH) as fd:
        os.unlink("f")
        done = subprocess.run(
            ["cat", "/dev/stdin"], stdin=fd, capture_output=True, env={"LC_ALL": "C"}
        )
    assert b"Stale file handle" in done.stderr


def test_inotify_misses_what_is_changed_outside_the_view(folder, view, repo):
    with INotify() as watcher:
        watcher.add_watch(".", flags.CREATE | flags.MODIFY)
        (repo.tree.root / folder.relative_to(view) / "f").write_text("text")
        assert (folder / "f").read_text() == "text"
        assert watcher.read(timeout=0) == []

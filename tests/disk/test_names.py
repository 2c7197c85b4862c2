"""Making, removing, renaming and linking, with and without descriptors open."""

import errno
import os
import shutil
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.disk.calls import EXCHANGE, NOREPLACE, opened, outcome, rename
from tests.support import fails_with, write_files

ERRORS = {
    "exclusive create": ("EEXIST", os.open, "file", os.O_CREAT | os.O_EXCL),
    "exclusive create on a dead link": ("EEXIST", os.open, "dead", os.O_CREAT | os.O_EXCL),
    "open a missing file": ("ENOENT", os.open, "none", os.O_RDONLY),
    "create in a missing folder": ("ENOENT", os.open, "none/x", os.O_CREAT),
    "write a folder": ("EISDIR", os.open, "empty", os.O_WRONLY),
    "open a file as a folder": ("ENOTDIR", os.open, "file", os.O_DIRECTORY),
    "open a link unfollowed": ("ELOOP", os.open, "dead", os.O_NOFOLLOW),
    "follow a loop": ("ELOOP", os.stat, "loop"),
    "walk through a file": ("ENOTDIR", os.stat, "file/x"),
    "mkdir twice": ("EEXIST", os.mkdir, "empty"),
    "rmdir a full folder": ("ENOTEMPTY", os.rmdir, "full"),
    "rmdir a file": ("ENOTDIR", os.rmdir, "file"),
    "unlink a folder": ("EISDIR", os.unlink, "empty"),
    "unlink nothing": ("ENOENT", os.unlink, "none"),
    "truncate a folder": ("EISDIR", os.truncate, "empty", 0),
    "readlink a file": ("EINVAL", os.readlink, "file"),
    "link a folder": ("EPERM", os.link, "empty", "x"),
    "link onto a name": ("EEXIST", os.link, "file", "dead"),
    "rename nothing": ("ENOENT", os.rename, "none", "x"),
    "rename a file onto a folder": ("EISDIR", os.rename, "file", "empty"),
    "rename a folder onto a file": ("ENOTDIR", os.rename, "empty", "file"),
    "rename onto a full folder": ("ENOTEMPTY", os.rename, "empty", "full"),
    "rename a folder into itself": ("EINVAL", os.rename, "full", "full/x"),
    "rename without replacing": ("EEXIST", rename, "file", "dead", NOREPLACE),
    "exchange with nothing": ("ENOENT", rename, "file", "none", EXCHANGE),
    "rename with both flags": ("EINVAL", rename, "file", "dead", EXCHANGE | NOREPLACE),
    "stat a long name": ("ENAMETOOLONG", os.stat, "n" * 256),
    "create a long name": ("ENAMETOOLONG", os.open, "n" * 256, os.O_CREAT),
    "rename to a long name": ("ENAMETOOLONG", os.rename, "file", "n" * 256),
    "make a device": ("EPERM", os.mknod, "x", stat.S_IFCHR | 0o600, os.makedev(1, 3)),
}


def test_wrong_calls_get_the_right_error_and_change_nothing(folder):
    write_files(folder, {"file": "text", "full/inner": ""})
    os.mkdir("empty")
    os.symlink("none", "dead")
    os.symlink("loop", "loop")
    found = {name: outcome(*call) for name, (_, *call) in ERRORS.items()}
    assert found == {name: code for name, (code, *_) in ERRORS.items()}
    assert sorted(os.listdir()) == ["dead", "empty", "file", "full", "loop"]


def test_one_of_many_racing_exclusive_creates_wins(folder):
    def create(name):
        return outcome((folder / name).touch, exist_ok=False)

    with ThreadPoolExecutor(8) as pool:
        for name in "abcdefghij":
            assert sorted(pool.map(create, name * 8)) == ["EEXIST"] * 7 + ["ok"]


def test_an_unlinked_file_lives_while_it_is_open(folder):
    os.mkdir("d")
    with opened("d/f") as fd:
        os.write(fd, b"before")
        os.unlink("d/f")
        os.rmdir("d")
        assert os.listdir() == []
        os.write(fd, b" after!")
        os.ftruncate(fd, 12)
        os.fchmod(fd, 0o600)
        os.utime(fd, (1, 2))
        os.setxattr(fd, "user.a", b"1")
        os.fsync(fd)
        info = os.fstat(fd)
        assert (info.st_nlink, info.st_size, info.st_mode & 0o777) == (0, 12, 0o600)
        assert (info.st_mtime, os.getxattr(fd, "user.a")) == (2, b"1")
        with open(f"/proc/self/fd/{fd}", "r+b") as again:
            assert again.read() == b"before after"


def test_a_new_file_is_not_the_unlinked_one_of_the_same_name(folder):
    with opened("f") as old:
        os.unlink("f")
        (folder / "f").write_text("new")
        os.write(old, b"old one")
        assert not os.path.samestat(os.fstat(old), os.stat("f"))
        assert ((folder / "f").read_text(), os.pread(old, 9, 0)) == ("new", b"old one")


def test_a_path_descriptor_outlives_the_name(folder):
    (folder / "f").write_text("text")
    with opened("f", os.O_PATH) as fd:
        os.unlink("f")
        assert (os.fstat(fd).st_size, os.fstat(fd).st_nlink) == (4, 0)


def test_renaming_over_an_open_file_leaves_its_descriptor_the_old_one(folder):
    write_files(folder, {"f": "old", "g": "newer"})
    with opened("f") as old, opened("g") as new:
        os.replace("g", "f")
        os.pwrite(old, b"O", 0)
        os.pwrite(new, b"N", 0)
        assert (os.pread(old, 9, 0), os.fstat(old).st_nlink) == (b"Old", 0)
        assert os.path.samestat(os.fstat(new), os.stat("f"))
    assert (os.listdir(), (folder / "f").read_text()) == (["f"], "Newer")


def test_a_file_being_replaced_is_never_missing_or_torn(folder):
    def replace():
        for number in range(200):
            (folder / "next").write_bytes(bytes([number]) * 100)
            os.replace("next", "f")

    (folder / "f").write_bytes(bytes(100))
    with ThreadPoolExecutor(1) as pool:
        replacing = pool.submit(replace)
        while not replacing.done():
            data = (folder / "f").read_bytes()
            assert data == data[:1] * 100 != b""
            assert os.stat("f").st_size == 100
            assert os.access("f", os.R_OK)
        replacing.result()


def test_exchange_swaps_a_file_and_a_folder(folder):
    write_files(folder, {"a": "file", "b/inner": "inner"})
    with opened("b/inner") as fd:
        rename("a", "b", EXCHANGE)
        os.write(fd, b"I")
    assert ((folder / "a/inner").read_text(), (folder / "b").read_text()) == ("Inner", "file")
    rename("b", "c", NOREPLACE)
    assert sorted(os.listdir()) == ["a", "c"]


def test_descriptors_and_the_working_directory_follow_a_renamed_folder(folder):
    write_files(folder, {"a/b/f": "one"})
    os.makedirs("x/empty")
    with opened("a/b", os.O_DIRECTORY) as inner, opened("a/b/f", os.O_WRONLY | os.O_APPEND) as fd:
        os.chdir("a/b")
        os.rename(folder / "a", folder / "x/empty")
        os.write(fd, b" two")
        os.mkdir("made", dir_fd=inner)
        os.fsync(inner)
        assert os.getcwd() == str(folder / "x/empty/b")
        assert sorted(os.listdir()) == ["f", "made"]
    assert (folder / "x/empty/b/f").read_text() == "one two"


def test_a_removed_working_directory_is_empty_and_takes_nothing(folder):
    os.mkdir("d")
    os.chdir("d")
    with opened(".", os.O_DIRECTORY) as fd:
        os.rmdir(folder / "d")
        os.mkdir(folder / "d")
        assert (os.listdir(), os.listdir(fd), os.stat(".").st_nlink) == ([], [], 0)
        assert outcome(os.mkdir, "x") == outcome(os.stat, "x") == "ENOENT"
        assert os.access(".", os.X_OK)
        os.chdir("..")
        os.fchdir(fd)


def test_hard_links_are_one_file(folder):
    write_files(folder, {"a": "one"})
    os.mkdir("d")
    os.link("a", "d/b")
    assert os.path.samefile("a", "d/b")
    assert os.stat("a").st_nlink == 2
    (folder / "d/b").write_text("two!")
    os.chmod("a", 0o600)
    assert ((folder / "a").read_text(), os.stat("d/b").st_mode & 0o777) == ("two!", 0o600)
    os.rename("a", "d/b")  # between two names of one file, this does nothing
    os.rename("d", "e")
    os.unlink("a")
    assert (os.stat("e/b").st_nlink, (folder / "e/b").read_text()) == (1, "two!")


def test_a_descriptor_goes_on_writing_a_file_that_has_another_name_left(folder):
    with opened("a") as fd:
        os.link("a", "b")
        os.unlink("a")
        os.write(fd, b"one")
        os.link("b", "c")
        (folder / "new").write_text("other")
        os.replace("new", "b")
        os.write(fd, b" two")
        os.fchmod(fd, 0o600)
    assert ((folder / "b").read_text(), (folder / "c").read_text()) == ("other", "one two")


def test_symlinks_keep_their_text_and_are_followed(folder):
    for number, target in enumerate([b"/no/such", b"../..", b"\xff\n", b"x/" * 2000]):
        os.symlink(target, name := b"%d" % number)
        assert (os.readlink(name), os.lstat(name).st_size) == (target, len(target))
    os.mkdir("d")
    os.symlink("d/made", "link")
    (folder / "link").write_text("through")
    os.link("link", "twin", follow_symlinks=False)
    os.unlink("link")
    assert (os.readlink("twin"), (folder / "d/made").read_text()) == ("d/made", "through")
    os.symlink("d", "next")
    os.replace("next", "twin")
    assert os.listdir("twin") == ["made"]


def test_a_name_can_change_its_type(folder):
    kinds = [
        (os.mknod, stat.S_IFREG, os.unlink),
        (os.mkdir, stat.S_IFDIR, os.rmdir),
        (lambda name: os.symlink("x", name), stat.S_IFLNK, os.unlink),
        (os.mkfifo, stat.S_IFIFO, os.unlink),
    ]
    for make, kind, remove in kinds * 5:
        make("n")
        assert stat.S_IFMT(os.lstat("n").st_mode) == kind
        remove("n")
        assert not os.path.lexists("n")


def test_any_bytes_make_a_name(folder):
    names = [
        b"n" * 255,
        b"\xff\xfe",
        b"a\nb",
        b" ",
        b"-rf",
        b"*",
        b"{a,b}",
        b"\\",
        b"...",
        b"A",
        b"a",
    ]
    names += ["\u00e9".encode(), "e\u0301".encode(), "\U0001f600".encode() * 63]
    for name in names:
        os.mkdir(name)
        with opened(name + b"/new") as fd:
            os.write(fd, name)
        os.rename(name + b"/new", name + b"/" + name)
    assert sorted(os.listdir(b".")) == sorted(names)
    for name in map(os.fsdecode, names):
        assert (folder / name / name).read_bytes() == os.fsencode(name)
        shutil.rmtree(name)


def test_folders_nest_past_the_longest_path(folder):
    try:
        for _ in range(25):
            os.mkdir("d" * 200)
            os.chdir("d" * 200)
        with opened("f") as fd:
            os.write(fd, b"deep")
        os.rename(folder / ("d" * 200), folder / "top")
        with open("f") as file:
            assert (file.read(), os.listdir()) == ("deep", ["f"])
    finally:
        os.chdir(folder)
        subprocess.run(["rm", "-r", *os.listdir()], check=True)


@pytest.mark.parametrize("kind", ["folder", "file"])
def test_a_nested_dot_git_stays_visible(folder, kind):
    write_files(folder, {"a/.git/HEAD" if kind == "folder" else "a/.git": "text"})
    os.rename("a", "b")
    assert os.listdir("b") == [".git"]
    shutil.rmtree("b")
    with fails_with(errno.ENOENT):
        os.stat("b")

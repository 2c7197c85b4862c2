"""No rename, link or old descriptor gives an agent a way to write what is not its own."""

import ctypes
import mmap
import os
import subprocess
import threading
from contextlib import suppress
from errno import EACCES, ENODEV, ENOENT, EPERM, EROFS, ESTALE, EXDEV
from functools import partial

import pytest

from tests.support import eventually, fails_with, git, write_files


def test_hidden_names_are_neither_listed_nor_found_nor_made(one, tree):
    (tree / "work-1/.env").write_text("made after launch")
    assert ".env" not in os.listdir(one) + os.listdir(one / "work-1")
    for path in (".env", "work-1/.env", "work-1/secret/key", "work-1/../.env"):
        with fails_with(ENOENT):
            (one / path).read_text()
    with fails_with(EACCES):
        (one / "work-1/.env").write_text("x")
    assert (tree / "work-1/.env").read_text() == "made after launch"


def test_denials_give_advice_and_name_no_hidden_path(repo, one):
    for path in ("README.md", "work-1/.env"):
        with fails_with(EACCES):
            (one / path).write_text("x")
    assert not (one / ".env").exists()
    denials = (one / ".repofs/denials").read_text()
    assert "README.md" in denials and ".repofs/rules" in denials and ".env" not in denials
    assert ".repofs" not in os.listdir(one)
    logged = {(record.operation, record.path) for record in repo.log(denied=True)}
    assert {("write", "README.md"), ("lookup", ".env")} <= logged


def test_access_says_erofs_for_a_read_only_folder(one):
    libc = ctypes.CDLL(None, use_errno=True)
    assert libc.access(bytes(one), os.W_OK) == -1 and ctypes.get_errno() == EROFS
    assert os.access(one / "work-1", os.W_OK) and not os.access(one / "README.md", os.W_OK)


def test_no_setuid_bit_device_or_new_owner(one, tree):
    (one / "work-1/f").touch()
    for attempt in (
        lambda: os.chmod(one / "work-1/f", 0o4755),
        lambda: os.chown(one / "work-1/f", 12345, -1),
        lambda: os.mknod(one / "work-1/null", 0o020666, os.makedev(1, 3)),
    ):
        with fails_with(EPERM):
            attempt()
    os.close(os.open(one / "work-1/g", os.O_CREAT, 0o6755))
    assert not (tree / "work-1/g").stat().st_mode & 0o6000


def test_append_zone_only_grows(one, tree):
    old = one / "inbox/old.txt"
    with open(old, "a") as file:
        file.write("second\n")
    (one / "inbox/new.txt").write_text("new")
    for attempt in (
        lambda: old.write_text("x"),
        lambda: os.truncate(old, 1),
        lambda: old.unlink(),
        lambda: old.rename(one / "work-1/taken"),
        lambda: old.chmod(0o600),
    ):
        with fails_with(EACCES):
            attempt()
    with open(old, "r+b", buffering=0) as file:
        with fails_with(EACCES):
            file.write(b"X")
        with fails_with(ENODEV):
            mmap.mmap(file.fileno(), 0)
    assert (tree / "inbox/old.txt").read_text() == "first\nsecond\n"


def test_mail_is_delivered_once_and_the_senders_descriptor_dies(one, tree):
    with open(one / "work-1/letter", "wb", buffering=0) as letter:
        letter.write(b"hello")
        os.rename(one / "work-1/letter", one / "inbox/letter")
        with fails_with(EACCES):
            os.pwrite(letter.fileno(), b"J", 0)
        with fails_with(EACCES, ESTALE):
            os.ftruncate(letter.fileno(), 0)
        with fails_with(EACCES, ESTALE):
            os.open(f"/proc/self/fd/{letter.fileno()}", os.O_WRONLY | os.O_TRUNC)
    with fails_with(EACCES):
        (one / "inbox/letter").write_text("x")
    (one / "work-1/again").write_text("other")
    with fails_with(EACCES):
        os.rename(one / "work-1/again", one / "inbox/letter")
    assert (tree / "inbox/letter").read_text() == "hello"


def test_links_stay_among_the_same_writers(one):
    (one / "work-1/a").write_text("a")
    os.link(one / "work-1/a", one / "work-1/b")
    for source, target in (
        ("README.md", "work-1/r"),
        ("work-1/a", "tmp/a"),
        ("work-1/a", "inbox/a"),
    ):
        with fails_with(EXDEV):
            os.link(one / source, one / target)
    for target in ("tmp/b", "inbox/b"):
        with fails_with(EXDEV):
            os.rename(one / "work-1/b", one / target)


def test_a_folder_moves_only_if_all_in_it_is_writable_before_and_after(one, tree):
    with fails_with(EACCES):
        os.rename(one / "work-1/fixed", one / "work-1/loose")
    (tree / "work-1/fixed/plan.md").unlink()
    (one / "work-1/mine").mkdir()
    (one / "work-1/mine/plan.md").write_text("my own plan")
    with fails_with(EACCES):
        os.rename(one / "work-1/mine", one / "work-1/fixed")
    (tree / "work-1/mine/.env").write_text("canary")
    with fails_with(EACCES):
        os.rename(one / "work-1/mine", one / "tmp/mine")


@pytest.mark.parametrize("moved", ["tmp/d/f", "tmp/d"])
def test_a_file_moved_out_of_scratch_is_dead_to_a_peers_descriptor(one, two, tree, moved):
    (one / "tmp/d").mkdir()
    (one / "tmp/d/f").write_text("mine")
    with open(two / "tmp/d/f", "r+b", buffering=0) as old:
        mapping = mmap.mmap(old.fileno(), 0)
        os.rename(one / moved, one / "work-1/taken")
        with fails_with(EACCES):
            old.write(b"X")
        mapping[:1] = b"Y"
        with suppress(OSError):
            mapping.flush()
        mapping.close()
        with suppress(OSError):
            old.close()
    taken = "work-1/taken" + "tmp/d/f".removeprefix(moved)
    assert (tree / taken).read_text() == (one / taken).read_text() == "mine"
    (one / taken).write_text("still mine")
    with fails_with(EACCES):
        (two / taken).write_text("x")


def test_a_file_moved_out_of_sight_cannot_be_read_through_an_old_descriptor(one, two):
    (one / "work-1/private-2").mkdir()
    (one / "work-1/diary").write_text("public")
    with open(two / "work-1/diary", "rb", buffering=0) as old:
        os.rename(one / "work-1/diary", one / "work-1/private-2/diary")
        (one / "work-1/private-2/diary").write_text("canary")
        with fails_with(ESTALE):
            old.read()


def test_a_folder_descriptor_takes_the_rights_of_where_the_folder_went(one, two):
    (two / "tmp/d").mkdir()
    fd = os.open(two / "tmp/d", os.O_RDONLY)
    os.rename(one / "tmp/d", one / "work-1/d")
    with fails_with(EACCES):
        os.open("planted", os.O_CREAT | os.O_WRONLY, dir_fd=fd)
    os.close(fd)


def test_swapping_a_folder_for_a_symlink_never_leads_outside(one, two, tree, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    done = threading.Event()

    def swap():
        while not done.is_set():
            with suppress(OSError):
                os.rename(tree / "tmp/d", tree / "tmp/aside")
                os.symlink(outside, tree / "tmp/d")
                os.unlink(tree / "tmp/d")
                os.rename(tree / "tmp/aside", tree / "tmp/d")

    (one / "tmp/d").mkdir()
    swapper = threading.Thread(target=swap)
    swapper.start()
    attempts = 0
    while attempts < 500:
        with suppress(OSError):
            fd = os.open(one / "tmp/d", os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                attempts += 1
                os.close(os.open(f"f{attempts}", os.O_CREAT | os.O_WRONLY, dir_fd=fd))
            finally:
                os.close(fd)
    done.set()
    swapper.join()
    assert os.listdir(outside) == []


def test_only_an_agents_own_nested_git_is_visible(one, tree):
    git(tree, "init", "-q", "work-1/operators")
    git(one, "init", "-q", "work-1/agents")
    assert os.listdir(one / "work-1/operators") == []
    assert (one / "work-1/agents/.git/HEAD").exists()
    with fails_with(EACCES):
        os.rename(one / "work-1/operators", one / "work-1/moved")
    with fails_with(EACCES):
        (one / "work-1/operators/.git").mkdir()
    os.rename(one / "work-1/agents", one / "work-1/moved")
    assert os.listdir(one / "work-1/moved") == [".git"]


def test_a_singly_granted_file_is_saved_by_temp_file(one, two, tree):
    subprocess.run(["sed", "-i", "s/one/uno/", "single-1.txt"], cwd=one, check=True, timeout=60)
    assert (two / "single-1.txt").read_text() == "uno\n"
    temp = "single-1.txt.tmp.123.abc"
    (one / temp).write_text("eins\n")
    assert not (two / temp).exists() and not (tree / temp).exists()
    with fails_with(EACCES):
        os.rename(one / temp, one / "README.md")
    os.rename(one / temp, one / "single-1.txt")
    assert (one / "single-1.txt").read_text() == (tree / "single-1.txt").read_text() == "eins\n"
    assert temp not in os.listdir(one)


@pytest.mark.parametrize("name", ["new.txt", "new.tmp", "sedative1", "README.md.tmp.1.a"])
def test_an_ordinary_name_in_a_read_only_folder_fails_rather_than_vanishing(one, name):
    with fails_with(EACCES):
        (one / name).write_text("x")


def test_temp_files_in_an_append_zone_appear_whole_and_only_add(one, two, tree):
    (one / "inbox/m.json.tmp.1.a").write_text("whole")
    assert os.listdir(two / "inbox") == ["old.txt"]
    os.rename(one / "inbox/m.json.tmp.1.a", one / "inbox/m.json")
    assert (two / "inbox/m.json").read_text() == "whole"
    temp = one / "inbox/old.txt.tmp.1.a"
    temp.write_text("other\n")
    with fails_with(EACCES):
        temp.rename(one / "inbox/old.txt")
    temp.write_text("first\nmore\n")
    temp.rename(one / "inbox/old.txt")
    assert (tree / "inbox/old.txt").read_text() == "first\nmore\n"


def test_unmount_revokes_open_descriptors(repo, one, tree):
    writer = os.open(one / "work-1/f", os.O_CREAT | os.O_WRONLY)
    reader = os.open(one / "README.md", os.O_RDONLY)
    folder = os.open(one / "work-1", os.O_RDONLY)
    assert os.read(reader, 2) == b"he"
    repo.unmount("worker-1")
    for attempt in (
        lambda: os.write(writer, b"late"),
        lambda: os.read(reader, 2),
        lambda: os.mkdir("late", dir_fd=folder),
    ):
        with fails_with(EACCES, ESTALE):
            attempt()
    for fd in (writer, reader, folder):
        os.close(fd)
    assert (tree / "work-1/f").read_text() == ""
    eventually(lambda: not one.exists())


def test_a_large_folder_moves_whole_and_nothing_slips_in_unchecked(repo, one, two, tree):
    write_files(tree, {f"tmp/big/{n % 20}/{n}": "x" for n in range(1500)})
    (tree / "tmp/big/large").write_bytes(bytes(3 << 20))
    (two / "tmp/outside").write_text("a peer's")

    def plant():
        # A link that arrived after the check would let the peer write in work-1.
        with suppress(OSError):
            os.link(two / "tmp/outside", two / "tmp/big/planted")

    planter = threading.Timer(0.005, plant)
    planter.start()
    try:
        os.rename(one / "tmp/big", one / "work-1/big")
    except OSError as error:
        assert error.errno == EXDEV  # the link came first
        planter.join()
        (two / "tmp/big/planted").unlink()
        os.rename(one / "tmp/big", one / "work-1/big")
    planter.join()
    assert not (tree / "work-1/big/planted").exists()
    os.rename(one / "work-1/big", one / "work-1/moved")
    assert len(repo.diff("worker-1").files) == 1501


def test_a_symlink_cannot_stand_in_for_a_folder_with_a_protected_file(one, tree):
    (tree / "work-1/fixed/plan.md").unlink()
    (tree / "work-1/fixed").rmdir()
    os.symlink("mine", one / "work-1/link")
    for make in (os.symlink, os.rename, partial(os.link, follow_symlinks=False)):
        with fails_with(EACCES, EXDEV):
            make(one / "work-1/link", one / "work-1/fixed")
    assert not os.path.lexists(tree / "work-1/fixed")


def test_a_plain_write_to_a_backup_like_name_in_an_append_zone_is_kept(one, tree):
    (one / "inbox/report~1").write_text("kept")
    assert (tree / "inbox/report~1").read_text() == "kept"


def test_a_folder_bound_for_a_fast_reader_cannot_be_renamed_out_of_its_sight(make_repo):
    policy = """
        roles:
          owner: {write: [a/]}
          reader: {read: [a/open/]}
    """
    repo = make_repo(policy, {"a/open/f": "x"})
    view = repo.mount("owner").path
    with repo.start("reader", ["sleep", "100"], fast=True), fails_with(EXDEV):
        os.rename(view / "a/open", view / "a/closed")

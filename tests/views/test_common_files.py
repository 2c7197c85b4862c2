"""A scratch file is one inode for all its writers. One's leaving must not reach the others."""

import mmap
import os
import subprocess
import threading
from contextlib import suppress
from errno import EACCES, ESTALE

import pytest

from tests.support import fails_with, write_files


def append_in_a_new_process(fd):
    """By `/dev/stdout`, so that no lookup tells the daemon whose process it is."""
    command = ["sh", "-c", "echo more >> /dev/stdout"]
    return subprocess.run(command, stdout=fd, stderr=subprocess.DEVNULL, timeout=60).returncode


def test_a_descriptor_reopens_after_the_files_first_user_has_left(repo, one, two, tree):
    (one / "tmp/log").touch()
    with open(two / "tmp/log", "ab") as log:
        repo.unmount("worker-1")
        assert append_in_a_new_process(log) == 0
    assert (tree / "tmp/log").read_text() == "more\n"


def test_a_revoked_descriptor_does_not_reopen_as_a_peers(repo, one, two, tree):
    (one / "tmp/log").touch()
    with open(two / "tmp/log", "ab") as log:
        repo.unmount("worker-2")
        assert append_in_a_new_process(log) != 0
    assert (tree / "tmp/log").read_text() == ""


@pytest.mark.parametrize("size", [100, 2 * mmap.PAGESIZE])
def test_a_mapping_keeps_its_writes_when_another_mapper_is_unmounted(repo, one, two, tree, size):
    (one / "tmp/shm").write_bytes(bytes(size))
    with (
        open(one / "tmp/shm", "r+b", buffering=0) as staying,
        mmap.mmap(staying.fileno(), 0) as mapping,
        open(two / "tmp/shm", "r+b", buffering=0) as leaving,
        mmap.mmap(leaving.fileno(), 0),
    ):
        mapping[:6] = b"before"
        repo.unmount("worker-2")
        mapping[6:11] = b"after"
        mapping.flush()
        assert (tree / "tmp/shm").read_bytes()[:11] == b"beforeafter"
        with fails_with(EACCES):
            leaving.write(b"late")


def test_a_file_moved_out_of_sight_is_not_reopened_through_the_movers_descriptor(one, two):
    (one / "work-1/private-2").mkdir()
    (one / "tmp/diary").write_text("public")
    old = os.open(two / "tmp/diary", os.O_PATH)
    with open(one / "tmp/diary"):
        os.rename(one / "tmp/diary", one / "work-1/private-2/diary")
        with fails_with(ESTALE):
            os.close(os.open(f"/proc/self/fd/{old}", os.O_RDONLY))
    os.close(old)


def test_no_link_is_made_to_a_file_of_a_folder_on_the_move(one, two, tree):
    write_files(tree, {f"tmp/big/below/{n}": "x" for n in range(3000)} | {"tmp/big/first": "x"})
    first = os.open(two / "tmp/big/first", os.O_PATH)
    scratch = os.open(two / "tmp", os.O_PATH)

    def link():
        with suppress(OSError):
            os.link(f"/proc/self/fd/{first}", "kept", dst_dir_fd=scratch, follow_symlinks=True)

    linker = threading.Timer(0.02, link)
    linker.start()
    with suppress(OSError):  # the link came first
        os.rename(one / "tmp/big", one / "work-1/big")
    linker.join()
    os.close(first)
    os.close(scratch)
    assert (tree / "work-1/big").exists() != (tree / "tmp/kept").exists()

"""Listing folders."""

import os
import subprocess
from collections import Counter

import pytest

from tests.support import write_files


def test_entries_carry_their_type_and_inode_number(folder):
    write_files(folder, {"file": "", "folder/inner": ""})
    os.symlink("folder", "link")
    os.mkfifo("pipe")
    found = {e.name: (e.is_file(), e.is_dir(), e.is_symlink(), e.inode()) for e in os.scandir()}
    assert found == {
        "file": (True, False, False, os.lstat("file").st_ino),
        "folder": (False, True, False, os.lstat("folder").st_ino),
        "link": (False, True, True, os.lstat("link").st_ino),
        "pipe": (False, False, False, os.lstat("pipe").st_ino),
    }
    assert len({row[3] for row in found.values()}) == 4
    assert subprocess.check_output(["ls", "-a", "folder"]).split() == [b".", b"..", b"inner"]


def test_a_rewound_listing_is_fresh(folder):
    fd = os.open(".", os.O_DIRECTORY)
    try:
        assert os.listdir(fd) == []
        os.mknod("a")
        assert os.listdir(fd) == ["a"]
        os.rename("a", "b")
        assert os.listdir(fd) == ["b"]
    finally:
        os.close(fd)


def test_listing_does_not_bring_back_old_attributes(folder):
    with open("f", "wb", buffering=0) as file:
        for size in range(1, 50):
            file.write(b"x")
            assert [entry.stat().st_size for entry in os.scandir()] == [size]


@pytest.mark.parametrize(
    "size", [600, pytest.param(100_000, marks=[pytest.mark.slow, pytest.mark.timeout(1200)])]
)
def test_a_folder_that_changes_while_listed_gives_each_lasting_name_once(folder, size):
    names = [f"entry-{number:06}-{'x' * 60}" for number in range(size)]
    for name in names:
        os.mknod(name)
    doomed, lasting, seen = names[::10], set(names) - set(names[::10]), Counter()
    for step, entry in enumerate(os.scandir()):
        seen[entry.name] += 1
        if step % 5 == 0 and doomed:
            os.unlink(doomed.pop())
            os.mknod(f"new-{step}")
    assert lasting <= seen.keys()
    assert max(seen.values()) == 1
    removed = sum(os.unlink(entry.name) is None for entry in os.scandir())
    assert (removed, os.listdir()) == (size, [])

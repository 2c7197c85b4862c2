"""What files hold: reading, writing, mapping, locking and executing."""

import errno
import fcntl
import mmap
import os
import random
import shutil
import socket
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.disk.calls import opened
from tests.support import fails_with

PAGE = mmap.PAGESIZE
APPENDING = [os.O_WRONLY | os.O_APPEND, os.O_RDWR | os.O_APPEND]


@pytest.mark.parametrize("size", [0, 1, PAGE - 1, PAGE + 1, 3 << 20])
def test_what_is_written_is_read(folder, size):
    data = random.Random(size).randbytes(size)
    (folder / "f").write_bytes(data)
    assert (folder / "f").read_bytes() == data
    assert os.stat("f").st_size == size


def test_random_writes_maps_and_truncations_agree_with_a_model(folder):
    dice, model = random.Random(1), bytearray()
    with (
        opened("f") as both,
        opened("f", os.O_WRONLY) as writer,
        opened("f", os.O_RDONLY) as reader,
        opened("f", APPENDING[0]) as appender,
        opened("f", APPENDING[1]) as reading_appender,
    ):
        for step in range(600):
            at, data = dice.randrange(8 * PAGE), dice.randbytes(dice.randrange(1, 2 * PAGE))
            action = dice.choice(["write", "append", "truncate", "map"])
            if action == "write":
                os.pwrite(dice.choice([both, writer]), data, at)
                model = model.ljust(at, b"\0")
                model[at : at + len(data)] = data
            elif action == "append":
                os.write(dice.choice([appender, reading_appender]), data)
                model += data
            elif action == "truncate":
                os.truncate(dice.choice([both, writer, "f"]), at)
                model = model[:at].ljust(at, b"\0")
            elif at + len(data) <= len(model):
                with mmap.mmap(dice.choice([both, reading_appender]), 0) as mapped:
                    mapped[at : at + len(data)] = model[at : at + len(data)] = data
            assert os.pread(dice.choice([both, reader]), 1 << 20, 0) == model, (step, action)
            assert os.fstat(writer).st_size == len(model), (step, action)
    assert (folder / "f").read_bytes() == model


def test_a_descriptor_does_only_what_it_was_opened_for(folder):
    with opened("f", os.O_RDONLY | os.O_CREAT) as reader, opened("f", os.O_WRONLY) as writer:
        with fails_with(errno.EBADF):
            os.write(reader, b"x")
        with fails_with(errno.EINVAL):
            os.ftruncate(reader, 1)
        with fails_with(errno.EBADF):
            os.read(writer, 1)


@pytest.mark.parametrize("flags", APPENDING)
def test_racing_appends_stay_whole_and_in_order(folder, flags):
    def lines(writer):
        return [b"%d %d %s\n" % (writer, n, b"x" * (n * 97 % 9000)) for n in range(100)]

    def append(writer):
        with opened("log", flags | os.O_CREAT) as fd:
            for line in lines(writer):
                assert os.write(fd, line) == len(line)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(append, range(4)))
    found = (folder / "log").read_bytes().splitlines(keepends=True)
    assert sorted(found, key=lambda line: line[0]) == [x for n in range(4) for x in lines(n)]


@pytest.mark.parametrize("flags", APPENDING)
def test_appending_can_be_switched_off_and_on(folder, flags):
    with opened("f", flags | os.O_CREAT) as fd:
        os.write(fd, b"abc")
        fcntl.fcntl(fd, fcntl.F_SETFL, 0)
        os.pwrite(fd, b"X", 0)
        os.pwrite(fd, b"Y", 5)
        fcntl.fcntl(fd, fcntl.F_SETFL, os.O_APPEND)
        os.write(fd, b"Z")
    assert (folder / "f").read_bytes() == b"Xbc\0\0YZ"


def test_a_sparse_file_past_4_gib_takes_little_room(folder):
    far = (5 << 30) + 1
    with opened("f") as fd:
        os.pwrite(fd, b"end", far)
        os.fsync(fd)
        assert os.stat("f").st_size == far + 3
        assert os.stat("f").st_blocks * 512 < 1 << 20
        assert os.pread(fd, 9, far - 2) == b"\0\0end"
        assert os.pread(fd, 4, (1 << 32) - 2) == bytes(4)
        assert os.lseek(fd, far, os.SEEK_DATA) == far
        assert os.lseek(fd, far, os.SEEK_HOLE) == far + 3
        os.ftruncate(fd, far + 1)
        assert os.pread(fd, 9, far) == b"e"
    os.unlink("f")


@pytest.mark.parametrize("mode", ["wb", "w+b"])
def test_the_file_size_limit_holds(folder, mode):
    code = f"""if True:
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))
        file = open("f", "{mode}", buffering=0)
        file.write(bytes(20))
        file.write(b"x")"""
    done = subprocess.run([sys.executable, "-ISc", code], capture_output=True, text=True)
    assert f"[Errno {errno.EFBIG}]" in done.stderr
    assert os.stat("f").st_size == 10


def test_posix_fallocate_extends_and_keeps_content(folder):
    with opened("f") as fd:
        os.write(fd, b"kept")
        os.posix_fallocate(fd, 0, 10 * PAGE)
    assert (folder / "f").read_bytes() == b"kept".ljust(10 * PAGE, b"\0")


@pytest.mark.parametrize("flag", [os.O_SYNC, os.O_DSYNC, os.O_DIRECT, os.O_NOATIME, os.O_NONBLOCK])
def test_rare_open_flags(folder, flag):
    with opened("f", os.O_RDWR | os.O_CREAT | flag) as fd, mmap.mmap(-1, PAGE) as aligned:
        aligned[:] = b"x" * PAGE
        assert os.write(fd, aligned) == PAGE
        aligned[:] = bytes(PAGE)
        assert os.preadv(fd, [aligned], 0) == PAGE
        assert aligned[:] == b"x" * PAGE == (folder / "f").read_bytes()


@pytest.mark.parametrize("access", [os.O_WRONLY, os.O_RDWR])
def test_the_kernel_copies_between_files(folder, access):
    (folder / "a").write_bytes(data := random.Random(2).randbytes(50_000))
    with opened("a") as source, opened("b", access | os.O_CREAT) as target:
        assert os.copy_file_range(source, target, 20_000) == 20_000
        assert os.sendfile(target, source, 20_000, 30_000) == 30_000
    assert (folder / "b").read_bytes() == data


def test_a_shared_mapping_meets_reads_writes_and_other_processes(folder):
    (folder / "f").write_bytes(bytes(2 * PAGE))
    other = "import mmap; f = open('f', 'r+b'); m = mmap.mmap(f.fileno(), 0); m[4:8] = m[:4]"
    with opened("f") as fd, mmap.mmap(fd, 0) as mapped, opened("f", os.O_WRONLY) as writer:
        mapped[:4] = b"mine"
        subprocess.run([sys.executable, "-IS", "-c", other], check=True)
        os.pwrite(writer, b"more", 8)
        assert mapped[:12] == os.pread(fd, 12, 0) == b"mineminemore"
        mapped.resize(3 * PAGE)
        mapped[-1:] = b"!"
    assert (folder / "f").read_bytes() == b"mineminemore".ljust(3 * PAGE - 1, b"\0") + b"!"


def test_a_private_mapping_changes_nothing(folder):
    (folder / "f").write_bytes(b"old")
    with opened("f") as fd, mmap.mmap(fd, 0, mmap.MAP_PRIVATE) as mapped:
        mapped[:] = b"new"
    assert (folder / "f").read_bytes() == b"old"


def test_a_mapping_follows_its_file_through_a_rename_and_an_unlink(folder):
    (folder / "f").write_bytes(b"abc")
    with opened("f") as fd, mmap.mmap(fd, 0) as mapped:
        os.rename("f", "g")
        mapped[:1] = b"X"
        mapped.flush()
        assert (folder / "g").read_bytes() == b"Xbc"
        os.unlink("g")
        mapped[1:2] = b"Y"
        mapped.flush()
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
        assert os.pread(fd, 3, 0) == b"XYc"


def test_flock_excludes_until_close(folder):
    with opened("f") as second:
        with opened("f", os.O_RDONLY) as first:
            fcntl.flock(first, fcntl.LOCK_EX)
            os.rename("f", "g")
            with opened("g") as third, fails_with(errno.EAGAIN):
                fcntl.flock(third, fcntl.LOCK_SH | fcntl.LOCK_NB)
        fcntl.flock(second, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_record_locks_exclude_other_processes_from_their_range(folder):
    def other_can_lock(start):
        code = f"from fcntl import *; lockf(open('f', 'w'), LOCK_EX | LOCK_NB, 1, {start})"
        return not subprocess.run([sys.executable, "-ISc", code], capture_output=True).returncode

    with opened("f") as fd:
        fcntl.lockf(fd, fcntl.LOCK_EX, 10)
        assert (other_can_lock(9), other_can_lock(10)) == (False, True)


def test_what_was_just_built_runs(folder):
    for version in range(10):
        (folder / "script").write_text(f"#!/bin/sh\necho {version}\n")
        os.chmod("script", 0o755)
        assert subprocess.check_output(["./script"]) == b"%d\n" % version
    for name, status in [("true", 0), ("false", 1), ("true", 0)]:
        shutil.copy(shutil.which(name), "program")
        assert subprocess.run([name], executable="./program").returncode == status


def test_a_running_program_can_be_replaced_but_not_written(folder):
    shutil.copy(shutil.which("cat"), "cat")
    with subprocess.Popen(["./cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as running:
        with fails_with(errno.ETXTBSY):
            os.open("cat", os.O_WRONLY)
        (folder / "new").touch()
        os.replace("new", "cat")
        assert running.communicate(b"alive")[0] == b"alive"


def test_a_fifo_carries_bytes(folder):
    os.mkfifo("pipe", 0o640)
    assert os.stat("pipe").st_mode == stat.S_IFIFO | 0o640
    with fails_with(errno.ENXIO):
        os.open("pipe", os.O_WRONLY | os.O_NONBLOCK)
    with opened("pipe", os.O_RDONLY | os.O_NONBLOCK) as reader, opened("pipe") as writer:
        os.unlink("pipe")
        os.write(writer, b"through")
        assert os.read(reader, 99) == b"through"
        assert stat.S_ISFIFO(os.fstat(reader).st_mode)


def test_a_socket_is_reached_by_its_name(folder):
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
        server.bind("socket")
        server.listen()
        assert stat.S_ISSOCK(os.stat("socket").st_mode)
        with fails_with(errno.EADDRINUSE):
            client.bind("socket")
        os.rename("socket", "moved")
        client.connect("moved")
        client.send(b"hello")
        with server.accept()[0] as accepted:
            assert accepted.recv(9) == b"hello"

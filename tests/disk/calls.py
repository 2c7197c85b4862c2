"""System calls that Python's `os` lacks or makes clumsy."""

import ctypes
import errno
import os
from contextlib import contextmanager

libc = ctypes.CDLL(None, use_errno=True)
NOREPLACE, EXCHANGE, WHITEOUT = 1, 2, 4
_AT_FDCWD = -100
_CAPABILITY_VERSION = 0x20080522


def checked(result):
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def outcome(call, *arguments, **options):
    """The name of the call's errno, or "ok"."""
    try:
        call(*arguments, **options)
    except OSError as error:
        return errno.errorcode[error.errno]
    return "ok"


def rename(old, new, flags):
    checked(libc.renameat2(_AT_FDCWD, os.fsencode(old), _AT_FDCWD, os.fsencode(new), flags))


def fallocate(fd, mode, offset, length):
    checked(libc.fallocate64(fd, mode, ctypes.c_int64(offset), ctypes.c_int64(length)))


@contextmanager
def opened(path, flags=os.O_RDWR | os.O_CREAT, mode=0o666):
    fd = os.open(path, flags, mode)
    try:
        yield fd
    finally:
        os.close(fd)


@contextmanager
def without_capabilities():
    """Makes root's thread obey mode bits on the disk, as an agent does."""
    header, held = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
    checked(libc.capget(header, held))
    lowered = (ctypes.c_uint32 * 6)(0, *held[1:3], 0, *held[4:])
    checked(libc.capset(header, lowered))
    try:
        yield
    finally:
        checked(libc.capset(header, held))

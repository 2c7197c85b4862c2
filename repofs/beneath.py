"""Opens paths below a folder without following any symlink on the way."""

import ctypes
import errno
import os
import struct
from functools import cache

FOLDER = os.O_PATH | os.O_DIRECTORY

_SYS_OPENAT2 = 437  # the same on every architecture
_RESOLVE_NO_SYMLINKS = 0x04
_RESOLVE_BENEATH = 0x08
_PATH_MAX = 4096
_libc = ctypes.CDLL(None, use_errno=True)
_syscall = _libc.syscall


@cache
def _open_how(flags: int) -> bytes:
    return struct.pack("QQQ", flags | os.O_CLOEXEC, 0, _RESOLVE_NO_SYMLINKS | _RESOLVE_BENEATH)


def open_beneath(root_fd: int, path: bytes, flags: int = FOLDER) -> int:
    """A descriptor for the existing `path`; `ELOOP` if any part of it is a symlink."""
    if len(path) >= _PATH_MAX:
        cut = path.rindex(b"/", 0, _PATH_MAX)
        midway = open_beneath(root_fd, path[:cut])
        try:
            return open_beneath(midway, path[cut + 1 :], flags)
        finally:
            os.close(midway)
    while (fd := _syscall(_SYS_OPENAT2, root_fd, path or b".", _open_how(flags), 24)) < 0:
        code = ctypes.get_errno()
        if code != errno.EINTR:
            raise OSError(code, os.strerror(code), os.fsdecode(path))
    return int(fd)


def is_missing(root_fd: int, path: bytes) -> bool:
    """True only if nothing has this name; quicker than catching the error of `open_beneath`."""
    fd = _syscall(_SYS_OPENAT2, root_fd, path, _open_how(os.O_PATH | os.O_NOFOLLOW), 24)
    if fd < 0:
        return ctypes.get_errno() == errno.ENOENT
    os.close(fd)
    return False


def rename_at(old_fd: int, old_name: bytes, new_fd: int, new_name: bytes, flags: int) -> None:
    """`os.rename` with the kernel's `RENAME_*` flags."""
    if _libc.renameat2(old_fd, old_name, new_fd, new_name, flags):
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code), os.fsdecode(old_name))

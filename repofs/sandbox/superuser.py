"""What a launch by root needs. To the kernel the command is still root, owner of root's files."""

import ctypes
import os
import signal
import stat
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from repofs.sandbox.kernel import checked, libc
from repofs.sandbox.mounts import Mount, Mounts, ancestors

_CLONE_VM, _CLONE_NEWNS, _CLONE_NEWUSER = 0x100, 0x20000, 0x10000000
_MS_SLAVE_RECURSIVELY = 0x84000
_SYS_OPEN_TREE, _SYS_MOVE_MOUNT, _SYS_MOUNT_SETATTR = 428, 429, 442
_AT_FDCWD, _AT_EMPTY_PATH, _AT_RECURSIVE = -100, 0x1000, 0x8000
_OPEN_TREE_CLONE, _MOVE_MOUNT_FROM_FD = 1, 4
_ATTR_READ_ONLY, _ATTR_IDMAP = 1, 0x100000
_SETTINGS_FOLDERS = ("/etc", "/usr/etc", "/usr/local/etc")
_UNOPENABLE = Mount("--ro-bind", "/dev/null")  # bubblewrap mounts it `nodev`


def withhold_root(mounts: Mounts, system_folders: list[str], stage: str) -> None:
    """Leave the command only what root shows to everyone. Changes this thread's mounts."""
    disowned = _disown(system_folders, stage)
    for folder, copy in disowned.items():
        mounts.table[folder] = Mount("--ro-bind", copy)
    for path in mounts.table:
        # A private folder on the way to the tree would now bar the way.
        if mounts.holder(path) in disowned:
            for folder in ancestors(path):
                if not os.stat(folder).st_mode & stat.S_IXOTH:
                    mounts.cover(folder)
    for folder in _SETTINGS_FOLDERS:
        if "/" + folder.split("/")[1] not in disowned and os.path.isdir(folder):
            _mask(mounts, _private_entries(folder))
    _mask(mounts, filter(_is_private_file, list(os.scandir("/proc"))))
    # Kernel settings ask for root's uid and for no capability.
    mounts.table["/proc/sys"] = Mount("--ro-bind", "/proc/sys")


def _mask(mounts: Mounts, entries: Iterator[os.DirEntry[str]]) -> None:
    for entry in entries:
        if entry.is_dir():
            mounts.cover(entry.path)
        else:
            mounts.table.setdefault(entry.path, _UNOPENABLE)


def _is_private_file(entry: os.DirEntry[str]) -> bool:
    return entry.is_file(follow_symlinks=False) and not entry.stat().st_mode & stat.S_IROTH


def _private_entries(folder: str) -> Iterator[os.DirEntry[str]]:
    for entry in list(os.scandir(folder)):
        with suppress(FileNotFoundError):
            if entry.is_symlink():
                continue
            needed = stat.S_IROTH | stat.S_IXOTH if entry.is_dir() else stat.S_IROTH
            if entry.stat().st_mode & needed != needed:
                yield entry
            elif entry.is_dir():
                yield from _private_entries(entry.path)


def _disown(folders: list[str], stage: str) -> dict[str, str]:
    """Mount each folder anew with no owner, where its file system can; returns the new mounts.

    One ID-mapped mount does what a search for private files would take seconds for.
    """
    copies: dict[str, str] = {}
    with suppress(OSError):  # root of a container may be allowed none of this
        ownerless = _namespace_without_root()
        checked(libc.unshare(_CLONE_NEWNS))
        checked(libc.mount(None, b"/", None, _MS_SLAVE_RECURSIVELY, None))
        # Devices work on a read-only mount, but their owner cannot change their modes.
        _set_attributes(_AT_FDCWD, b"/dev", 0, _ATTR_READ_ONLY)
        for folder in folders:
            with suppress(OSError):
                os.makedirs(stage + folder, exist_ok=True)
                _mount_mapped(folder, stage + folder, ownerless)
                copies[folder] = stage + folder
    return copies


def _mount_mapped(folder: str, target: str, namespace: int) -> None:
    flags = _OPEN_TREE_CLONE | _AT_RECURSIVE | os.O_CLOEXEC
    copy = checked(libc.syscall(_SYS_OPEN_TREE, _AT_FDCWD, os.fsencode(folder), flags))
    try:
        _set_attributes(copy, b"", _AT_EMPTY_PATH | _AT_RECURSIVE, _ATTR_IDMAP, namespace)
        place = (_AT_FDCWD, os.fsencode(target))
        checked(libc.syscall(_SYS_MOVE_MOUNT, copy, b"", *place, _MOVE_MOUNT_FROM_FD))
    finally:
        os.close(copy)


def _set_attributes(fd: int, path: bytes, flags: int, attributes: int, namespace: int = 0) -> None:
    request = struct.pack("QQQQ", attributes, 0, 0, namespace)
    checked(libc.syscall(_SYS_MOUNT_SETATTR, fd, path, flags, request, len(request)))


@cache
def _namespace_without_root() -> int:
    # A namespace needs a process to be born with. This one only waits to be killed.
    stack = ctypes.create_string_buffer(1 << 16)
    top = ctypes.c_void_p(ctypes.addressof(stack) + len(stack))
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        pid = checked(libc.clone(libc.pause, top, _CLONE_NEWUSER | _CLONE_VM | signal.SIGCHLD, 0))
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    try:
        for table in ("uid_map", "gid_map"):
            with open(f"/proc/{pid}/{table}", "w") as file:
                file.write("1 1 1")
        return os.open(f"/proc/{pid}/ns/user", os.O_RDONLY)
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)

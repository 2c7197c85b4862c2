"""The guards that bubblewrap has no option for: Landlock's scopes and a seccomp filter."""

import ctypes
import errno
import os
import struct

from repofs.errors import RepofsError

libc = ctypes.CDLL(None, use_errno=True)

_PR_SET_NO_NEW_PRIVS = 38
_SYS_LANDLOCK_CREATE_RULESET = 444  # the same on every architecture
_SYS_LANDLOCK_RESTRICT_SELF = 446
_FIRST_LANDLOCK_WITH_SCOPES = 6
_SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS = 0b11

_TERMINAL_INPUT_REQUESTS = (0x5412, 0x541C)  # TIOCSTI, TIOCLINUX
_X32 = 0x40000000
# Machine -> each calling convention that runs on it -> (ioctl's numbers, the keyring calls').
_CALLS: dict[str, dict[int, tuple[tuple[int, ...], tuple[int, ...]]]] = {
    "x86_64": {
        0xC000003E: ((16, _X32 | 514), (248, 249, 250, _X32 | 248, _X32 | 249, _X32 | 250)),
        0x40000003: ((54,), (286, 287, 288)),
    },
    "aarch64": {0xC00000B7: ((29,), (217, 218, 219)), 0x40000028: ((54,), (309, 310, 311))},
    "riscv64": {0xC00000F3: ((29,), (217, 218, 219))},
}
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_NUMBER, _CONVENTION, _SECOND_ARGUMENT = 0, 4, 24
_ALLOW, _FAIL = 0x7FFF0000, 0x00050000


def checked(result: int) -> int:
    """The result of a libc call, or its failure as an exception."""
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def has_scopes() -> bool:
    version: int = libc.syscall(_SYS_LANDLOCK_CREATE_RULESET, None, 0, 1)
    return version >= _FIRST_LANDLOCK_WITH_SCOPES


def scope_this_thread() -> None:
    """Cut this thread, and all it starts, off from others' abstract sockets and processes.

    No file rule is added: with one, Landlock forbids mounting, and so every nested sandbox.
    """
    if not has_scopes():
        return
    rules = struct.pack("QQQ", 0, 0, _SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS)
    ruleset = checked(libc.syscall(_SYS_LANDLOCK_CREATE_RULESET, rules, len(rules), 0))
    try:
        checked(libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
        checked(libc.syscall(_SYS_LANDLOCK_RESTRICT_SELF, ruleset, 0))
    finally:
        os.close(ruleset)


def seccomp_filter() -> bytes:
    """Refuses typing into a terminal, and the keyrings, where the operator's logins may lie."""
    machine = os.uname().machine
    if machine not in _CALLS:
        raise RepofsError(f"`run` cannot confine on {machine}; it supports {', '.join(_CALLS)}")
    # The kernel reads 32 bits of a request, so the filter must not compare all 64.
    judge_ioctl = _step(_LOAD, _SECOND_ARGUMENT)
    for request in _TERMINAL_INPUT_REQUESTS:
        judge_ioctl += _when(request, _step(_RETURN, _FAIL | errno.EPERM))
    judge_ioctl += _step(_RETURN, _ALLOW)
    program = _step(_LOAD, _CONVENTION)
    for convention, (ioctls, keyring_calls) in _CALLS[machine].items():
        body = _step(_LOAD, _NUMBER)
        for number in ioctls:
            body += _when(number, judge_ioctl)
        for number in keyring_calls:
            body += _when(number, _step(_RETURN, _FAIL | errno.ENOSYS))
        program += _when(convention, body + _step(_RETURN, _ALLOW))
    return program + _step(_RETURN, _FAIL | errno.ENOSYS)


def _step(code: int, value: int, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, 0, skip_if_false, value)


def _when(value: int, steps: bytes) -> bytes:
    return _step(_JUMP_IF_EQUAL, value, len(steps) // 8) + steps

"""Checks that this machine can serve views and confine agents, and names each cure."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from repofs.beneath import FOLDER, open_beneath
from repofs.errors import RepofsError
from repofs.sandbox.kernel import has_scopes
from repofs.tree import runtime_base

FUSE_DEVICE = Path("/dev/fuse")
SYSCTL = Path("/proc/sys")
_APPARMOR_PROFILE = Path(__file__).with_name("bwrap.apparmor")
_INSTALLERS = {"apt-get": "apt-get install", "dnf": "dnf install", "pacman": "pacman -S"}


@dataclass(frozen=True)
class Diagnosis:
    subject: str
    ok: bool
    detail: str
    cure: str = ""


class _Ailment(Exception):
    def __init__(self, detail: str, cure: str) -> None:
        self.detail = detail
        self.cure = cure


def doctor() -> list[Diagnosis]:
    """One diagnosis for each thing that repofs needs from this machine."""
    checks: dict[str, Callable[[], str]] = {
        "kernel": _kernel,
        "/dev/fuse": _fuse_device,
        "fusermount3": lambda: _version("fusermount3", package="fuse3"),
        "libfuse": _libfuse,
        "git": lambda: _version("git", package="git"),
        "bubblewrap": lambda: _version("bwrap", package="bubblewrap"),
        "user namespaces": _user_namespaces,
        "abstract sockets": _abstract_sockets,
        "runtime folder": _runtime_folder,
    }
    diagnoses = []
    for subject, check in checks.items():
        try:
            diagnoses.append(Diagnosis(subject, True, check()))
        except _Ailment as ailment:
            diagnoses.append(Diagnosis(subject, False, ailment.detail, ailment.cure))
    return diagnoses


def _install(package: str) -> str:
    for program, command in _INSTALLERS.items():
        if shutil.which(program):
            return f"sudo {command} {package}"
    return f"install your system's {package} package"


def _kernel() -> str:
    root = os.open("/", FOLDER)
    try:
        os.close(open_beneath(root, b""))
    except OSError as error:
        cure = "use Linux 5.6 or later; in a container, allow openat2 in its seccomp profile"
        raise _Ailment(f"openat2 fails: {error.strerror}", cure) from None
    finally:
        os.close(root)
    return f"Linux {os.uname().release}"


def _fuse_device() -> str:
    in_container = "start a container with --device /dev/fuse --cap-add SYS_ADMIN"
    try:
        os.close(os.open(FUSE_DEVICE, os.O_RDWR))
    except PermissionError:
        cure = f"sudo chmod 666 {FUSE_DEVICE}; {in_container}"
        raise _Ailment("you may not open it", cure) from None
    except OSError as error:
        raise _Ailment(str(error.strerror), f"sudo modprobe fuse; {in_container}") from None
    return "opens for reading and writing"


def _libfuse() -> str:
    try:
        return f"pyfuse3 {import_module('pyfuse3').__version__}"
    except ImportError as error:
        raise _Ailment(str(error), f"{_install('fuse3')}, then install repofs again") from None


def _version(program: str, package: str) -> str:
    if not shutil.which(program):
        raise _Ailment(f"{program} is not on PATH", _install(package))
    done = _run(program, "--version")
    if done.returncode:
        raise _Ailment(done.stderr.strip(), _install(package))
    return done.stdout.strip()


def _user_namespaces() -> str:
    if not shutil.which("bwrap"):
        raise _Ailment("cannot be tried without bubblewrap", _install("bubblewrap"))
    done = _run("bwrap", "--unshare-all", "--unshare-user", "--ro-bind", "/", "/",
                "--proc", "/proc", "--dev", "/dev", "true")  # fmt: skip
    if done.returncode:
        raise _Ailment(done.stderr.strip(), _namespace_cure())
    return "bubblewrap can confine a command"


def _namespace_cure() -> str:
    if _sysctl("kernel.apparmor_restrict_unprivileged_userns") == "1":
        installed = "/etc/apparmor.d/repofs-bwrap"
        return (
            "AppArmor restricts them; let bubblewrap through with:"
            f" sudo cp {shlex.quote(str(_APPARMOR_PROFILE))} {installed}"
            f" && sudo apparmor_parser -r {installed}"
        )
    switches = {"kernel.unprivileged_userns_clone": 1, "user.max_user_namespaces": 15000}
    for name, wanted in switches.items():
        if _sysctl(name) == "0":
            return f"sudo sysctl -w {name}={wanted} (and put it in /etc/sysctl.d/ to keep it)"
    return (
        "leave any chroot; start a container with --security-opt seccomp=unconfined"
        " --security-opt apparmor=unconfined --security-opt systempaths=unconfined"
    )


def _abstract_sockets() -> str:
    if has_scopes():
        return "Landlock keeps agents from them"
    return "agents with a network can reach them, until Linux 6.12 with Landlock"


def _runtime_folder() -> str:
    try:
        return str(runtime_base())
    except (RepofsError, OSError) as error:
        raise _Ailment(str(error), "make /tmp writable, and remove that folder") from None


def _sysctl(name: str) -> str | None:
    try:
        return (SYSCTL / name.replace(".", "/")).read_text().strip()
    except OSError:
        return None


def _run(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )

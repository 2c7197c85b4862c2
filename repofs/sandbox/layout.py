"""What a confined command gets: its files, its identity and its environment."""

import os
import pwd
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from repofs.errors import RepofsError
from repofs.sandbox import kernel, toolchains
from repofs.sandbox.mounts import Mount, Mounts, clear_mount_point, memory_file, within
from repofs.sandbox.toolchains import OWN_FOLDER
from repofs.tree import Tree, runtime_base

_SYSTEM_FOLDERS = ("/usr", "/etc", "/opt", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
_ALSO_SHARED = (
    *("/etc/resolv.conf", "/nix/store", "/snap", "/home/linuxbrew/.linuxbrew"),
    *("/sys/devices/system/cpu", "/sys/fs/cgroup"),
)
_OWN_MOUNTS = {
    "/proc": Mount("--proc"),
    "/dev": Mount("--dev"),
    "/tmp": Mount("--tmpfs"),
    "/var/tmp": Mount("--tmpfs"),
    "/run": Mount("--tmpfs"),
    OWN_FOLDER: Mount("--tmpfs"),
}
_ID_FOR_ROOT = 1000
_SPARE_HOME = "/run/home"
# What a program needs to start at all; a role's `env` list never takes these away.
_BASIC_VARIABLES = ("TERM", "COLORTERM", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "SHELL")
_PLACES_OF_THE_OPERATOR = (
    *("TMPDIR", "TMP", "TEMP", "OLDPWD", "SSH_AUTH_SOCK", "DBUS_SESSION_BUS_ADDRESS"),
    *("XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_RUNTIME_DIR"),
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "CARGO_HOME"),
)


class Layout:
    """One sandbox, described. Others may add to it until `arguments` is called."""

    def __init__(
        self, tree: Tree, role: str, name: str, outside: Mapping[str, str], profile: str = ""
    ) -> None:
        """`outside` is the operator's environment, and `profile` names the agent's kind."""
        self.root = str(tree.root)
        self.outside = outside
        self.folder = self.root
        self.network = True
        self.real_home = os.path.realpath(outside.get("HOME") or os.path.expanduser("~"))
        # A name reused under another role or profile inherits neither transcripts nor a login.
        self.stored_home = str(tree.state / "homes" / role / f"{name}@{profile}".rstrip("@"))
        os.makedirs(self.stored_home, mode=0o700, exist_ok=True)
        unusable = within(self.real_home, self.root) or not os.path.isdir(self.real_home)
        taken = self.real_home in ("/", *_SYSTEM_FOLDERS, *_OWN_MOUNTS)
        self.home = _SPARE_HOME if unusable or taken else self.real_home

        self._runtime = str(runtime_base())
        common = _common_git_folder(tree)
        repository = (self.root, str(tree.git_dir), common, *_worktrees(common))
        self.mounts = Mounts(off_limits=(*repository, self._runtime))
        self.mounts.table.update(_OWN_MOUNTS)
        self.mounts.table[self.home] = Mount("--bind", self.stored_home)
        for path in (*_SYSTEM_FOLDERS, *_ALSO_SHARED):
            self.mounts.expose(path)
        toolchains.expose_toolchains(self.mounts, outside, self.real_home)
        toolchains.expose_repofs(self.mounts, self.real_home)
        self.add_script("repofs", "repofs.cli.main")

        self._uid, self._gid = os.geteuid() or _ID_FOR_ROOT, os.getegid() or _ID_FOR_ROOT
        user = self._add_user()
        self.environment = {
            "HOME": self.home,
            "USER": user,
            "LOGNAME": user,
            "PATH": f"{OWN_FOLDER}/bin:{outside.get('PATH', os.defpath)}",
            "REPOFS_AGENT": name,
            "REPOFS_ROLE": role,
        }
        self._keep_path_in_login_shells()

    def show_view(self, view: Path, start: str, direct: Iterable[tuple[Path, str, bool]]) -> None:
        self.folder = os.path.join(self.root, start) if start else self.root
        self.mounts.table[self.root] = Mount("--bind", str(view))
        for real, path, writable in direct:
            option = "--bind-fd" if writable else "--ro-bind-fd"
            self.mounts.table[f"{self.root}/{path}"] = Mount(option, str(real))

    def follow_role(self, sandbox: Mapping[str, Any], also_pass: Iterable[str]) -> None:
        """Apply a role's `sandbox` block."""
        self.network = sandbox["network"]
        for typed in sandbox["expose"]:
            self._expose(typed)
        passed = self.outside.keys() - _PLACES_OF_THE_OPERATOR
        if sandbox["env"] is not None:
            passed = {*_BASIC_VARIABLES, *sandbox["env"]}
        passed = self.outside.keys() & {*passed, *also_pass}
        self.environment = {name: self.outside[name] for name in passed} | self.environment

    def _expose(self, typed: str) -> None:
        path = self.real_home + typed[1:] if within(typed, "~") else typed
        path = os.path.normpath(os.path.join(self.root, path))
        if not os.path.exists(path):
            raise RepofsError(f"the role exposes {typed}, which does not exist; make it or drop it")
        if not self.mounts.expose(path, asked_for=True):
            raise RepofsError(
                f"the role cannot expose {typed}: the tree, git's and repofs's folders, and the"
                " whole of /, /tmp, /run or the home stay private. Name a folder in the home,"
                " or use `read` for a path in the tree"
            )

    def add_file(self, name: str, content: bytes) -> None:
        """Give the command a read-only file outside the tree."""
        self.mounts.table[f"{OWN_FOLDER}/{name}"] = Mount("--file", content)

    def add_script(self, name: str, module: str, arguments: str = "") -> None:
        self.add_file(f"bin/{name}", toolchains.launcher(module, arguments))

    def arguments(self, program: str, descriptors: list[int]) -> list[str]:
        """Bubblewrap's options. Call it on the thread that will start bubblewrap, and no other."""
        mounts = self.mounts
        toolchains.expose_program(mounts, program, self.outside, self.real_home)
        covers = mounts.settle()
        if os.geteuid() == 0:
            from repofs.sandbox.superuser import withhold_root

            system = [path for path in _SYSTEM_FOLDERS if mounts.table.get(path) == _mirror(path)]
            withhold_root(mounts, system, f"{self._runtime}/system")
            covers += mounts.settle()
        for path, mount in mounts.table.items():
            if mounts.holder(path) == self.home:
                clear_mount_point(self.stored_home, path.removeprefix(self.home), mount)
        words = ["--unshare-all", "--unshare-user", *(["--share-net"] if self.network else [])]
        words += ["--die-with-parent", "--cap-drop", "ALL"]
        words += ["--uid", str(self._uid), "--gid", str(self._gid)]
        words += mounts.arguments(descriptors)
        for folder in (*covers, OWN_FOLDER, "/"):
            words += ["--remount-ro", folder]
        descriptors.append(memory_file(kernel.seccomp_filter()))
        return [*words, "--seccomp", str(descriptors[-1]), "--chdir", self.folder]

    def _keep_path_in_login_shells(self) -> None:
        """The system's profile resets PATH, and the user's own, which would mend it, is absent."""
        if found := self.mounts.resolve("/etc/profile"):
            restore = f"\nexport PATH={shlex.quote(self.environment['PATH'])}\n"
            content = Path(found[0]).read_bytes() + os.fsencode(restore)
            self.mounts.table[found[0]] = Mount("--ro-bind-data", content)

    def _add_user(self) -> str:
        """Programs look their user up, and neither root's stand-in nor a directory's is listed."""
        user = "agent"
        if os.geteuid():
            with suppress(KeyError):
                user = pwd.getpwuid(self._uid).pw_name
        shell = self.outside.get("SHELL", "/bin/sh")
        users = (
            f"root:x:0:0::/root:/bin/sh\n{user}:x:{self._uid}:{self._gid}::{self.home}:{shell}\n"
            "nobody:x:65534:65534::/:/bin/false\n"
        )
        groups = f"root:x:0:\n{user}:x:{self._gid}:\nnogroup:x:65534:\n"
        for path, text in (("/etc/passwd", users), ("/etc/group", groups)):
            self.mounts.table[path] = Mount("--ro-bind-data", os.fsencode(text))
        return user


def _mirror(path: str) -> Mount:
    return Mount("--ro-bind", path)


def _worktrees(common: str) -> Iterator[str]:
    """Every checkout of the repository. Each holds its own copy of the hidden files."""
    yield common.removesuffix("/.git")
    with suppress(OSError):
        for name in os.listdir(f"{common}/worktrees"):
            with suppress(OSError):
                yield os.path.dirname(_named_in(Path(common, "worktrees", name, "gitdir")))


def _named_in(file: Path) -> str:
    return os.path.realpath(file.parent / os.fsdecode(file.read_bytes()).rstrip("\n"))


def _common_git_folder(tree: Tree) -> str:
    """For a linked worktree, the folder that holds the objects; otherwise the git folder."""
    try:
        return _named_in(tree.git_dir / "commondir")
    except FileNotFoundError:
        return str(tree.git_dir)

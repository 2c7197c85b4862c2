"""Reads every changed file as of one moment, holding writers back as briefly as can be.

Files are read while the writers run. The pause covers only those that changed again meanwhile.
A file that is still open is waited for afterwards, with only that file paused.
"""

import os
import time
from collections.abc import Callable, Collection, Iterable, Mapping

from repofs.history.content import SUBMODULE, Content
from repofs.history.disk import Busy, age_ns, is_file, is_folder
from repofs.history.git import Git
from repofs.history.objects import Entry
from repofs.history.paths import git_accepts, in_dot_git, join, split, within
from repofs.history.workspace import Workspace
from repofs.temp_names import looks_temporary
from repofs.tree import Tree, git_dir_of, made_by_agent

GRACE_SECONDS = 0.5
OPEN = "still open for writing"

_FEW = 32
_CATCH_UPS = 3
_BATCH = 500
_BATCH_BYTES = 64 << 20
_JUST_MADE_NS = 50_000_000
_SAVING_NS = 250_000_000

Files = Mapping[str, Content | None]


class Collector:
    """Hands each file to `keep`, perhaps more than once; None stands for no file."""

    def __init__(self, workspace: Workspace, keep: Callable[[Files], None]) -> None:
        self._workspace = workspace
        self._keep = keep
        self._direct = workspace.session.direct_folders
        self.left_out: dict[str, str] = {}
        self.submodules: dict[str, Entry] = {}
        # Paths that were kept, or do not belong in history.
        self.settled: set[str] = set()
        self.epoch = 0
        self.paused_seconds = 0.0

    def collect(self, first: set[str], more: Callable[[], set[str]], cut: bool = True) -> None:
        """Take `first`, and whatever `more` says has changed since it was last asked."""
        channel = self._workspace.session.channel
        self.take(first)
        changed = more()
        for _ in range(_CATCH_UPS):
            if len(changed) > _FEW:
                self.take(changed)
                changed = more()
        started = time.monotonic()
        with channel.paused(cut=cut) as pause:
            self.epoch = pause.epoch
            late = self._read({*changed, *more(), *self.busy})
            self.paused_seconds = time.monotonic() - started
            self._wait_for_writers(late)
        ignored = self._ignored([*late, *self.left_out])
        self._hand_over({path: late[path] for path in late.keys() - ignored})

    @property
    def busy(self) -> list[str]:
        return sorted(path for path, reason in self.left_out.items() if reason == OPEN)

    def _wait_for_writers(self, late: dict[str, Content | None]) -> None:
        deadline = time.monotonic() + GRACE_SECONDS
        delay = 0.0005
        held = None
        while self.busy and time.monotonic() < deadline:
            if held != self.busy:
                first, held = held is None, self.busy
                # A temp file has to be let go to its real name.
                lasting = [path for path in held if not looks_temporary(split(path)[1])]
                self._workspace.session.channel.narrow(lasting)
                if first:  # nobody need wait for a log that git ignores
                    self._ignored(held)
                    continue
            time.sleep(delay)
            delay = min(delay * 1.5, 0.005)
            late |= self._read(self.busy)

    def take(self, paths: Collection[str], whole: bool = True) -> None:
        """Read files now. Without `whole`, even those that are being written."""
        batch: dict[str, Content | None] = {}
        size = 0
        for path in sorted(set(paths) - self._ignored(paths)):
            batch |= self._read([path], whole)
            content = batch.get(path)
            size += len(content.data) if content and isinstance(content.data, bytes) else 0
            if len(batch) >= _BATCH or size > _BATCH_BYTES:
                self._hand_over(batch)
                batch, size = {}, 0
        self._hand_over(batch)

    def _hand_over(self, files: Files) -> None:
        self.settled.update(files)
        self._keep(files)

    def _ignored(self, paths: Iterable[str]) -> set[str]:
        """Settle and return the untracked files among `paths` that git ignores."""
        workspace = self._workspace
        untracked = [path for path in paths if not workspace.is_tracked(path)]
        ignored = workspace.attributes.ignored(
            [path for path in untracked if not workspace.is_foreign(path) and len(path) < 4000]
        )
        for path in ignored:
            self.left_out.pop(path, None)
        self._hand_over(dict.fromkeys(ignored))
        return ignored

    def _read(self, paths: Iterable[str], whole: bool = True) -> dict[str, Content | None]:
        files = {}
        for path in paths:
            self.left_out.pop(path, None)
            try:
                files[path] = self._read_one(path, whole)
            except _LeaveAlone as reason:
                self.settled.add(path)
                if reason.args:
                    self.left_out[path] = reason.args[0]
            except Busy:
                self.left_out[path] = OPEN
            except PermissionError:
                self.left_out[path] = "not readable"
        return files

    def _read_one(self, path: str, whole: bool) -> Content | None:
        workspace, policy = self._workspace, self._workspace.policy
        facts = workspace.index_facts
        if path in facts.frozen or in_dot_git(path):
            raise _LeaveAlone
        if workspace.is_uncommitted(path):
            return None
        info = workspace.disk.stat(path)
        if path in facts.submodules:
            if is_folder(info):
                self.submodules[path] = _checked_out(workspace, path) or facts.submodules[path]
                raise _LeaveAlone
        elif workspace.is_foreign(path):
            if within(path, facts.submodules):
                raise _LeaveAlone("inside a submodule; commit it there")
            raise _LeaveAlone
        if info is None or not is_file(info):
            return None
        if not workspace.is_tracked(path):
            if policy.hidden_from_all(path):
                return None
            if info.st_size > policy.max_new_file_bytes:
                raise _LeaveAlone(f"new and over {policy.max_new_file_bytes / 2**20:g} MiB")
            if whole and looks_temporary(split(path)[1]) and age_ns(info) < _SAVING_NS:
                raise Busy
        if not git_accepts(path, is_link=Content(info.st_mode, b"").is_link):
            raise _LeaveAlone("git does not allow this name")
        found = workspace.disk.read(path, whole)
        if found and whole and self._is_being_made(path, found[1]):
            raise Busy
        return found[0] if found else None

    def _is_being_made(self, path: str, info: os.stat_result) -> bool:
        # A new file exists for an instant before the kernel counts its writer.
        return not info.st_size and age_ns(info) < _JUST_MADE_NS and within(path, self._direct)


def reported(left_out: Mapping[str, str]) -> list[dict[str, str]]:
    return [{"path": path, "reason": reason} for path, reason in sorted(left_out.items())]


class _LeaveAlone(Exception):
    """The path keeps its committed content. An argument says why, if that is worth reporting."""


def _checked_out(workspace: Workspace, path: str) -> Entry | None:
    root = workspace.root / path
    if workspace.disk.stat(join(path, ".git")) is None or made_by_agent(root / ".git"):
        return None
    commit = Git(Tree(root, git_dir_of(root))).resolve("HEAD")
    return Entry(SUBMODULE, commit) if commit else None

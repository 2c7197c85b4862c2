"""The tree as one agent sees it."""

import errno
import os
import time
from collections import deque
from fnmatch import fnmatchcase
from pathlib import Path

import pyfuse3
import trio

from repofs.errors import Refusal
from repofs.fs.entry import Entry, Volume
from repofs.fs.gate import lineage
from repofs.fs.graft import Graft
from repofs.fs.node import ALL_READABLE, ALL_WRITABLE, Extra
from repofs.log import Log
from repofs.policy import Agent, Level, Place
from repofs.text import printable

_DENIALS_KEPT = 20
_THREADS_PER_VIEW = 4
# Names that tools try in passing, and whose refusal stops nothing.
_PROBES = (
    *(".git", "*/.git", ".git/*", ".repofs/git/*", "*__pycache__*"),
    *(".aider.*", ".claude", ".claude/.cc-writes*", "*4913", ".*.sw?", "*/.*.sw?"),
)


class View:
    def __init__(
        self, agent: Agent, root_folder: Path, task: str | None, log: Log, log_reads: bool
    ) -> None:
        self.agent = agent
        self.name = agent.name
        self.root_folder = root_folder
        self.task = task
        self.log_reads = log_reads
        self.direct: list[tuple[str, bool]] = []
        self.since_ns = time.time_ns()
        self.writes = 0
        self.denials = 0
        self.latest_denials: deque[str] = deque(maxlen=_DENIALS_KEPT)
        self.live = True
        self.slot = 0  # the low bits of its inode numbers
        self.open_files = 0
        self.threads = trio.CapacityLimiter(_THREADS_PER_VIEW)
        self.extras: dict[bytes, dict[bytes, Extra]] = {}  # by the folder they appear in
        self.volumes: list[Volume] = []
        self.grafts: dict[Volume, Graft] = {}
        self.staging: Volume | None = None
        self._log = log

    def place_of(self, volume: Volume, path: bytes) -> Place:
        if volume.governed:
            return self.agent.place(os.fsdecode(path))
        graft = self.grafts.get(volume)
        return ALL_WRITABLE if graft is None or graft.writable else ALL_READABLE

    def shown_path(self, volume: Volume, path: bytes) -> str:
        """Where a path of one of its volumes appears in this view."""
        graft = self.grafts.get(volume)
        text = os.fsdecode(path)
        return text if graft is None else f"{graft.path}/{text}".rstrip("/")

    def extras_in(self, folder: Entry) -> dict[bytes, Extra] | None:
        if folder.volume.governed:
            return self.extras.get(folder.path)
        return self.extras.get(os.fsencode(self.shown_path(folder.volume, folder.path)))

    def binds_within(self, volume: Volume, path: bytes) -> bool:
        """Whether a `--fast` bind would follow this path through a rename, wherever it went."""
        if not self.direct or volume is not self.volumes[0]:
            return False
        return any(os.fsdecode(path) in lineage(folder) for folder, _ in self.direct)

    def leaves_direct(self, volume: Volume, old: bytes, new: bytes) -> bool:
        """Whether a file would get a name outside its writable `--fast` folder. Descriptors opened
        there are the disk's, so none could be revoked."""
        if not self.direct or volume is not self.volumes[0]:
            return False
        source, target = os.fsdecode(old), os.fsdecode(new)
        left = set(lineage(source)).difference(lineage(target))
        writable = (folder for folder, writable in self.direct if writable)
        return not left.isdisjoint(writable)

    def record(self, operation: str, volume: Volume, path: bytes, **details: str) -> None:
        if volume.governed:
            self.writes += 1
            self._log.write("write", self.name, operation, os.fsdecode(path), **details)

    def record_read(self, entry: Entry, operation: str) -> None:
        if entry.volume.governed:
            self._log.write("read", self.name, operation, os.fsdecode(entry.path))

    def refuse(
        self, operation: str, path: str, refusal: Refusal, secret: bool = False
    ) -> pyfuse3.FUSEError:
        """Log a refusal and return what to tell the kernel. A `secret` path is never told back."""
        code = errno.errorcode[refusal.errno]
        marks = {"hidden": True} if refusal.errno == errno.ENOENT else {}
        if any(fnmatchcase(path, probe) for probe in _PROBES):
            marks["probe"] = True
        why = {"rule": refusal.rule, "reason": refusal.reason, "advice": refusal.advice}
        self._log.write("denied", self.name, operation, path, errno=code, **why, **marks)
        self.denials += "probe" not in marks
        if not marks:
            subject = "a name outside your view" if secret else printable(path)
            told = printable(str(refusal))
            self.latest_denials.append(f"{time.strftime('%T')} {operation} {subject}: {told}\n")
        return pyfuse3.FUSEError(refusal.errno)

    def deny(
        self, operation: str, path: str, is_folder: bool = False, code: int = errno.EACCES
    ) -> pyfuse3.FUSEError:
        """Refuse what the path's level does not allow."""
        decision = self.agent.explain(path, is_folder)
        rule = str(decision.rule or "no grant covers it")
        if decision.level is Level.APPEND:
            reason = "you may only add to this path"
            advice = "Append at the end (>>), or make a new file beside it."
        else:
            reason = "you may not change this path"
            advice = "See .repofs/rules for where you can write, or ask the path's owner."
        if code == errno.ENOENT:
            reason, advice = "the path is hidden from this agent", ""
        secret = decision.level is Level.HIDDEN
        return self.refuse(operation, path, Refusal(code, reason, advice, rule), secret)

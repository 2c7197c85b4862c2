"""A document as one view's file."""

import errno
import os
import time
from collections.abc import Callable
from contextlib import suppress

from repofs.document import rules
from repofs.document.author import Author
from repofs.document.changes import to_text
from repofs.errors import Refusal, RepofsError
from repofs.fs.document_handles import Draft, Snapshot
from repofs.fs.document_writers import Process
from repofs.fs.special import SpecialFile, SpecialHandle

# Each open can pin a whole text, so this bounds how many one view may have.
MAX_HELD_BYTES = 64 << 20
_SAVED_SIZE_SECONDS = 3.0


class DocumentFile(SpecialFile):
    writable = True

    def __init__(self, author: Author, refuse: Callable[[Refusal], object]) -> None:
        self.author = author
        self.refuse = refuse
        self.handles: list[Snapshot] = []
        self._saved_sizes: dict[Process | None, tuple[int, float]] = {}

    def size(self, pid: int) -> int:
        # A file that cannot be used says why when it is opened; `ls` should still work.
        with suppress(RepofsError, OSError):
            self.author.document.refresh()
        if self.handles or self._saved_sizes:
            process = Process.of_thread(pid)
            for handle in reversed(self.handles):
                if process and handle.process == process:
                    return handle.size
            size, until = self._saved_sizes.get(process, (0, 0))
            if until > time.monotonic():
                return size
        return len(self.author.document.content)

    def saved(self, process: Process | None, size: int) -> None:
        """Claude Code takes any other size after its save for a failure, as after a merge."""
        now = time.monotonic()
        self._saved_sizes = {who: it for who, it in self._saved_sizes.items() if it[1] > now}
        if process:
            self._saved_sizes[process] = size, now + _SAVED_SIZE_SECONDS

    def modified_ns(self) -> int:
        return int(self.author.document.version.time * 1e9)

    def open(self, flags: int, pid: int) -> SpecialHandle:
        if len(self.handles) >= MAX_HELD_BYTES // self.author.cap.max_bytes:
            reason = f"this view has the document open {len(self.handles)} times"
            raise Refusal(errno.EMFILE, reason, "Close some of them")
        process = Process.of_thread(pid)
        self._saved_sizes.pop(process, None)
        if flags & os.O_ACCMODE == os.O_RDONLY:
            handle = Snapshot(self, process)
        else:
            handle = Draft(self, process, flags)
        self.handles.append(handle)
        return handle

    def replace(self, content: bytes, pid: int) -> None:
        author, process = self.author, Process.of_thread(pid)
        current = author.current()
        rules.check_bytes(len(content), len(author.document.content), author.cap)
        last_read, draft = author.base(process), to_text(content)
        base = last_read or current
        try:
            with author.meter.charging():
                changes = author.judge(base, draft, blind=last_read is None)
                author.rewrite(author.reservation(), changes, base.changed_to(draft), process)
        except Refusal as refusal:
            raise author.keeping(refusal, draft) from None
        self.saved(process, len(content))

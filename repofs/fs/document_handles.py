"""Opens of a document: a reader's snapshot and a writer's private draft.

| Request            | A draft                                                              |
|--------------------|----------------------------------------------------------------------|
| write              | is judged as though finished, and its room and words are reserved    |
| write of N * 4096  | is a buffer being emptied, with more to come: only the cap is checked |
| ftruncate          | is judged, unless to length 0: editors write after that              |
| flush              | lands, unless its writer was killed or a shell still holds it open   |
| fsync, release     | lands                                                                |

One refusal voids the handle, so that the rest of a refused text cannot land on its own.
"""

import errno
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from repofs.document import rules
from repofs.document.changes import Change, change_at, to_bytes, to_text
from repofs.errors import Refusal
from repofs.fs.document_writers import Process
from repofs.fs.special import SpecialHandle

if TYPE_CHECKING:
    from repofs.fs.document_file import DocumentFile

_BUFFER_UNIT = 4096
_LAST_WORD = 64
_NOT_SAVED = "Nothing of it was saved; write it again"


class Snapshot(SpecialHandle):
    """Reads one accepted version from start to end, whatever lands meanwhile."""

    def __init__(self, file: "DocumentFile", process: Process | None) -> None:
        self.process = process
        self._file = file
        self._author = file.author
        self._document = file.author.document
        self._take()

    def _take(self) -> None:
        self._reading = self._author.current()
        self._content = self._document.content
        self._noted = self._read_to_end = False

    @property
    def size(self) -> int:
        return len(self._document.content if self._read_to_end else self._content)

    def read(self, offset: int, size: int) -> bytes:
        if self._read_to_end:
            # Starting over gets the newest version, and `tail -f` gets what was appended.
            self._document.refresh()
            if offset == 0 or self._document.content.startswith(self._content):
                self._take()
        if not self._noted:
            self._author.saw(self._reading, self.process)
            self._noted = True
        self._read_to_end |= offset >= len(self._content)
        return self._content[offset : offset + size]

    def release(self) -> None:
        self._file.handles.remove(self)

    def abandon(self) -> None:
        self.release()


class Draft(Snapshot):
    def __init__(self, file: "DocumentFile", process: Process | None, flags: int) -> None:
        super().__init__(file, process)
        self._reservation = self._author.reservation()
        self._name = self._document.path.rpartition("/")[2]
        self._write_only = flags & os.O_ACCMODE == os.O_WRONLY
        self._at_end = bool(flags & os.O_APPEND)
        # Until something else happens to it, a draft is an addition to the end of its snapshot.
        self._addition = bytearray()
        self._rewrite: bytearray | None = None
        last_read = self._author.base(process)
        self._base, self._blind = last_read or self._reading, last_read is None
        self._unsaved = False  # differs from what has landed
        self._written = False  # since it was emptied or last landed
        self._judged = False  # the reservation holds exactly its changes
        self._flushed = False  # nothing was written since the last flush
        self._redirected = False
        self._void = 0
        if flags & os.O_TRUNC:
            self.truncate(0)

    @property
    def size(self) -> int:
        if self._rewrite is None:
            return len(self._content) + len(self._addition)
        return len(self._rewrite)

    def read(self, offset: int, size: int) -> bytes:
        if self._rewrite is not None:
            return bytes(self._rewrite[offset : offset + size])
        self._base, self._blind = self._reading, False
        self._author.saw(self._reading, self.process)
        return (self._content + self._addition)[offset : offset + size]

    def write(self, offset: int, data: bytes) -> None:
        with self._voiding(attempted=data):
            end = self.size
            # Offset 0 of an empty file is a rewrite, of whatever its writer last read.
            adding = self._at_end or offset == end > 0
            if self._rewrite is None and adding:
                self._check_size(len(self._addition) + len(data))
                self._addition += data
            else:
                rewrite = self._start_rewrite()
                offset = len(rewrite) if self._at_end else offset
                self._check_no_hole(offset)
                self._check_size(offset + len(data))
                rewrite[offset : offset + len(data)] = data
            self._unsaved = self._written = True
            self._flushed = self._judged = False
        with self._voiding(), self._author.meter.charging():
            self._document.refresh()
            if len(data) % _BUFFER_UNIT == 0:
                self._reserve_unfinished()
            elif self._rewrite is None:
                self._document.reserve(self._reservation, self._as_addition(), words=False)
            elif offset == 0 and self._write_only and len(data) < len(self._rewrite):
                # opencode cuts the file to this length next, and ignores an error from that.
                self._reserve(self._rewrite[: len(data)])
            else:
                self._reserve_rewrite(offset + len(data))

    def truncate(self, size: int) -> None:
        with self._voiding():
            if self._rewrite is None and size == self.size:
                return
            rewrite = self._start_rewrite()
            self._check_no_hole(size)
            self._unsaved |= size < max(len(rewrite), len(self._content))
            self._judged = self._flushed = False
            del rewrite[size:]
            if size == 0:
                self._written = False
            elif self._written:
                self._document.refresh()
                with self._author.meter.charging():
                    self._reserve_rewrite(size)

    def _start_rewrite(self) -> bytearray:
        if self._rewrite is None:
            if self._addition:
                self._base, self._blind = self._reading, False
            self._rewrite = bytearray(to_bytes(self._base.text)) + self._addition
            self._addition = bytearray()
        return self._rewrite

    def _check_no_hole(self, position: int) -> None:
        if position > self.size:
            raise rules.overwrite("this would leave a run of NUL bytes in a shared document")

    def _check_size(self, size: int) -> None:
        rules.check_bytes(size, len(self._content), self._author.cap)

    def _as_addition(self, text: str | None = None) -> list[Change]:
        current, anchor = self._document.text, self._reservation.anchor
        at = len(current) if anchor is None else anchor
        return [change_at(current, at, at, to_text(self._addition) if text is None else text)]

    def _reserve_unfinished(self) -> None:
        """Check the cap alone, leaving out the last word: half of one can cost more tokens."""
        if self._rewrite is None:
            changes = self._as_addition(to_text(self._addition)[:-_LAST_WORD])
        elif len(self._rewrite) > len(self._document.content):
            text = to_text(self._rewrite)[:-_LAST_WORD]
            changes = [Change(0, len(self._document.text), text)]
        else:
            return
        self._document.reserve(self._reservation, changes, words=False)

    def _reserve_rewrite(self, written_to: int) -> None:
        assert self._rewrite is not None
        try:
            self._reserve(self._rewrite)
            self._judged = True
        except Refusal as refusal:
            if written_to == len(self._rewrite):
                raise
            # Written over a longer text, whose remains an ftruncate is about to remove.
            try:
                self._reserve(self._rewrite[:written_to])
            except Refusal:
                raise refusal from None

    def _reserve(self, content: bytearray) -> None:
        changes = self._author.judge(self._base, to_text(content), self._blind)
        self._document.reserve(self._reservation, changes, words=True)

    def flush(self) -> None:
        fresh, self._flushed = not self._flushed, True
        with self._voiding():
            if self._unsaved and self._lost_its_writer(fresh):
                reason = "the writer was killed before it had closed the document"
                raise Refusal(errno.EIO, reason, _NOT_SAVED)
            if self._written or self._redirected:
                if not self._is_still_held():
                    self._land()
                return
            # A shell opens the file, moves the descriptor and closes the first; its commands write
            # later. If none does, this close is the only chance to tell `truncate` it failed.
            self._redirected = True
            if self._unsaved:
                try:
                    self._judge_finished()
                except Refusal as refusal:
                    raise OSError(refusal.errno, refusal.reason) from None
                if not self._is_still_held():
                    self._land()

    def _lost_its_writer(self, fresh: bool) -> bool:
        if self.process is None:
            return False
        return self.process.was_killed() or (
            self._redirected
            and fresh
            and self._written
            and self.process.is_losing_a_command(self._name)
        )

    def _is_still_held(self) -> bool:
        if not self._redirected or not self._unsaved:
            return False
        # With nothing written, the shell may have handed the file to a command and let go.
        if self.process is None or (not self._written and not self._rewrite):
            return True
        return self.process.may_still_write(self._name)

    def fsync(self) -> Callable[[], None]:
        with self._voiding():
            if self._written or self._rewrite:
                self._land()
        return self._document.syncer()

    def release(self) -> None:
        try:
            if not self._void:
                with self._voiding():
                    self._land()
        finally:
            self._document.reservations.discard(self._reservation)
            super().release()

    def abandon(self) -> None:
        if self._unsaved and not self._void and (not self._flushed or self._is_still_held()):
            self._void = errno.EIO
            refusal = Refusal(errno.EIO, "the view was closed before the document was", _NOT_SAVED)
            self._file.refuse(self._author.keeping(refusal, self._text()))
        try:
            # After a flush its writer heard "saved", and only the release was still on its way.
            self.release()
        except Refusal as refusal:
            self._file.refuse(refusal)

    def _text(self) -> str:
        return to_text(self._addition if self._rewrite is None else self._rewrite)

    def _judge_finished(self) -> Sequence[Change]:
        self._document.refresh()
        draft = self._text()
        rules.check_finished(self._base.text, draft)
        if self._judged and self._reservation.expires > time.monotonic():
            return self._reservation.changes
        return self._author.judge(self._base, draft, self._blind)

    def _land(self) -> None:
        if not self._unsaved:
            return
        if self._rewrite is None:
            self._land_addition()
        else:
            if not self._judged:
                self._reservation.expires = 0
            changes, draft = self._judge_finished(), self._base.changed_to(self._text())
            self._base = self._author.rewrite(self._reservation, changes, draft, self.process)
            self._blind = False
            self._file.saved(self.process, len(self._rewrite))
        self._unsaved = self._written = self._judged = False

    def _land_addition(self) -> None:
        self._document.refresh()
        (change,) = self._as_addition()
        self._reservation.anchor = change.start
        self._author.append(self._reservation, change)
        self._content += self._addition
        self._reading = self._reading.changed_to(to_text(self._content))
        self._base, self._blind = self._reading, False
        self._addition = bytearray()

    @contextmanager
    def _voiding(self, attempted: bytes = b"") -> Iterator[None]:
        if self._void:
            raise OSError(self._void, "an earlier write was refused")
        try:
            yield
        except Refusal as refusal:
            self._void = refusal.errno
            self._document.reservations.discard(self._reservation)
            text = self._text() + to_text(attempted)
            self._addition, self._rewrite = bytearray(), None
            raise self._author.keeping(refusal, text) from None

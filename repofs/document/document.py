"""One document: its current version, the room promised to writers, and accepting changes."""

import errno
import os
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from pathlib import Path

from repofs.document import rules, tokens
from repofs.document.changes import (
    Change,
    Conflict,
    apply,
    diff,
    extent,
    follow,
    merge_favouring,
    rebase,
    to_bytes,
)
from repofs.document.disk import DiskFile, sync_file
from repofs.document.rules import Cap
from repofs.document.store import OPERATOR, Store, Version, edits_of
from repofs.document.tokens import Counted
from repofs.errors import Refusal

# A stalled writer holds nobody up for longer than the first; a dawdling one, the second.
RESERVATION_SECONDS = 2.0
LONGEST_RESERVATION_SECONDS = 20.0
_RECENT_VERSIONS = 16
_STEPS_KEPT = 64
_LARGEST_STEP = 2000


@dataclass(eq=False)
class Reservation:
    """What one writer was told it may do, kept in step with the document as that changes."""

    agent: str
    cap: Cap
    changes: Sequence[Change] = ()
    room: int = 0
    expires: float = 0
    first_made: float = 0
    # The last result judged, so that a writer's earlier pieces are not encoded again.
    counted: Counted | None = None
    # Where an append goes on, once its first part has landed.
    anchor: int | None = None


class Document:
    def __init__(
        self,
        root_fd: int,
        path: str,
        folder: Path,
        accepted: Callable[["Document", Cap | None], None],
    ) -> None:
        """`accepted` hears of each new version, with its writer's cap unless it came from disk."""
        self.path = path
        self.store = Store(folder)
        self.disk = DiskFile(root_fd, path, folder / "swap")
        self.reservations: set[Reservation] = set()
        self._accepted = accepted
        self._counts: dict[str, Counted] = {}
        # The changes that made each of the latest versions, while they are small.
        self._steps: deque[Sequence[Change]] = deque(maxlen=_STEPS_KEPT)
        self._become(self._recover())
        recent = self.store.versions(self.version.number - _RECENT_VERSIONS, self.version.number)
        self.recent = deque(recent, maxlen=_RECENT_VERSIONS)

    def _recover(self) -> Version:
        """Finish or take back whatever the last daemon was stopped in the middle of."""
        latest, leftovers = self.store.latest(), self.disk.leftovers()
        booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
        # A power cut can keep a new file's name and lose its content. That is nobody's edit.
        restarted = latest.time < booted
        for number, text in leftovers:
            if number == latest.number and text == latest.text:  # recorded, but never installed
                self.store.retract(number)
                latest = self.store.latest()
            base = self.store.text_of(number - 1)
            if number > latest.number or base is None or (restarted and not text):
                self.disk.unstage(number)
            else:
                self.disk.adopt(number, base)
        if leftovers and restarted and latest.text and self.disk.is_empty_since(booted):
            # Number 0 is never a version's, so the name is free.
            self.disk.stage(0, latest.text)
            self.disk.install(0, latest.text, "")
        return latest

    def _become(self, version: Version) -> None:
        self.version = version
        self.text = version.text
        self.content = to_bytes(version.text)

    def refresh(self, sweep: bool = False) -> None:
        """Take in whatever the operator has written straight to the disk."""
        look = self.disk.look()
        # An editor that is part-way through rewriting the file has not made a version yet.
        half_saved = look and look.being_written and not look.text.startswith(self.text)
        if look and look.text != self.text and not half_saved:
            changes = diff(self.text, look.text)
            version = self._next(OPERATOR, "disk", changes, look.text)
            try:
                self.store.add(version)
            except OSError:
                self.disk.forget()
                raise
            self._advance(version, changes, None)
        for before, after in self.disk.late_writes(sweep):
            merged = merge_favouring(before, after, self.text)
            self._install(OPERATOR, "disk", diff(self.text, merged), merged, None)

    def tokens(self, encoding: str) -> int:
        known = self._counts.get(encoding)
        if known is None or known.text is not self.text:
            known = Counted(self.text, tokens.count(self.text, encoding, known))
            self._counts[encoding] = known
        return known.tokens

    def onto_current(
        self, base: str, changes: Sequence[Change], number: int | None
    ) -> Sequence[Change]:
        """Changes to `base` (version `number`, if it is one), as they apply to the document now."""
        if number is not None and (behind := self.version.number - number) <= len(self._steps):
            # Quicker than a diff, and not misled by lines that look alike. But a change that has
            # since been taken back is no conflict, so the diff has the last word.
            with suppress(Conflict):
                return reduce(rebase, islice(self._steps, len(self._steps) - behind, None), changes)
        try:
            return rebase(changes, diff(base, self.text))
        except Conflict:
            raise rules.busy("the same text has been changed since you read it") from None

    def reserve(self, reservation: Reservation, changes: Sequence[Change], words: bool) -> None:
        """Promise a writer the room for `changes` and, with `words`, the text that they touch."""
        now = time.monotonic()
        self._check(reservation, changes)
        assert reservation.counted
        reservation.room = reservation.counted.tokens - self.tokens(reservation.cap.encoding)
        reservation.changes = changes if words else ()
        reservation.first_made = reservation.first_made or now
        reservation.expires = min(
            now + RESERVATION_SECONDS, reservation.first_made + LONGEST_RESERVATION_SECONDS
        )
        self.reservations.add(reservation)

    def _check(self, mine: Reservation, changes: Sequence[Change], promised: bool = False) -> str:
        now = time.monotonic()
        others = [one for one in self.reservations if one is not mine and one.expires > now]
        if promised:
            others = []
        for other in others:
            try:
                rebase(changes, other.changes)
            except Conflict:
                raise rules.busy(f"{other.agent} is saving a change to the same text") from None
        result = apply(self.text, changes)
        rules.check_bytes(len(to_bytes(result)), len(self.content), mine.cap)
        present = Counted(self.text, self.tokens(mine.cap.encoding))
        count = tokens.count(result, mine.cap.encoding, mine.counted or present)
        reserved = sum(max(0, other.room) for other in others)
        rules.check_tokens(count, present.tokens, reserved, mine.cap, len(result) < len(self.text))
        mine.counted = Counted(result, count)
        return result

    def commit(
        self, reservation: Reservation, changes: Sequence[Change], operation: str
    ) -> Version:
        """Judge `changes` to the current text and make them the next version."""
        if apply(self.text, changes) != self.text:
            result = self._check(reservation, changes, reservation.expires > time.monotonic())
            assert reservation.counted
            self._counts[reservation.cap.encoding] = reservation.counted
            self.reservations.discard(reservation)
            self._install(reservation.agent, operation, changes, result, reservation.cap)
        reservation.changes, reservation.room = (), 0
        reservation.expires = reservation.first_made = 0
        if reservation.anchor is not None:
            reservation.anchor += sum(change.growth for change in changes)
            self.reservations.add(reservation)
        version = self.version
        # The change has landed, whatever becomes of an operator's write that it displaced.
        with suppress(Refusal, OSError):
            if self.disk.displaced and self.disk.displaced[-1].suspect:
                self.refresh()
        return version

    def _install(
        self, agent: str, operation: str, changes: Sequence[Change], text: str, cap: Cap | None
    ) -> None:
        if text == self.text:
            return
        version = self._next(agent, operation, changes, text)
        try:
            self.disk.stage(version.number, text)
            self.store.add(version)
            try:
                self.disk.install(version.number, text, self.text)
            except (OSError, Refusal):
                self.store.retract(version.number)
                raise
        except (OSError, Refusal) as error:
            self.disk.unstage(version.number)
            if isinstance(error, Refusal):
                raise
            reason = f"the document could not be saved ({error.strerror}) and is unchanged"
            raise Refusal(error.errno or errno.EIO, reason, "Tell the operator") from None
        self._advance(version, changes, cap)

    def _next(self, agent: str, operation: str, changes: Sequence[Change], text: str) -> Version:
        edits = edits_of(self.text, changes)
        return Version(self.version.number + 1, time.time(), agent, operation, edits, text)

    def _advance(self, version: Version, changes: Sequence[Change], cap: Cap | None) -> None:
        self._become(version)
        self.recent.append(version)
        self._steps.append(changes)
        if extent(changes) > _LARGEST_STEP:
            self._steps.clear()
        for reservation in self.reservations:
            reservation.counted = None
            if reservation.anchor is not None:
                reservation.anchor = follow(reservation.anchor, changes)
            try:
                reservation.changes = rebase(reservation.changes, changes)
            except Conflict:
                reservation.changes, reservation.expires = (), 0
        self._accepted(self, cap)

    def syncer(self) -> Callable[[], None]:
        """Slow work, for a thread, that makes the versions so far survive a power cut."""
        files, self.store.unsynced = self.store.unsynced, set()
        if self.version.number:  # another thread may have taken it on, and not be done
            files.add(self.store.file_of(self.version.number))

        def sync() -> None:
            for file in files:
                sync_file(os.fsencode(file))
            self.disk.sync()

        return sync

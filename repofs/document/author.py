"""One agent's dealings with one document: what it has read, and so what its drafts mean."""

import errno
from collections import OrderedDict, deque
from collections.abc import Hashable, Sequence
from itertools import pairwise
from typing import NamedTuple

from repofs.document import rules
from repofs.document.changes import Change, diff, differ_by_less, extent, merge_favouring
from repofs.document.document import Document, Reservation
from repofs.document.meter import Meter
from repofs.document.rules import Cap
from repofs.document.store import VERSIONS_PER_FILE, Version
from repofs.errors import Refusal

READINGS_KEPT = 8
_PROCESSES_KEPT = 64
_APPENDS_KEPT = 32


class Reading(NamedTuple):
    """A text that the agent holds: a version, or a version with the agent's own changes."""

    number: int
    text: str
    changed: bool = False

    def changed_to(self, text: str) -> "Reading":
        return Reading(self.number, text, changed=True)


class Author:
    def __init__(self, document: Document, name: str, cap: Cap, may_edit: bool = True) -> None:
        self.document = document
        self.name = name
        self.cap = cap
        self.may_edit = may_edit
        self.meter = Meter()
        self._by_process: OrderedDict[Hashable, Reading] = OrderedDict()
        self._appended: deque[Reading] = deque(maxlen=_APPENDS_KEPT)
        # An agent outlives its views, so what it read in an earlier one still counts.
        self._numbers = document.store.read_by(name)
        self._readings: deque[Reading] | None = None

    @property
    def readings(self) -> deque[Reading]:
        if self._readings is None:
            store, latest = self.document.store, self.document.version.number
            texts = ((n, store.text_of(n)) for n in self._numbers if n <= latest)
            found = (Reading(number, text) for number, text in texts if text is not None)
            self._readings = deque(found, maxlen=READINGS_KEPT)
        return self._readings

    def current(self) -> Reading:
        self.document.refresh()
        return Reading(self.document.version.number, self.document.text)

    def saw(self, reading: Reading, process: Hashable = None) -> None:
        if process is not None:
            self._by_process[process] = reading
            self._by_process.move_to_end(process)
            if len(self._by_process) > _PROCESSES_KEPT:
                self._by_process.popitem(last=False)
        if not self.readings or self.readings[-1] != reading:
            self.readings.append(reading)
            numbers = [one.number for one in self.readings if not one.changed]
            self.document.store.note_read(self.name, numbers)

    def rewrite(
        self,
        reservation: Reservation,
        changes: Sequence[Change],
        draft: Reading,
        process: Hashable,
    ) -> Reading:
        """Land a judged draft. The next one starts from it, whatever was merged into it."""
        version = self.document.commit(reservation, changes, "edit")
        reading = Reading(version.number, version.text) if draft.text == version.text else draft
        self.saw(reading, process)
        return reading

    def append(self, reservation: Reservation, change: Change) -> None:
        number = self.document.commit(reservation, [change], "append").number
        self._appended.append(Reading(number, change.text))

    def base(self, process: Hashable) -> Reading | None:
        """What this process read last, else what the agent did; None if neither ever read."""
        return self._by_process.get(process) or (self.readings[-1] if self.readings else None)

    def reservation(self) -> Reservation:
        return Reservation(self.name, self.cap)

    def judge(self, base: Reading, draft: str, blind: bool) -> Sequence[Change]:
        """What a rewrite of `base` changes in the document as it is now.

        `blind`: the agent never read the document, so `base` is merely how it stood.
        """
        if not draft.strip() and self.document.text.strip():
            raise rules.overwrite("this would empty a shared document")
        start = base.text
        for own in self._appended:
            # An agent remembers what it appended without reading it back.
            if own.number > base.number and (not base.text or _gains(start, draft, own.text)):
                start += own.text
        if not draft.startswith(start):
            self.check_may_edit()
        changes = diff(start, draft)
        rules.check_keeps_half(start, draft, changes)
        if changes:
            self._check_fresh(base._replace(text=start), draft, extent(changes), blind)
        exact = start is base.text and not base.changed
        return self.document.onto_current(start, changes, base.number if exact else None)

    def _check_fresh(self, base: Reading, draft: str, from_base: int, blind: bool) -> None:
        """Agents re-read a file just before saving it, so the last read proves little."""
        recent = [version for version in self.document.recent if version.number <= base.number]
        held = [Reading(v.number, v.text) for v in recent] if blind else self.readings
        older = sorted((one for one in held if one.number < base.number), reverse=True)
        if not older:
            return
        # An old copy that the agent has kept up with its own changes is like no version at all.
        kept_up = base.text
        for previous, version in reversed([*pairwise(recent)]):
            if version.agent == self.name:
                continue
            if version.number <= older[-1].number or not self._undoes(version, base, draft):
                break
            kept_up = merge_favouring(version.text, kept_up, previous.text)
            if differ_by_less(kept_up, draft, from_base):
                raise _stale(version)
        for reading in older:
            if not differ_by_less(reading.text, draft, from_base):
                continue
            if base.number - reading.number > 2 * VERSIONS_PER_FILE:
                raise rules.busy("this looks written from a much older copy of the document")
            for version in self.document.store.versions(reading.number + 1, base.number):
                if self._undoes(version, base, draft):
                    raise _stale(version)

    def _undoes(self, version: Version, base: Reading, draft: str) -> bool:
        return version.agent != self.name and any(
            rules.undoes(base.text, draft, edit.removed, edit.added) for edit in version.edits
        )

    def check_may_edit(self) -> None:
        if not self.may_edit:
            reason = "you may only append to this document"
            raise Refusal(errno.EACCES, reason, "Use >> or `repofs doc append`", "append")

    def keeping(self, refusal: Refusal, text: str) -> Refusal:
        """`refusal`, saying where the refused text can be had again."""
        draft_id = text and self.document.store.keep_draft(self.name, refusal.reason, text)
        if not draft_id:
            return refusal
        where = f"Your text is kept: `repofs doc log --draft {draft_id}`"
        return Refusal(refusal.errno, refusal.reason, f"{refusal.advice}. {where}", refusal.rule)


def _gains(base: str, draft: str, addition: str) -> bool:
    """Whether `draft` has the addition, as it was or with more words on its last line."""
    forms = {addition, addition.rstrip() + " "} if addition.strip() else {addition}
    return any(draft.count(form) > base.count(form) for form in forms)


def _stale(undone: Version) -> Refusal:
    who = undone.agent or "the operator"
    return rules.busy(
        f"this looks written from an older copy, and would undo what {who} did"
        f" in version {undone.number}"
    )

"""What a document accepts. Pure: each rule takes texts, and returns or raises `Refusal`.

| A save that                                           | is     |
|-------------------------------------------------------|--------|
| keeps under half of the text it started from          | EACCES |
| stops in the middle of a line, dropping all after it  | EACCES |
| ends over the cap, and no smaller than before         | EFBIG  |
| touches text that was changed since its base          | EBUSY  |
| looks written from an older version, undoing a peer   | EBUSY  |
"""

import errno
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from repofs.document.changes import (
    Change,
    change_at,
    diff,
    lines_of,
    shared_ends,
    to_bytes,
)
from repofs.errors import Refusal, UsageError

MAX_BYTES = 1 << 20
_MIN_BYTES = 1 << 16
_BYTES_PER_TOKEN = 32  # prose averages four, but one token can be 128
_VALUE_SLACK = 16
_UNDECODED = "".join(map(chr, range(0xDC80, 0xDD00)))

CLEAN_UP = "Make room first: `repofs doc edit OLD NEW` shortens or removes any text that it quotes"
READ_AGAIN = "Read the document again and redo your change, or use `repofs doc edit OLD NEW`"
EDIT_INSTEAD = (
    "Append to it (>>), or edit a part of it;"
    " `repofs doc edit OLD NEW` can remove any text that it quotes"
)


class Cap(NamedTuple):
    max_tokens: int
    encoding: str

    @property
    def max_bytes(self) -> int:
        return min(MAX_BYTES, max(_MIN_BYTES, self.max_tokens * _BYTES_PER_TOKEN))


def overwrite(reason: str) -> Refusal:
    return Refusal(errno.EACCES, reason, EDIT_INSTEAD, "document: edits and appends only")


def busy(reason: str) -> Refusal:
    return Refusal(errno.EBUSY, reason, READ_AGAIN, "document: no change may be lost")


def check_bytes(size: int, now: int, cap: Cap) -> None:
    if size > cap.max_bytes and size >= now:
        reason = f"the document would be {size:,} bytes, over its limit of {cap.max_bytes:,}"
        raise Refusal(errno.EFBIG, reason, CLEAN_UP, f"document: {cap.max_bytes} bytes")


def check_tokens(tokens: int, now: int, reserved: int, cap: Cap, shorter: bool) -> None:
    """`reserved` is the room promised to other writers; `shorter` is in characters."""
    shrinks = tokens < now or (tokens == now and (shorter or now <= cap.max_tokens))
    if shrinks or tokens + reserved <= cap.max_tokens:
        return
    reason = f"the document would be {tokens + reserved:,} tokens"
    if reserved:
        reason += f" (counting {reserved:,} that others are saving now)"
    reason += f", over its cap of {cap.max_tokens:,}; it has {now:,}"
    raise Refusal(errno.EFBIG, reason, CLEAN_UP, f"document: max_tokens {cap.max_tokens}")


def check_keeps_half(base: str, draft: str, changes: Sequence[Change]) -> None:
    """`changes` turn `base` into `draft`. Blank space counts for nothing; moved lines are kept."""
    lost = _lost(base, changes)
    if 2 * lost <= _weight(base[: 8 * lost]):  # the usual case, settled without weighing it all
        return
    whole = _weight(base)
    if 2 * lost > whole:
        old, new = lines_of(base), lines_of(draft)
        gone, came = _without(old, new), _without(new, old)
        if len(gone) < len(base):
            lost = min(lost, _lost(gone, diff(gone, came)))
    if 2 * lost > whole:
        kept = 100 * (whole - lost) // whole
        raise overwrite(f"this would overwrite a shared document: it keeps {kept}% of the text")


def _weight(text: str) -> int:
    return len("".join(text.split()))


def _lost(base: str, changes: Sequence[Change]) -> int:
    lost = 0
    for change in changes:
        removed = base[change.start : change.end]
        # A corrected word keeps most of its letters, which matters in a tiny document.
        head, tail = shared_ends(removed, change.text)
        lost += _weight(removed[head : len(removed) - tail])
    return lost


def _without(lines: list[str], others: list[str]) -> str:
    spare = Counter(others)
    rest = []
    for line in lines:
        spare[line] -= 1
        if spare[line] < 0:
            rest.append(line)
    return "".join(rest)


def check_finished(base: str, draft: str) -> None:
    """Catches a writer that was interrupted but closed its file in good order."""
    # The bytes of a character that was cut in two do not decode.
    last_line = draft.rpartition("\n")[2].rstrip(_UNDECODED)
    if not last_line.strip():
        return
    lines = base.rstrip().split("\n")
    begun = [line.rstrip() for line in lines if line.startswith(last_line)]
    ends_early = draft.count("\n") + 1 < len(lines) and lines[-1].strip() not in draft
    if ends_early and begun and last_line.rstrip() not in begun:
        raise overwrite("the text stops in the middle of a line, as if its writer was cut off")


def undoes(base: str, draft: str, before: str, after: str) -> bool:
    """Whether `draft` takes back an edit, of `before` into `after`, that led to `base`."""
    for change in diff(before, after):
        removed, added = before[change.start : change.end].strip(), change.text.strip()
        if removed and draft.count(removed) > base.count(removed):
            return True
        # A value that was changed once, such as a status or a count, may be changed again.
        is_a_value = removed and "\n" not in added and len(added) <= len(removed) + _VALUE_SLACK
        if added and not is_a_value and draft.count(added) < max(1, base.count(added)):
            return True
    return False


def paragraph(text: str, addition: str) -> Change:
    """`doc append`: one blank line, then the addition and a final newline."""
    _check_encodes(addition)
    if not addition.strip():
        raise UsageError("there is nothing to append; give some text")
    newline = "\r\n" if text.endswith("\r\n") else "\n"
    ending = text[len(text.rstrip("\r\n")) :]
    gap = newline * (2 - ending.count("\n")) if text else ""
    return change_at(text, len(text), len(text), gap + addition.strip("\r\n") + newline)


def replacements(text: str, old: str, new: str, everywhere: bool, cap: Cap) -> list[Change]:
    """`doc edit`: `old` must occur exactly once, unless all occurrences are asked for."""
    _check_encodes(old + new)
    if not old:
        raise UsageError("quote the text to replace; to add text, use `repofs doc append`")
    first = text.find(old)
    if first < 0:
        raise Refusal(errno.ENOENT, "the quoted text is not in the document", READ_AGAIN)
    if not everywhere and text.find(old, first + 1) >= 0:
        reason = f"the quoted text occurs {max(2, text.count(old))} times in the document"
        raise Refusal(errno.EINVAL, reason, "Quote more around it, or ask for all with --all")
    # Checked before the result is built, since a short request can ask for gigabytes.
    size = len(to_bytes(text))
    check_bytes(size + text.count(old) * (len(to_bytes(new)) - len(to_bytes(old))), size, cap)
    changes = []
    while first >= 0:
        changes.append(change_at(text, first, first + len(old), new))
        first = text.find(old, first + len(old))
    return changes


def _check_encodes(text: str) -> None:
    try:
        to_bytes(text)
    except UnicodeEncodeError:
        raise UsageError("the text holds half of a surrogate pair; send whole characters") from None

"""Word-level differences between texts, and merging them. Pure, and bounded in cost."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from rapidfuzz.distance import Indel, Levenshtein, Postfix, Prefix

# Scripts written without spaces (Thai, kana, Han) count each character as a word.
_LETTER = r"[^\W\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff]"
_WORD = re.compile(rf"{_LETTER}+|[ \t]+|\r\n|.", re.DOTALL)
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_TO_SPACE = re.compile(r"\S*")

# Past these budgets a difference is reported in coarser pieces. That can turn a merge into a
# conflict, but never the other way round.
_MAX_LINES = 20_000
_MAX_CHARACTERS_BY_WORD = 64_000
_MAX_WORDS = 24_000
_QUICK_DISTANCE = 256


class Change(NamedTuple):
    """Puts `text` in place of `start:end`."""

    start: int
    end: int
    text: str
    # Whole lines, or an addition at the very end: safe to set right beside another change.
    stands_alone: bool = False

    @property
    def growth(self) -> int:
        return len(self.text) - (self.end - self.start)


class Conflict(Exception):
    """Two changes touch the same text."""


def to_text(content: bytes | bytearray) -> str:
    return content.decode(errors="surrogateescape")


def to_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def lines_of(text: str) -> list[str]:
    return _LINE.findall(text)


def shared_ends(a: str, b: str) -> tuple[int, int]:
    """How many characters the texts share at the start, and then at the end."""
    head = Prefix.similarity(a, b)
    return head, min(Postfix.similarity(a, b), len(a) - head, len(b) - head)


def apply(text: str, changes: Sequence[Change]) -> str:
    parts: list[str] = []
    position = 0
    for change in changes:
        parts += text[position : change.start], change.text
        position = change.end
    return "".join([*parts, text[position:]])


def extent(changes: Sequence[Change]) -> int:
    """Characters removed plus characters added."""
    return sum(change.end - change.start + len(change.text) for change in changes)


def differ_by_less(a: str, b: str, limit: int) -> bool:
    """Whether the extent of their `diff` is under `limit`."""
    if abs(len(a) - len(b)) >= limit:
        return False
    # Texts differ by no more in characters than in words, and for a small limit that is quick.
    if limit <= _QUICK_DISTANCE and Indel.distance(a, b, score_cutoff=limit) >= limit:
        return False
    return extent(diff(a, b)) < limit


def diff(old: str, new: str) -> list[Change]:
    """The changes, in order, that turn `old` into `new`."""
    changes: list[Change] = []
    budget = _MAX_CHARACTERS_BY_WORD
    for start, end, text in _changed_lines(old, new):
        size = end - start + len(text)
        if start == end or not text:
            found = [Change(0, end - start, text)]
        elif size <= budget:
            budget -= size
            found = _changed_words(old[start:end], text)
        else:
            found = [_changed_span(old[start:end], text)]
        changes += (change_at(old, start + c.start, start + c.end, c.text) for c in found)
    return changes


def change_at(old: str, start: int, end: int, text: str) -> Change:
    whole_lines = (
        _starts_line(old, start) and _starts_line(old, end) and _starts_line(text, len(text))
    )
    return Change(start, end, text, whole_lines or start == len(old))


def _starts_line(text: str, position: int) -> bool:
    return position == 0 or text[position - 1] == "\n"


def _changed_lines(old: str, new: str) -> Iterator[tuple[int, int, str]]:
    if old == new:
        return
    head = old.rfind("\n", 0, shared_ends(old, new)[0]) + 1
    old, new = old[head:], new[head:]
    tail = Postfix.similarity(old, new)
    if not (_starts_line(old, len(old) - tail) and _starts_line(new, len(new) - tail)):
        tail = len(old) - (old.find("\n", len(old) - tail) + 1 or len(old))
    old, new = old[: len(old) - tail], new[: len(new) - tail]
    if not old or not new or old.count("\n") + new.count("\n") > _MAX_LINES:
        yield head, head + len(old), new
        return
    a, b = lines_of(old), lines_of(new)
    at = [*accumulate(map(len, a), initial=head)]
    # Levenshtein, since among identical lines it keeps an edited one in its place.
    blocks = Levenshtein.editops(a, b).as_matching_blocks()
    i = j = 0
    for block in blocks:
        gone, came = a[i : block.a], b[j : block.b]
        if len(gone) == len(came) and at[block.a] - at[i] > _MAX_CHARACTERS_BY_WORD // 2:
            yield from ((at[i + n], at[i + n + 1], line) for n, line in enumerate(came))
        elif gone or came:
            yield at[i], at[block.a], "".join(came)
        i, j = block.a + block.size, block.b + block.size


def _changed_words(old: str, new: str) -> list[Change]:
    a, b = _WORD.findall(old), _WORD.findall(new)
    if len(a) + len(b) > _MAX_WORDS:
        return [_changed_span(old, new)]
    at = [*accumulate(map(len, a), initial=0)]
    changes: list[Change] = []
    i = j = 0
    for block in Indel.editops(a, b).as_matching_blocks():
        if (i, j) != (block.a, block.b):
            change = Change(at[i], at[block.a], "".join(b[j : block.b]))
            while changes and _is_coincidence(old, changes[-1], change):
                last = changes.pop()
                between = old[last.end : change.start]
                change = Change(last.start, change.end, last.text + between + change.text)
            changes.append(change)
        i, j = block.a + block.size, block.b + block.size
    return changes


def _is_coincidence(old: str, left: Change, right: Change) -> bool:
    """Unrelated sentences share spaces and small words; those are no sign of kept text."""
    between = right.start - left.end
    return (
        (left.end > left.start or right.end > right.start)
        and all(between < max(side.end - side.start, len(side.text)) for side in (left, right))
        and old.find("\n", left.end, right.start) < 0
    )


def _changed_span(old: str, new: str) -> Change:
    head, tail = shared_ends(old, new)
    head = old.rfind(" ", 0, head) + 1
    word_end = _TO_SPACE.match(old, len(old) - tail)
    end = word_end.end() if word_end else len(old)
    return Change(head, end, new[head : len(new) - (len(old) - end)])


def rebase(mine: Sequence[Change], theirs: Sequence[Change]) -> list[Change]:
    """`mine` as it applies once `theirs`, made to the same text, has been applied.

    Raises `Conflict` if they touch the same text.
    """
    moved: list[Change] = []
    shift = index = 0
    for change in mine:
        while index < len(theirs) and _comes_first(theirs[index], change):
            shift += theirs[index].growth
            index += 1
        if index < len(theirs) and not _leaves_room(change, theirs[index]):
            raise Conflict
        text = change.text
        if index and _would_run_on(theirs[index - 1], change):
            text = "\n" + text
        moved.append(Change(change.start + shift, change.end + shift, text, change.stands_alone))
    return moved


def _leaves_room(first: Change, second: Change) -> bool:
    if first.end != second.start:
        return first.end < second.start
    return first.stands_alone or second.stands_alone


def _comes_first(theirs: Change, mine: Change) -> bool:
    if theirs.start == theirs.end == mine.start == mine.end:
        return theirs.stands_alone
    return _leaves_room(theirs, mine)


def _would_run_on(theirs: Change, mine: Change) -> bool:
    """Two additions at the end, the first without a final newline, stay on separate lines."""
    return (
        theirs.start == mine.start == mine.end
        and not theirs.text.endswith("\n")
        and not mine.text.startswith(("\n", "\r\n"))
    )


def merge_favouring(base: str, winner: str, other: str) -> str:
    """Both texts' changes to `base`, leaving out those of `other` that conflict."""
    first = diff(base, winner)
    kept: list[Change] = []
    for change in diff(base, other):
        try:
            kept += rebase([change], first)
        except Conflict:
            continue
    return apply(winner, kept)


def follow(position: int, changes: Sequence[Change]) -> int:
    """Where `position` is after the changes. Text put in right there comes after it."""
    shift = 0
    for change in changes:
        if change.start >= position:
            break
        position = max(position, change.end)
        shift += change.growth
    return position + shift

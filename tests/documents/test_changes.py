import random
from itertools import pairwise

import pytest

from repofs.document.changes import Conflict, apply, diff, follow, merge_favouring, rebase

PIECES = [
    "alpha",
    "beta",
    "the",
    " ",
    " ",
    "\n",
    "\n",
    "\r\n",
    "- ",
    ".",
    "文",
    "档",
    "🙂",
    "\udcff",
]


def merge(base, theirs, mine):
    return apply(theirs, rebase(diff(base, mine), diff(base, theirs)))


def test_a_diff_always_rebuilds_the_new_text():
    dice = random.Random(1)
    for _ in range(3000):
        old = dice.choices(PIECES, k=dice.randrange(30))
        new = old.copy()
        for _ in range(dice.randrange(4)):
            at = dice.randint(0, len(new))
            new[at : at + dice.randrange(4)] = dice.choices(PIECES, k=dice.randrange(4))
        old, new = "".join(old), "".join(new)
        changes = diff(old, new)
        assert apply(old, changes) == new
        assert all(a.end <= b.start for a, b in pairwise(changes))


@pytest.mark.parametrize(
    "old",
    ["word " * 200_000, "a\n" * 400_000, "".join(f"line {n} word\n" for n in range(9000))],
    ids=["one line", "many lines", "every line"],
)
def test_a_diff_past_its_budget_is_still_right(old):
    new = "first " + old.replace("word", "term").replace("a\n", "b\n") + "last"
    assert apply(old, diff(old, new)) == new


@pytest.mark.parametrize(
    ("base", "theirs", "mine", "merged"),
    [
        ("a b c\n", "A b c\n", "a b C\n", "A b C\n"),
        ("a\nb\n", "A\nb\n", "a\nB\n", "A\nB\n"),
        ("a\n", "a\npeer\n", "a\nmine\n", "a\npeer\nmine\n"),
        ("a\n", "a\npeer", "a\nmine", "a\npeer\nmine"),
        ("a\n", "a\nok\n", "a\nok\n", "a\nok\nok\n"),
        ("", "peer\n", "mine\n", "peer\nmine\n"),
        ("a b", "a b\npeer", "a B", "a B\npeer"),
        ("a\nb\n", "a\nnew\nb\n", "a\n> b\n", "a\nnew\n> b\n"),
        ("a\nb\n", "a\n> b\n", "a\nnew\nb\n", "a\nnew\n> b\n"),
        ("a\nb\nc\n", "a\nc\n", "a\nb\nC\n", "a\nC\n"),
        ("x\nx\nx\nx\n", "1\nx\n3\nx\n", "x\n2\nx\nx\n", "1\n2\n3\nx\n"),
        ("今天天气很好\n", "明天天气很好\n", "今天天气很差\n", "明天天气很差\n"),
        ("a\r\nb\r\n", "A\r\nb\r\n", "a\r\nB\r\n", "A\r\nB\r\n"),
    ],
)
def test_changes_to_other_text_merge(base, theirs, mine, merged):
    assert merge(base, theirs, mine) == merged


@pytest.mark.parametrize(
    ("base", "theirs", "mine"),
    [
        ("a red car\n", "a blue car\n", "a green car\n"),
        ("count: 5\n", "count: 6\n", "count: 6\n"),
        ("colour\n", "Colour\n", "colours\n"),
        ("a\nb c\nd\n", "a\nd\n", "a\nb c more\nd\n"),
        ("a car\nb\n", "a red car\nb\n", "a blue car\nb\n"),
        ("- [ ] task\n", "- [x] task\n", "- [-] task\n"),
    ],
)
def test_changes_to_the_same_words_conflict(base, theirs, mine):
    with pytest.raises(Conflict):
        merge(base, theirs, mine)


def test_a_merge_keeps_every_word_that_either_side_added_and_none_it_removed():
    dice = random.Random(2)
    merges = 0
    for _ in range(2000):
        base = words(dice, "w", 20)
        sides = []
        for side in "tm":
            text = base.copy()
            for turn in range(2):
                at = dice.randint(0, len(text))
                text[at : at + dice.randrange(3)] = words(dice, f"{side}{turn}x", dice.randrange(3))
            sides.append("".join(text))
        try:
            merged = merge("".join(base), *sides).split()
        except Conflict:
            continue
        merges += 1
        before, theirs, mine = (set(text.split()) for text in ("".join(base), *sides))
        assert sorted(merged) == sorted((theirs & mine) | ((theirs | mine) - before))
    assert merges > 1000


def words(dice, prefix, count):
    return [f"{prefix}{n}" + dice.choice([" ", " ", "\n"]) for n in range(count)]


def test_a_favoured_side_wins_only_where_they_conflict():
    assert merge_favouring("a b c\n", "X b c\n", "Y b c\nmore\n") == "X b c\nmore\n"


def test_a_position_stays_ahead_of_text_added_there():
    assert follow(4, diff("a\nb\n", "long\nb\npeer\n")) == len("long\nb\n")

import errno
from types import SimpleNamespace

import pytest

from repofs.document import rules
from repofs.document.changes import apply, diff
from repofs.document.meter import Meter
from repofs.document.rules import Cap
from repofs.errors import Refusal

CAP = Cap(100, "cl100k_base")
LIST = "".join(f"- item {n} is about topic{n}\n" for n in range(10))
PROSE = "The cache is cleared when the server starts, and the tests rely on it.\n"


@pytest.mark.parametrize(
    ("base", "draft"),
    [
        ("", "anything\n"),
        ("\n\n", "anything\n"),
        ("helo\n", "hello\n"),
        ("status: draft\n", "status: final\n"),
        ("aaaa\nbbbb\n", "aaaa\n"),
        ("# Notes\n", "# Notes\n" + LIST * 20),
        (LIST, "".join(reversed(LIST.splitlines(keepends=True)))),
        (LIST, LIST.replace("\n", "\r\n")),
        (LIST, LIST.replace("item", "entry")),
        (PROSE, PROSE.replace(" ", "\n")),
        ("今天天气很好，我们去公园。\n", "今天天气很差，我们去公园。\n"),  # noqa: RUF001
    ],
)
def test_edits(base, draft):
    assert rules.check_keeps_half(base, draft, diff(base, draft)) is None


@pytest.mark.parametrize(
    ("base", "draft"),
    [
        ("hello\n", ""),
        ("hello\n", "x\n"),
        ("aaaa\nbbbbb\n", "aaaa\n"),
        (LIST, "\n" * len(LIST)),
        (LIST, PROSE * 50),
        (PROSE, "When it rains the river is high, and the ferry stays on the bank.\n" * 40),
        ("今天天气很好，我们去公园。\n", "完全不同的另一段话。\n"),  # noqa: RUF001
    ],
)
def test_overwrites(base, draft):
    with pytest.raises(Refusal) as refused:
        rules.check_keeps_half(base, draft, diff(base, draft))
    assert refused.value.errno == errno.EACCES


def test_a_draft_cut_in_the_middle_of_a_line_is_unfinished():
    with pytest.raises(Refusal, match="cut off"):
        rules.check_finished(LIST, LIST.replace("topic1", "other")[:-60])
    for whole in (LIST[:-1], LIST[:-4], LIST.rsplit("\n", 3)[0], LIST + "- item"):
        rules.check_finished(LIST, whole)


@pytest.mark.parametrize(
    ("text", "joined"),
    [
        ("", "new\n"),
        ("a", "a\n\nnew\n"),
        ("a\n", "a\n\nnew\n"),
        ("a\n\n", "a\n\nnew\n"),
        ("a\r\n", "a\r\n\r\nnew\r\n"),
    ],
)
def test_an_append_is_joined_by_one_blank_line(text, joined):
    assert apply(text, [rules.paragraph(text, "\nnew\n")]) == joined


def test_an_edit_must_be_unambiguous():
    with pytest.raises(Refusal, match="occurs 2 times"):
        rules.replacements("aaa", "aa", "b", False, CAP)
    assert apply("a-a-a", rules.replacements("a-a-a", "a", "bb", True, CAP)) == "bb-bb-bb"


def test_a_short_request_for_a_huge_result_is_refused_unbuilt():
    with pytest.raises(Refusal) as refused:
        rules.replacements("a" * 60_000, "a", "b" * 1_000_000, True, CAP)
    assert refused.value.errno == errno.EFBIG


def test_costly_saves_use_up_an_agents_share_and_ordinary_ones_never_do(monkeypatch):
    clock = SimpleNamespace(now=1000.0)
    clock.monotonic = clock.thread_time = lambda: clock.now
    monkeypatch.setattr("repofs.document.meter.time", clock)
    meter = Meter()

    def save(times, seconds):
        for _ in range(times):
            with meter.charging():
                clock.now += seconds

    save(10_000, 0.002)
    with pytest.raises(Refusal, match="costly"):
        save(30, 0.1)
    clock.now += 2
    save(1, 0.1)

import gzip
import hashlib
import random
from importlib.resources import files

import pytest
import tiktoken
from tiktoken_ext import openai_public

from repofs.document import tokens
from repofs.document.tokens import Counted, count
from repofs.errors import Refusal

VOCABULARY = files("repofs.document") / "data" / "cl100k_base.tiktoken.gz"
PIECES = [
    *("the", "Information", "it's", "'", "12345", " ", " ", "   ", "\n", "\n\n", "\r\n", "\t"),
    *(
        ".",
        "/",
        "- ",
        "共享",
        "\u3002",
        ",",
        "\u0301",
        "\u00b2",
        "文档",
        "👩‍👩‍👧",
        "<|endoftext|>",
        "é",
        "\udcff",
    ),
]


@pytest.fixture
def official(tmp_path, monkeypatch):
    """tiktoken's own cl100k_base, built by its own loader from a cache that holds our file."""
    url = "https://openaipublic.blob.core.windows.net/encodings/cl100k_base.tiktoken"
    content = gzip.decompress(VOCABULARY.read_bytes())
    pinned = "223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7"
    assert hashlib.sha256(content).hexdigest() == pinned
    (tmp_path / hashlib.sha1(url.encode()).hexdigest()).write_bytes(content)
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("tiktoken.load.read_file", lambda url: pytest.fail("went online"))
    return tiktoken.Encoding(**openai_public.cl100k_base())


def test_whole_and_incremental_counts_agree_with_tiktoken(official):
    dice = random.Random(3)
    pieces = dice.choices(PIECES, k=300)
    known = Counted("", 0)
    for _ in range(1500):
        at = dice.randint(0, len(pieces))
        pieces[at : at + dice.randrange(4)] = dice.choices(PIECES, k=dice.randrange(4))
        text = "".join(pieces)
        known = Counted(text, count(text, like=known))
        assert known.tokens == count(text) == len(official.encode(text, disallowed_special=()))


def test_another_encoding_comes_from_tiktoken(monkeypatch):
    by_byte = tiktoken.Encoding(
        "bytes",
        pat_str=r"(?s).",
        mergeable_ranks={bytes([n]): n for n in range(256)},
        special_tokens={},
    )
    monkeypatch.setattr(tokens, "_fetches", {})
    monkeypatch.setattr(tiktoken, "get_encoding", {"bytes": by_byte}.__getitem__)
    assert count("hello", "bytes") == 5
    with pytest.raises(Refusal, match="could not load the encoding absent"):
        count("hello", "absent")

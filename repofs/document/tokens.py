"""Counts tokens: offline for the default encoding, and only around what changed."""

import errno
import gzip
import re
import threading
from binascii import a2b_base64
from concurrent.futures import Future
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, NamedTuple

from repofs.document.changes import shared_ends
from repofs.errors import Refusal

if TYPE_CHECKING:
    from tiktoken import Encoding

BUNDLED = "cl100k_base"
# Part of the encoding's definition, as published with tiktoken (see NOTICE).
_PIECES = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+"
    r"|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
)
# No tiktoken encoding has a token that spans such a place, so the two sides count separately.
_SEAM = re.compile(r"[^\W_](?=[ \r\n.,\u3002\uff0c])")
_SEAM_SEARCHES = (50, 2000)
_DOWNLOAD_WAIT_SECONDS = 2


class Counted(NamedTuple):
    text: str
    tokens: int


def count(text: str, encoding: str = BUNDLED, like: Counted | None = None) -> int:
    """The tokens in `text`. Given a similar text's count, only the difference is encoded."""
    if like is None:
        return _encode(text, encoding)
    head, tail = shared_ends(like.text, text)
    seams = (_SEAM.search(text, max(0, head - reach), head) for reach in _SEAM_SEARCHES)
    before = next(filter(None, seams), None)
    after = _SEAM.search(text, len(text) - tail)
    start = before.end() if before else 0
    rest = len(text) - after.end() if after else 0
    old, new = like.text[start : len(like.text) - rest], text[start : len(text) - rest]
    if len(old) + len(new) >= len(text):
        return _encode(text, encoding)
    return like.tokens - _encode(old, encoding) + _encode(new, encoding)


def _encode(text: str, encoding: str) -> int:
    tokenizer = _bundled() if encoding == BUNDLED else _fetched(encoding)
    try:
        return len(tokenizer.encode(text, disallowed_special=()))
    except ValueError as error:
        advice = "Remove very long runs of blank space"
        raise Refusal(errno.EFBIG, f"the text cannot be counted ({error})", advice) from None


@cache
def _bundled() -> "Encoding":
    from tiktoken import Encoding

    packed = files(__package__).joinpath("data", f"{BUNDLED}.tiktoken.gz").read_bytes()
    # Each line is a token and its rank, in the order of the ranks.
    tokens = map(a2b_base64, gzip.decompress(packed).split()[::2])
    ranks = {token: rank for rank, token in enumerate(tokens)}
    return Encoding(BUNDLED, pat_str=_PIECES, mergeable_ranks=ranks, special_tokens={})


_fetches: "dict[str, Future[Encoding]]" = {}


def _fetched(name: str) -> "Encoding":
    """tiktoken may go to the network for this one, which must not hold up the daemon for long."""
    wait = 0
    if name not in _fetches:
        _fetches[name], wait = Future(), _DOWNLOAD_WAIT_SECONDS
        threading.Thread(target=_fetch, args=(name, _fetches[name]), daemon=True).start()
    try:
        failure = _fetches[name].exception(wait)
    except TimeoutError:
        raise Refusal(errno.EBUSY, f"the encoding {name} is still loading", "Try again") from None
    if failure:
        del _fetches[name]
        raise Refusal(
            errno.EIO,
            f"tiktoken could not load the encoding {name} ({type(failure).__name__})",
            f"The operator can fill tiktoken's cache while online, or use {BUNDLED}",
        )
    return _fetches[name].result()


def _fetch(name: str, outcome: "Future[Encoding]") -> None:
    import tiktoken

    try:
        outcome.set_result(tiktoken.get_encoding(name))
    except Exception as error:
        outcome.set_exception(error)

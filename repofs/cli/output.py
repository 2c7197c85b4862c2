"""Printing for people and for programs."""

import json
import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from repofs.text import printable

_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "blue": 34, "cyan": 36}


def paint(text: str, style: str | None = None) -> str:
    """`text` made inert, and coloured where a person is watching."""
    text = printable(text)
    if style is None or os.environ.get("NO_COLOR") or not sys.stdout.isatty():
        return text
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m"


def print_json(value: Any) -> None:
    """Print one line of JSON; dataclasses become objects, and paths strings."""
    print(json.dumps(value, default=_plain))


def _plain(value: Any) -> Any:
    fields = getattr(value, "__dataclass_fields__", None)
    return str(value) if fields is None else {name: getattr(value, name) for name in fields}


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [list(header), *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
    return "\n".join([paint(lines[0], "bold"), *lines[1:]])


@contextmanager
def progress(activity: str) -> Iterator[None]:
    """Show a running clock on the terminal once the work has taken a second."""
    done = threading.Event()
    started = time.monotonic()

    def tick() -> None:
        while not done.wait(1):
            line = f"\r{printable(activity)}... {time.monotonic() - started:.0f} s\x1b[K"
            print(line, end="", file=sys.stderr, flush=True)
        if time.monotonic() - started >= 1:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    clock = threading.Thread(target=tick, daemon=True)
    if sys.stderr.isatty():
        clock.start()
    try:
        yield
    finally:
        done.set()
        if clock.ident is not None:
            clock.join()

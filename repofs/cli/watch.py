"""`status --watch`: the live agents and their latest doings, redrawn in place."""

import shutil
import sys
import time
from collections import deque
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from repofs.audit.records import Filter, Reader, Record
from repofs.cli.output import paint
from repofs.cli.records import record_line
from repofs.cli.views import status_text

if TYPE_CHECKING:
    from repofs.api.repo import Repo

_SECONDS_PER_FRAME = 0.5
_LOOK_BACK = timedelta(minutes=10)
_REFUSALS_SHOWN = 5
# The other screen, no cursor and no wrapping, so that a long line cannot push others down.
_ENTER = "\x1b[?1049h\x1b[?25l\x1b[?7l"
_LEAVE = "\x1b[?7h\x1b[?25h\x1b[?1049l"


def watch(repo: "Repo") -> None:
    """Redraw until interrupted. Into a pipe, print a frame whenever it differs from the last."""
    board = _Board(repo)
    on_terminal = sys.stdout.isatty()
    shown: list[str] = []
    try:
        print(_ENTER * on_terminal, end="")
        while True:
            width, height = shutil.get_terminal_size()
            lines = board.frame(width if on_terminal else sys.maxsize, height)
            if on_terminal:
                screen = "\n".join(f"\x1b[K{line}" for line in lines[:height])
                print(f"\x1b[H{screen}\x1b[J", end="", flush=True)
            elif lines != shown:
                print(*lines, "", sep="\n", flush=True)
            shown = lines
            time.sleep(_SECONDS_PER_FRAME)
    finally:
        print(_LEAVE * on_terminal, end="", flush=True)


class _Board:
    def __init__(self, repo: "Repo") -> None:
        self._repo = repo
        kinds = ("write", "denied", "view", "document", "history", "task", "lost")
        self._reader = Reader(repo.tree, Filter(kinds=kinds, since=datetime.now(UTC) - _LOOK_BACK))
        self._refusals: deque[Record] = deque(maxlen=_REFUSALS_SHOWN)
        self._latest: deque[Record] = deque(maxlen=200)

    def frame(self, width: int, height: int) -> list[str]:
        status = self._repo.status()
        for record in self._reader.read():
            if record.is_violation:
                self._refusals.append(record)
            elif record.kind != "denied":
                self._latest.append(record)
        lines = [paint(f"repofs: {self._repo.tree.root}", "bold") + paint("  Ctrl-C quits", "dim")]
        lines += ["", *status_text(status).splitlines()]
        for title, records in (("REFUSALS", self._refusals), ("LATEST", self._latest)):
            room = height - len(lines) - 2
            if records and room > 0:
                lines += ["", paint(title, "bold")]
                lines += [record_line(one, "%H:%M:%S", width) for one in list(records)[-room:]]
        return lines

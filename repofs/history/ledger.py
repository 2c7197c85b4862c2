"""The list of what the committer has done, one JSON line an event."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from repofs.history.layout import FORMAT, check_format

Event = dict[str, Any]


def new_event(kind: str, **facts: Any) -> Event:
    return {"format": FORMAT, "id": os.urandom(4).hex(), "kind": kind, "time": time.time(), **facts}


class Ledger:
    def __init__(self, state: Path) -> None:
        self._file = state / "history.jsonl"
        self._events: list[Event] = []
        self._offset = 0

    def events(self) -> list[Event]:
        """Oldest first. Reads only what is new."""
        with suppress(FileNotFoundError), open(self._file, "rb") as lines:
            lines.seek(self._offset)
            for line in lines:
                if not line.endswith(b"\n"):
                    break
                event = json.loads(line)
                check_format(event["format"], self._file)
                self._events.append(event)
                self._offset += len(line)
        return self._events

    def latest(self, **facts: Any) -> Event | None:
        matching = (e for e in reversed(self.events()) if facts.items() <= e.items())
        return next(matching, None)

    def append(self, event: Event) -> None:
        """Does nothing the second time, so that recovery may repeat it."""
        if self.events()[-1:] != [event]:
            with open(self._file, "ab") as file:
                file.truncate(self._offset)  # a full disk may have left half a line
                file.write(json.dumps(event).encode() + b"\n")

"""What outlives the daemon: accepted versions, refused drafts, and what each agent last read.

versions/1.jsonl, 129.jsonl, ...   one line a version; a file's first line has the whole text
drafts/ID.json                     the latest refused drafts of each agent
readers/AGENT.json                 the versions that the agent read last
"""

import json
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from repofs.document.changes import Change, apply
from repofs.errors import RepofsError, UsageError

FORMAT = 1
VERSIONS_PER_FILE = 128
DRAFTS_PER_AGENT = 20
OPERATOR = ""


class Edit(NamedTuple):
    at: int
    removed: str
    added: str


class Version(NamedTuple):
    number: int
    time: float
    agent: str
    operation: str
    edits: list[Edit]
    text: str


class Draft(NamedTuple):
    id: str
    time: float
    agent: str
    reason: str
    text: str


def edits_of(text: str, changes: Sequence[Change]) -> list[Edit]:
    return [Edit(change.start, text[change.start : change.end], change.text) for change in changes]


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        for part in ("versions", "drafts", "readers"):
            (folder / part).mkdir(mode=0o700, parents=True, exist_ok=True)
        self.unsynced: set[Path] = set()

    def latest(self) -> Version:
        """The newest whole version, after clearing away one whose writing was interrupted."""
        firsts = sorted(int(file.stem) for file in (self.folder / "versions").glob("*.jsonl"))
        for first in reversed(firsts):
            file = self.file_of(first)
            content = file.read_bytes()
            if not content.endswith(b"\n"):
                os.truncate(file, content.rfind(b"\n") + 1)
            for version in reversed([*self._replay(file)]):
                return version
        return Version(0, 0, OPERATOR, "", [], "")

    def add(self, version: Version) -> None:
        """Record `version` whole or not at all."""
        record = {"format": FORMAT, **version._asdict()}
        if (version.number - 1) % VERSIONS_PER_FILE:
            del record["text"]
        file = self.file_of(version.number)
        with open(file, "ab", buffering=0) as journal:
            size, line = journal.tell(), memoryview(json.dumps(record).encode() + b"\n")
            try:
                while line:
                    line = line[journal.write(line) :]
            except OSError:
                journal.truncate(size)
                raise
        self.unsynced.add(file)

    def retract(self, number: int) -> None:
        """Take back the newest version, which never reached the tree."""
        file = self.file_of(number)
        os.truncate(file, file.read_bytes().rfind(b"\n", 0, -1) + 1)

    def versions(self, first: int, last: int) -> Iterator[Version]:
        first = max(first, 1)
        for number in range(first - (first - 1) % VERSIONS_PER_FILE, last + 1, VERSIONS_PER_FILE):
            for version in self._replay(self.file_of(number)):
                if version.number > last:
                    return
                if version.number >= first:
                    yield version

    def text_of(self, number: int) -> str | None:
        return next((v.text for v in self.versions(number, number)), None) if number else ""

    def file_of(self, number: int) -> Path:
        return self.folder / "versions" / f"{number - (number - 1) % VERSIONS_PER_FILE}.jsonl"

    def _replay(self, file: Path) -> Iterator[Version]:
        text = ""
        with suppress(FileNotFoundError), open(file, "rb") as journal:
            for line in journal:
                if not line.endswith(b"\n"):
                    return
                record = _parse(line, file)
                edits = [Edit(*edit) for edit in record.pop("edits")]
                if "text" in record:
                    text = record.pop("text")
                else:
                    text = apply(text, [Change(at, at + len(old), new) for at, old, new in edits])
                yield Version(**record, edits=edits, text=text)

    def keep_draft(self, agent: str, reason: str, text: str) -> str | None:
        """The id under which the draft was kept, or None if the disk has no room for it."""
        numbers = self._draft_numbers(agent)
        for number in numbers[: 1 - DRAFTS_PER_AGENT]:
            (self.folder / "drafts" / f"{agent}.{number}.json").unlink()
        draft = Draft(f"{agent}.{max(numbers, default=0) + 1}", time.time(), agent, reason, text)
        kept = _write(self.folder / "drafts" / f"{draft.id}.json", draft._asdict())
        return draft.id if kept else None

    def _draft_numbers(self, agent: str) -> list[int]:
        ids = (draft_id.rpartition(".") for draft_id in self.draft_ids(agent))
        return sorted(int(number) for _, _, number in ids)

    def draft_ids(self, agent: str | None) -> list[str]:
        """The ids of one agent's drafts, or with None of everyone's."""
        names = os.listdir(self.folder / "drafts")
        ids = [name.removesuffix(".json") for name in names if name.endswith(".json")]
        return [draft_id for draft_id in ids if agent in (None, draft_id.rpartition(".")[0])]

    def drafts(self, agent: str | None) -> list[Draft]:
        return sorted(map(self._draft, self.draft_ids(agent)), key=lambda draft: draft.time)

    def draft(self, draft_id: str, agent: str | None) -> Draft:
        if draft_id not in self.draft_ids(agent):
            raise UsageError(f"there is no draft `{draft_id}`; `repofs doc log` lists those kept")
        return self._draft(draft_id)

    def _draft(self, draft_id: str) -> Draft:
        file = self.folder / "drafts" / f"{draft_id}.json"
        return Draft(**_parse(file.read_bytes(), file))

    def note_read(self, agent: str, numbers: list[int]) -> None:
        # In place, since this is on the path of every read. A torn note is only a lost hint.
        note = json.dumps({"format": FORMAT, "versions": numbers}).encode().ljust(256)
        with suppress(OSError):
            fd = os.open(self.folder / "readers" / f"{agent}.json", os.O_WRONLY | os.O_CREAT, 0o600)
            try:
                os.write(fd, note)
            finally:
                os.close(fd)

    def read_by(self, agent: str) -> list[int]:
        file = self.folder / "readers" / f"{agent}.json"
        try:
            numbers: list[int] = _parse(file.read_bytes(), file)["versions"]
        except (FileNotFoundError, _Damaged):
            return []
        return numbers


class _Damaged(RepofsError):
    pass


def _parse(content: bytes, file: Path) -> dict[str, Any]:
    try:
        record: dict[str, Any] = json.loads(content)
    except ValueError:
        raise _Damaged(f"{file} is damaged; move it away to carry on without it") from None
    if record.pop("format") > FORMAT:
        raise RepofsError(f"{file} was written by a newer repofs; upgrade to read it")
    return record


def _write(file: Path, record: dict[str, Any]) -> bool:
    partial = file.with_name("partial")
    try:
        partial.write_text(json.dumps({"format": FORMAT, **record}))
        partial.rename(file)
    except OSError:
        partial.unlink(missing_ok=True)
        return False
    return True

"""Reading and changing the shared documents, from outside a view or inside one."""

import json
import os
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from repofs.api.base import RepoBase, StrPath
from repofs.errors import RepofsError, from_wire
from repofs.tree import INFO_FOLDER

_CONTROL_FORMAT = 1


@dataclass(frozen=True)
class DocumentState:
    """One version of a document."""

    path: str
    version: int
    text: str
    tokens: int
    max_tokens: int
    room: int  # tokens left; negative over the cap


@dataclass(frozen=True)
class TextEdit:
    removed: str
    added: str


@dataclass(frozen=True)
class DocumentVersion:
    version: int
    time: datetime
    agent: str  # "" for the operator
    operation: str  # append, edit, or disk for a change made straight in the tree
    tokens: int
    edits: tuple[TextEdit, ...]


@dataclass(frozen=True)
class RefusedDraft:
    id: str
    time: datetime
    agent: str
    reason: str


@dataclass(frozen=True)
class DocumentLog:
    """Oldest first."""

    path: str
    versions: tuple[DocumentVersion, ...]
    drafts: tuple[RefusedDraft, ...]


class SharedDocuments(RepoBase):
    """`path` may be left out if there is one document, or for `shared_workspace.md`.

    Opened on a view, these act as that view's agent. A change that is refused raises `Refusal`.
    """

    def doc_read(self, *, path: StrPath | None = None, version: int | None = None) -> DocumentState:
        """The document as it is now, or an earlier `version` of it."""
        return _state(self._ask("read", path, version=version))

    def doc_append(self, text: str, *, path: StrPath | None = None) -> DocumentState:
        """Add `text` at the end, after one blank line."""
        return _state(self._ask("append", path, text=text))

    def doc_edit(
        self, old: str, new: str, *, all: bool = False, path: StrPath | None = None
    ) -> DocumentState:
        """Replace `old`, which must occur exactly once unless `all`. An empty `new` deletes."""
        return _state(self._ask("edit", path, old=old, new=new, all=all))

    def doc_log(
        self, *, path: StrPath | None = None, limit: int = 100, until: int | None = None
    ) -> DocumentLog:
        """Who changed what in the `limit` versions up to `until`, and the refused drafts kept."""
        log = self._ask("log", path, limit=limit, until=until)
        versions = (
            DocumentVersion(
                entry["number"],
                datetime.fromtimestamp(entry["time"], UTC),
                entry["agent"],
                entry["operation"],
                entry["tokens"],
                tuple(TextEdit(**edit) for edit in entry["edits"]),
            )
            for entry in log["versions"]
        )
        drafts = (
            RefusedDraft(**entry | {"time": datetime.fromtimestamp(entry["time"], UTC)})
            for entry in log["drafts"]
        )
        return DocumentLog(log["path"], tuple(versions), tuple(drafts))

    def doc_draft(self, id: str, *, path: StrPath | None = None) -> str:
        """The text of a refused draft. An agent gets only its own."""
        text: str = self._ask("draft", path, id=id)["text"]
        return text

    def _ask(self, request: str, path: StrPath | None, **arguments: Any) -> Any:
        relative = None if path is None else self.tree.relative(path)
        message = {"request": request, "path": relative, "arguments": arguments}
        if not self.tree.is_view:
            return self._call("doc", policy=str(self.policy_file), **message)
        line = json.dumps({"format": _CONTROL_FORMAT, **message}).encode() + b"\n"
        try:
            with open(os.open(self.tree.root / INFO_FOLDER / "doc", os.O_RDWR), "r+b") as control:
                control.write(line)
                control.flush()
                control.seek(0)
                reply = json.loads(control.readline())
        except OSError as error:
            cure = f"see {INFO_FOLDER}/denials"
            raise RepofsError(f"the view refused the request ({error.strerror}); {cure}") from None
        if "error" in reply:
            raise from_wire(reply["error"])
        return reply["result"]


def _state(answer: dict[str, Any]) -> DocumentState:
    return DocumentState(**answer, room=answer["max_tokens"] - answer["tokens"])


def describe_room(state: DocumentState) -> str:
    room = f"{state.room:,} left" if state.room >= 0 else f"{-state.room:,} over the cap"
    used = f"{state.tokens:,} of {state.max_tokens:,} tokens"
    return f"{state.path}, version {state.version}: {used}, {room}"

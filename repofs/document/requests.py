"""`doc read|append|edit|log`, as JSON in and out: the same for the operator and in a view."""

from collections.abc import Callable, Collection
from typing import Any

from repofs.document import rules, tokens
from repofs.document.author import Author
from repofs.document.store import OPERATOR
from repofs.document.tokens import Counted
from repofs.errors import UsageError

USUAL_DOCUMENT = "shared_workspace.md"
MAX_LOG_VERSIONS = 1000

Json = dict[str, Any]


def choose(asked: str | None, paths: Collection[str]) -> str:
    """The document that a request is about."""
    if not paths:
        raise UsageError("there is no shared document; the policy names them under `documents:`")
    if asked is None and len(paths) == 1:
        return next(iter(paths))
    if (asked or USUAL_DOCUMENT) in paths:
        return asked or USUAL_DOCUMENT
    problem = "there are several documents" if asked is None else f"`{asked}` is not a document"
    raise UsageError(f"{problem}; choose with --doc: {', '.join(sorted(paths))}")


def read(author: Author, version: int | None = None) -> Json:
    reading = author.current()
    if version is None:
        if author.name != OPERATOR:
            author.saw(reading)
        return _state(author)
    text = author.document.store.text_of(version) if 0 <= version <= reading.number else None
    if text is None:
        raise UsageError(f"there is no version {version}; the latest is {reading.number}")
    count = tokens.count(text, author.cap.encoding)
    return _state(author) | {"version": version, "text": text, "tokens": count}


def append(author: Author, text: str) -> Json:
    change = rules.paragraph(author.current().text, text)
    author.append(author.reservation(), change)
    return _state(author)


def edit(author: Author, old: str, new: str, all: bool = False) -> Json:
    author.check_may_edit()
    changes = rules.replacements(author.current().text, old, new, all, author.cap)
    author.document.commit(author.reservation(), changes, "edit")
    return _state(author)


def log(author: Author, limit: int, until: int | None) -> Json:
    if not 1 <= limit <= MAX_LOG_VERSIONS:
        raise UsageError(f"the limit must be from 1 to {MAX_LOG_VERSIONS}")
    latest, store = author.current().number, author.document.store
    latest = latest if until is None else min(until, latest)
    versions, counted = [], None
    for version in store.versions(latest - limit + 1, latest):
        counted = Counted(version.text, tokens.count(version.text, author.cap.encoding, counted))
        edits = [{"removed": edit.removed, "added": edit.added} for edit in version.edits]
        versions.append(version._asdict() | {"edits": edits, "tokens": counted.tokens})
        del versions[-1]["text"]
    drafts = [draft._asdict() for draft in store.drafts(_whose_drafts(author))]
    for entry in drafts:
        del entry["text"]
    return {"path": author.document.path, "versions": versions, "drafts": drafts}


def draft(author: Author, id: str) -> Json:
    return {"text": author.document.store.draft(id, _whose_drafts(author)).text}


def _whose_drafts(author: Author) -> str | None:
    # A refused draft was never shared, and may quote what only its writer can read.
    return None if author.name == OPERATOR else author.name


def _state(author: Author) -> Json:
    document = author.document
    return {
        "path": document.path,
        "version": document.version.number,
        "text": document.text,
        "tokens": document.tokens(author.cap.encoding),
        "max_tokens": author.cap.max_tokens,
    }


# Each request's handler, and the types of the arguments it takes.
_REQUESTS: dict[str, tuple[Callable[..., Json], dict[str, tuple[type, ...]]]] = {
    "read": (read, {"version": (int, type(None))}),
    "append": (append, {"text": (str,)}),
    "edit": (edit, {"old": (str,), "new": (str,), "all": (bool,)}),
    "log": (log, {"limit": (int,), "until": (int, type(None))}),
    "draft": (draft, {"id": (str,)}),
}
CHANGING = ("append", "edit")


def answer(author: Author, request: str, arguments: Json) -> Json:
    if request not in _REQUESTS:
        raise UsageError(f"unknown request; there are {', '.join(_REQUESTS)}")
    handler, types = _REQUESTS[request]
    if arguments.keys() != types.keys() or any(type(arguments[k]) not in types[k] for k in types):
        wanted = ", ".join(f"{name} ({kinds[0].__name__})" for name, kinds in types.items())
        raise UsageError(f"`{request}` takes {wanted}")
    with author.meter.charging():
        return handler(author, **arguments)

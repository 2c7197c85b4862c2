"""The tree's documents, as the daemon and its views use them."""

import errno
import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Protocol
from weakref import WeakKeyDictionary

import trio

from repofs.beneath import FOLDER
from repofs.document import requests
from repofs.document.author import Author
from repofs.document.disk import GRACE_SECONDS, SWEEP_BATCH
from repofs.document.document import Document
from repofs.document.requests import Json
from repofs.document.rules import Cap
from repofs.document.store import OPERATOR
from repofs.errors import Refusal, RepofsError
from repofs.fs.document_control import ControlFile
from repofs.fs.document_file import DocumentFile
from repofs.fs.special import SpecialFile
from repofs.log import Log
from repofs.policy import Agent, Level, Policy
from repofs.tree import Tree


class Viewer(Protocol):
    """What documents need of a view."""

    @property
    def agent(self) -> Agent: ...

    def refuse(self, operation: str, path: str, refusal: Refusal, /) -> object: ...


class Documents:
    def __init__(self, tree: Tree, log: Log) -> None:
        # Called with a document's path once its file on disk has been replaced.
        self.on_replaced: Callable[[str], None] | None = None
        self._tree = tree
        self._log = log
        self._root_fd = os.open(tree.root, FOLDER)
        self._documents: dict[str, Document] = {}
        self._authors: WeakKeyDictionary[Viewer, dict[str, Author]] = WeakKeyDictionary()
        self._changed = trio.Event()

    def prepare(self, policy: Policy) -> None:
        """Create the policy's documents where they are missing."""
        for path in policy.documents:
            document = self._document(path)
            document.disk.create()
            document.refresh()

    def file(self, view: Viewer, path: str) -> SpecialFile:
        """The document at `path`, for a view that may write or append to it."""
        return DocumentFile(self._author(view, path), lambda why: view.refuse("write", path, why))

    def control(self, view: Viewer) -> SpecialFile:
        return ControlFile(lambda *request: self._answer_agent(view, *request))

    def answer_operator(
        self, policy: Policy, request: str, asked: str | None, arguments: Json
    ) -> Json:
        path = requests.choose(asked, policy.documents)
        author = Author(self._document(path), OPERATOR, _cap(policy, path))
        return requests.answer(author, request, arguments)

    def _answer_agent(self, view: Viewer, request: str, asked: str | None, arguments: Json) -> Json:
        agent = view.agent
        visible = [path for path in agent.policy.documents if agent.level(path) > Level.HIDDEN]
        path = requests.choose(asked, visible)
        try:
            if request in requests.CHANGING and agent.level(path) == Level.READ:
                rule = str(agent.explain(path).rule or "")
                raise Refusal(errno.EACCES, f"you may only read {path}", "Leave it as it is", rule)
            return requests.answer(self._author(view, path), request, arguments)
        except Refusal as refusal:
            if refusal.rule:  # a misquotation breaks no rule
                view.refuse("write", path, refusal)
            raise

    def _author(self, view: Viewer, path: str) -> Author:
        agent, authors = view.agent, self._authors.setdefault(view, {})
        if path not in authors:
            cap, may_edit = _cap(agent.policy, path), agent.level(path) == Level.WRITE
            authors[path] = Author(self._document(path), agent.name, cap, may_edit)
        return authors[path]

    def _document(self, path: str) -> Document:
        if path not in self._documents:
            name = hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
            folder = self._tree.state / "documents" / name
            self._documents[path] = Document(self._root_fd, path, folder, self._accepted)
            self._changed.set()
        return self._documents[path]

    def _accepted(self, document: Document, cap: Cap | None) -> None:
        version = document.version
        if cap:
            self._log.write(
                "document",
                version.agent,
                version.operation,
                document.path,
                version=version.number,
                tokens=document.tokens(cap.encoding),
                max_tokens=cap.max_tokens,
            )
        if self.on_replaced:
            self.on_replaced(document.path)
        self._changed.set()

    async def maintain(self) -> None:
        """Runs beside the views: takes in the operator's late writes, and syncs to disk."""
        while True:
            if not any(document.disk.displaced for document in self._documents.values()):
                await self._changed.wait()
            await trio.sleep(GRACE_SECONDS)
            self._changed = trio.Event()
            for document in [*self._documents.values()]:
                for _ in _sweep(document):
                    await trio.lowlevel.checkpoint()
                if document.store.unsynced:
                    with suppress(OSError):
                        await trio.to_thread.run_sync(document.syncer())

    def close(self) -> None:
        for document in self._documents.values():
            for _ in _sweep(document):
                pass
            if document.store.unsynced:
                with suppress(OSError):
                    document.syncer()()
        os.close(self._root_fd)


def _sweep(document: Document) -> Iterator[None]:
    """Pauses after each few files, so that the views need not wait for all of them."""
    # Whatever is wrong is reported to the next reader or writer, and nothing is dropped meanwhile.
    with suppress(RepofsError, OSError):
        for _ in range(0, len(document.disk.displaced), SWEEP_BATCH):
            document.refresh(sweep=True)
            yield


def _cap(policy: Policy, path: str) -> Cap:
    rule = policy.documents[path]
    return Cap(rule.max_tokens, rule.encoding)

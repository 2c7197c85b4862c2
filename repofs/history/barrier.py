"""`barrier`: records the tree on its branch, one commit per owner's folder."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from repofs.errors import UsageError
from repofs.history import direct
from repofs.history.collect import Collector, Files, reported
from repofs.history.content import Content
from repofs.history.git import GitError
from repofs.history.journal import Author, Turn, still_uncovered
from repofs.history.ledger import Event, new_event
from repofs.history.objects import Edits, Entry
from repofs.history.paths import parents, within
from repofs.history.session import Session
from repofs.history.transaction import BranchMoved, Intent, carry_out, finish_interrupted
from repofs.history.versions import last_author
from repofs.history.workspace import Workspace, open_workspace
from repofs.text import printable
from repofs.tree import Tree

if TYPE_CHECKING:
    from repofs.policy import Policy

_ATTEMPTS = 5
_MAX_LABEL_BYTES = 80
_FROZEN = "marked assume-unchanged or skip-worktree"


def barrier(
    session: Session, policy: str, paths: list[str], message: str | None, label: str | None
) -> dict[str, Any]:
    if label is not None and not _is_label(label):
        raise UsageError(
            f"a label is 1 to {_MAX_LABEL_BYTES} printable characters, and is not `HEAD`"
        )

    def attempt() -> dict[str, Any]:
        with open_workspace(session, session.policy(policy), commits=True) as workspace:
            return _Barrier(workspace, paths).record(message or "", label)

    for _ in range(_ATTEMPTS - 1):
        with suppress(BranchMoved):
            return attempt()
    return attempt()


def commit_worktree(
    session: Session, tree: Tree, policy: "Policy", message: str, author: str
) -> dict[str, Any]:
    """A barrier on another worktree, with everything in it credited to `author`."""
    finish_interrupted(session, tree)
    with open_workspace(session, policy, commits=True, tree=tree) as workspace:
        return _Barrier(workspace, [], Author(author, "", [])).record(message, None)


def _is_label(label: str) -> bool:
    return label.isprintable() and 0 < len(label.encode()) <= _MAX_LABEL_BYTES and label != "HEAD"


class Recorder:
    """Turns files into a commit's entries, through the operator's filters."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.entries: dict[str, Entry | None] = {}
        self.failures: dict[str, str] = {}

    def keep(self, files: Files) -> None:
        workspace = self._workspace
        attributes = workspace.attributes.of([path for path, content in files.items() if content])
        for path, content in files.items():
            self.failures.pop(path, None)
            old = workspace.objects.file(workspace.tree, path)
            try:
                self.entries[path] = (
                    workspace.attributes.store(path, content, attributes[path], old)
                    if content
                    else None
                )
            except GitError as error:
                if "No space left" in error.stderr:
                    raise
                # An agent's .gitattributes must not stop every barrier.
                self.failures[path] = "git refused it: " + error.stderr.rpartition("\n")[2]


class _Barrier:
    def __init__(self, workspace: Workspace, paths: list[str], sole: Author | None = None) -> None:
        self._workspace = workspace
        self._paths = paths
        self._scope = set(paths or [""])
        self._sole = sole
        self._only_agents = workspace.policy.commit == "agents" and sole is None
        self._recorder = Recorder(workspace)
        self._collector = Collector(workspace, self._keep)
        self._written_directly: dict[str, Content | None] = {}
        self._epoch = 0 if sole else workspace.session.epoch
        self._turns: dict[str, list[Turn]] = {}
        self._turns_read = 0
        self._direct = workspace.session.direct_folders

    def record(self, message: str, label: str | None) -> dict[str, Any]:
        workspace, collector = self._workspace, self._collector
        for path in self._paths:
            if not (workspace.disk.stat(path) or workspace.objects.find(workspace.tree, path)):
                raise UsageError(f"{path} is neither in the tree nor in its last commit")
        suspects = workspace.scanner.suspects(workspace)
        direct.catch_up(workspace, whole=True)
        self._note(workspace.journal.standing(self._new_turns()))
        first = self._wanted(suspects | self._turns.keys())
        collector.collect(first, self._changed_since, cut=not self._sole)

        frozen = self._wanted(self._turns.keys() & workspace.index_facts.frozen)
        left_out = dict.fromkeys(frozen, _FROZEN) | collector.left_out | self._recorder.failures
        edits = {
            path: entry
            for path, entry in (self._recorder.entries | collector.submodules).items()
            if path not in left_out and entry != workspace.objects.file(workspace.tree, path)
        }
        late = direct.changed_since_catch_up(workspace, edits)
        authors = self._authors(edits, late)
        held_back = {path for path in edits if not self._belongs(path, authors[path])}
        edits = {path: entry for path, entry in edits.items() if path not in held_back}
        commits = self._commit(edits, authors, message, label)
        event = self._event(commits, left_out, message, label)
        intent = Intent(event)
        if commits:
            intent.branch = (workspace.branch, workspace.head, event["commit"])
        if label:
            # With no commit yet, a label marks an empty one that is on no branch.
            marked = event["commit"] or workspace.objects.commit(None, None, "Nothing yet")
            intent.refs[workspace.ref("labels", label)] = marked
        carry_out(workspace, intent)
        recorded = late.keys() & self._written_directly
        direct.start_from(workspace, {path: self._written_directly[path] for path in recorded})
        settled = collector.settled - left_out.keys() - held_back
        workspace.scanner.settle(settled, workspace.objects.tree_of(event["commit"]), edits)
        return {
            **{key: event[key] for key in ("id", "commit", "label")},
            "commits": commits,
            "left_out": reported(left_out),
            "paused_ms": round(collector.paused_seconds * 1000, 2),
        }

    def _keep(self, files: Files) -> None:
        self._recorder.keep(files)
        if self._direct:
            self._written_directly |= {p: files[p] for p in files if within(p, self._direct)}

    def _changed_since(self) -> set[str]:
        changed = self._workspace.scanner.changed_since(self._workspace)
        # After the events: whatever caused one of those is in the journal by now.
        new = self._new_turns()
        self._note(new)
        return self._wanted(changed | {turn.path for turn in new})

    def _wanted(self, paths: set[str]) -> set[str]:
        return {
            path
            for path in paths
            if within(path, self._scope)
            and (
                not self._only_agents
                or path in self._turns
                or within(path, self._direct)
                or self._workspace.is_uncommitted(path)
            )
        }

    def _new_turns(self) -> list[Turn]:
        new = self._workspace.journal.uncovered(self._epoch)[self._turns_read :]
        self._turns_read += len(new)
        return new

    def _note(self, turns: list[Turn]) -> None:
        for turn in turns:
            self._turns.setdefault(turn.path, []).append(turn)

    def _authors(self, edits: Edits, late: dict[str, Author]) -> dict[str, Author | None]:
        workspace = self._workspace
        return {
            path: self._sole
            or late.get(path)
            or last_author(workspace, self._turns.get(path, []), entry)
            for path, entry in edits.items()
        }

    def _belongs(self, path: str, author: Author | None) -> bool:
        return bool(author) or not self._only_agents or self._workspace.is_uncommitted(path)

    def _commit(
        self, edits: Edits, authors: dict[str, Author | None], message: str, label: str | None
    ) -> list[dict[str, Any]]:
        groups: defaultdict[tuple[str, str, str], dict[str, Entry | None]] = defaultdict(dict)
        for path, entry in edits.items():
            name, role, folders = authors[path] or ("", "", [])
            folder = next((parent for parent in parents(path) if parent in folders), "")
            groups[name, role, folder][path] = entry
        objects = self._workspace.objects
        head, tree = self._workspace.head, self._workspace.tree
        commits = []
        for name, role, folder in sorted(groups, key=lambda group: (not group[0], group)):
            files = groups[name, role, folder]
            before, tree = tree, objects.edit(tree, files)
            if tree != before:
                subject = message.strip() or f"Record {label or _summary(sorted(files))}"
                if folder and not self._sole:
                    subject = f"{folder}: {subject}"
                trailers = {"Agent": name, "Role": role, "Label": label}
                head = objects.commit(tree, head, commit_message(subject, trailers), name)
                commits.append(
                    {"id": head, "agent": name or None, "folder": folder, "paths": sorted(files)}
                )
        return commits

    def _event(
        self,
        commits: list[dict[str, Any]],
        left_out: dict[str, str],
        message: str,
        label: str | None,
    ) -> Event:
        workspace = self._workspace
        whole = "" in self._scope
        event = new_event(
            "barrier",
            epoch=0 if self._sole else self._collector.epoch,
            label=label,
            message=message,
            paths=self._paths,
            commit=commits[-1]["id"] if commits else workspace.head,
            files=sum(len(commit["paths"]) for commit in commits),
            agents=sorted({commit["agent"] for commit in commits if commit["agent"]}),
            waiting=sorted(p for p in left_out.keys() & self._turns if not workspace.is_foreign(p)),
            swept=workspace.policy.digest if whole else None,
        )
        waiting = still_uncovered(workspace.journal.uncovered(self._epoch), event)
        event["floor"] = waiting[0].segment.epoch if waiting else event["epoch"] + 1
        return event


def _summary(paths: Sequence[str]) -> str:
    name = printable(paths[0].rpartition("/")[2])[:50]
    return name if len(paths) == 1 else f"{name} and {len(paths) - 1} more"


def commit_message(text: str, trailers: dict[str, str | None]) -> str:
    lines = "\n".join(f"{key}: {printable(value)}" for key, value in trailers.items() if value)
    return (printable(text, keep="\n\t") + "\n\n" + lines).strip()

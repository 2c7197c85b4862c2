"""`diff` and `undo`: what one agent changed, and taking back just that."""

import time
from collections.abc import Iterator
from contextlib import closing
from itertools import zip_longest
from pathlib import Path
from typing import Any

from repofs.errors import RepofsError, UsageError
from repofs.history import direct
from repofs.history.collect import GRACE_SECONDS, OPEN
from repofs.history.content import Content, same
from repofs.history.disk import Busy
from repofs.history.journal import Turn
from repofs.history.layout import agents_folder, journal_folder
from repofs.history.ledger import new_event
from repofs.history.objects import Entry, Objects
from repofs.history.paths import git_accepts
from repofs.history.rewrite import Rewrite
from repofs.history.session import Session
from repofs.history.versions import NOT_KEPT, Edit, edits_by_path
from repofs.history.workspace import Workspace, open_workspace
from repofs.text import printable

_SHOWN_CONFLICTS = 20


class _Conflict(Exception):
    pass


class _Work:
    """One agent's standing changes since a barrier: the latest to record each file, or `since`."""

    def __init__(self, workspace: Workspace, agent: str, since: str | None) -> None:
        direct.catch_up(workspace)
        journal, epoch = workspace.journal, workspace.session.epoch
        if since is None:
            self.everyones = journal.uncovered(epoch)
        else:
            self.everyones = journal.between(_epoch_after(workspace, since), epoch)
        self.own = [turn for turn in journal.standing(self.everyones) if turn.author.name == agent]
        self._workspace = workspace
        if not self.own:
            _check_known(workspace, agent, self.everyones)

    def edits(self) -> Iterator[tuple[str, list[Edit]]]:
        return edits_by_path(self._workspace, self.own, self.everyones)


def _epoch_after(workspace: Workspace, since: str) -> int:
    ledger = workspace.ledger
    event = ledger.latest(kind="barrier", label=since) or ledger.latest(kind="barrier", id=since)
    event = event or ledger.latest(kind="barrier", commit=workspace.commit_named(since))
    if event is None:
        raise UsageError(f"`{since}` is not a barrier; `repofs history` lists them")
    folder = journal_folder(workspace.worktree.tree)
    if event["epoch"] + 1 < min(int(file.stem) for file in folder.iterdir()):
        raise RepofsError(
            f"`gc` has expired who changed what after `{since}`; name a later barrier"
        )
    return int(event["epoch"]) + 1


def _check_known(workspace: Workspace, agent: str, turns: list[Turn]) -> None:
    """A mistyped name must not pass for an agent that changed nothing."""
    if agent in (file.name for file in agents_folder(workspace.worktree.tree).glob("*")):
        return
    names = ", ".join(sorted({turn.author.name for turn in turns})) or "none"
    raise UsageError(f"no agent `{agent}` has been launched here; agents with changes: {names}")


def diff(session: Session, policy: str, agent: str, since: str | None) -> dict[str, Any]:
    with open_workspace(session, session.policy(policy)) as workspace:
        (folder := workspace.spool / "objects").mkdir()
        algorithm = workspace.worktree.algorithm
        with closing(Objects(workspace.git, folder, algorithm)) as objects:
            files, pairs = [], []
            for path, edits in _Work(workspace, agent, since).edits():
                first, last = edits[0].before, edits[-1].after
                note = next((edit.doubt for edit in edits if edit.doubt), None)
                status = "modified" if note == NOT_KEPT else _status(first, last)
                shown = [edit for edit in edits if edit.doubt != NOT_KEPT and _is_small(edit)]
                if len(shown) < len(edits):
                    note = note or "too large to show"
                if git_accepts(path):
                    pairs.append([(path, *_entries(objects, edit)) for edit in shown])
                files.append({"path": path, "status": status, "note": note})
            # A file that others changed in between gets one patch for each of the agent's runs.
            patches = [_patch(workspace, objects, folder, run) for run in zip_longest(*pairs)]
        patch = b"".join(patches).decode(errors="surrogateescape")
        return {"agent": agent, "files": files, "patch": patch}


def _status(first: Content | None, last: Content | None) -> str:
    return "added" if first is None else "deleted" if last is None else "modified"


def _is_small(edit: Edit) -> bool:
    return not any(side and isinstance(side.data, Path) for side in (edit.before, edit.after))


def _entries(objects: Objects, edit: Edit) -> list[Entry | None]:
    sides = (edit.before, edit.after)
    return [Entry(side.git_mode, objects.add_blob(side.data)) if side else None for side in sides]


def _patch(workspace: Workspace, objects: Objects, folder: Path, run: tuple[Any, ...]) -> bytes:
    rows = [row for row in run if row]
    trees = [objects.edit(None, {row[0]: row[side] for row in rows}) for side in (1, 2)]
    return workspace.git.run(
        *("diff-tree", "--patch", "--no-ext-diff", "--no-textconv"),
        *map(objects.stored_tree, trees),
        env={"GIT_OBJECT_DIRECTORY": str(folder), "GIT_INDEX_FILE": str(folder / "no-index")},
        work_tree=folder,
    )


def undo(
    session: Session, policy: str, agent: str, since: str | None, force: bool, dry_run: bool
) -> dict[str, Any]:
    with (
        open_workspace(session, session.policy(policy), dry_run=dry_run) as workspace,
        session.channel.paused(writes=True, cut=not dry_run) as pause,
    ):
        work = _Work(workspace, agent, since)
        voids = {turn.path: turn.segment.epoch for turn in reversed(work.own)}
        event = new_event("undo", agent=agent, label=since, voids=voids)
        rewrite = Rewrite(workspace, event, f"Before undoing {agent}")
        latest = {turn.path: turn for turn in work.everyones}
        conflicts, kept = {}, []
        for path, edits in work.edits():
            found = rewrite.look(path)
            try:
                if not force and latest[path].author.name != agent:
                    _check_closed(workspace, path)
                rewrite.set(path, _taken_back(workspace, edits, found[0] if found else None), found)
            except _Conflict as conflict:
                conflicts[path] = str(conflict)
                if force and edits[0].doubt == NOT_KEPT:
                    kept.append(path)
                elif force:
                    rewrite.set(path, edits[0].before, found)
        conflicts |= dict.fromkeys(rewrite.obstacles(), "it stands in the way of a file to restore")
        if conflicts and not force:
            shown = sorted(conflicts.items())[:_SHOWN_CONFLICTS]
            raise RepofsError(
                f"nothing was undone, because {agent}'s work cannot be told from others' in:\n"
                + "".join(f"  {printable(path)}: {reason}\n" for path, reason in shown)
                + f"see `repofs diff {agent}`; --force puts back what these held before {agent}"
                " changed them, and saves what they hold now"
            )
        rewrite.clear_obstacles()
        return rewrite.run(pause, kept)


def _check_closed(workspace: Workspace, path: str) -> None:
    deadline = time.monotonic() + GRACE_SECONDS
    while True:
        try:
            workspace.disk.read(path, whole=True)
            return
        except Busy:
            if time.monotonic() > deadline:
                raise _Conflict(f"it is {OPEN}") from None
            time.sleep(0.005)


def _taken_back(workspace: Workspace, edits: list[Edit], state: Content | None) -> Content | None:
    for edit in reversed(edits):
        if edit.doubt:
            raise _Conflict(edit.doubt)
        if same(state, edit.after):
            state = edit.before
        elif not same(state, edit.before):
            if not (state and edit.before and edit.after):
                raise _Conflict("one of them added or deleted it, and the other changed it")
            mode = edit.before.mode if state.mode == edit.after.mode else state.mode
            state = Content(mode, _merged(workspace, state, edit.after, edit.before))
    return state


def _merged(workspace: Workspace, now: Content, after: Content, before: Content) -> bytes | Path:
    """`now` without the change from `before` to `after`."""
    if any(side.is_link for side in (now, after, before)):
        raise _Conflict("both changed this symlink")
    if now.same_data(after) or after.same_data(before):
        return before.data if now.same_data(after) else now.data
    texts = [side.data for side in (now, after, before) if isinstance(side.data, bytes)]
    if len(texts) < 3:
        raise _Conflict("both changed it, and it is too large to merge")
    current, changed, original = texts
    # git takes appends that touch for a conflict, though whose lines are whose is plain to see.
    added = changed.removeprefix(original)
    if added != changed and _ends_a_line(original) and _lone_lines(added, current, changed):
        return current.replace(added, b"")
    appended_since = b""
    if _ends_a_line(original) and _ends_a_line(changed):
        last_line = b"".join(changed.splitlines(keepends=True)[-1:])
        if current.startswith(changed):
            return original + current.removeprefix(changed)
        if _lone_lines(last_line, current, changed):
            appended_since = current.partition(last_line)[2]
    files = [workspace.spool / name for name in ("now", "after", "before")]
    for file, text in zip(files, (current.removesuffix(appended_since), *texts[1:]), strict=True):
        file.write_bytes(text)
    done = workspace.git.attempt("merge-file", "--stdout", "--quiet", *files)
    if done.returncode:
        raise _Conflict("both changed the same lines")
    return done.stdout + appended_since


def _ends_a_line(text: bytes) -> bool:
    return text[-1:] in (b"", b"\n")


def _lone_lines(lines: bytes, *texts: bytes) -> bool:
    """Whether `lines` are whole lines that occur just once in each of `texts`."""
    whole = lines.endswith(b"\n")
    return whole and all(text.count(lines) == 1 and b"\n" + lines in b"\n" + text for text in texts)

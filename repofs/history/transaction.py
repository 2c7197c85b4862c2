"""Makes an operation happen entirely or not at all, whenever a process dies.

Everything that can fail for want of space or rights is prepared first. Then the intent is written
and the refs are moved. If the first ref has moved, the rest is bound to follow: the index, the
files, the ledger. If not, nothing has changed and the intent is dropped.
"""

import fcntl
import json
import os
import shutil
from collections.abc import Mapping
from contextlib import closing
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from repofs.errors import RepofsError
from repofs.history import placing
from repofs.history.content import Content
from repofs.history.disk import Disk, Stamp, is_file, stamp
from repofs.history.git import GitError
from repofs.history.layout import FORMAT, check_format, intent_file
from repofs.history.ledger import Event
from repofs.history.objects import Edits
from repofs.history.paths import join
from repofs.history.saves import amend_save
from repofs.history.workspace import Workspace, open_workspace
from repofs.tree import Tree

if TYPE_CHECKING:
    from repofs.history.session import Session

_SHOWN_FAILURES = 10


class BranchMoved(RepofsError):
    """Someone else committed meanwhile."""


@dataclass
class Intent:
    event: Event
    refs: dict[str, str] = field(default_factory=dict)
    # The branch, its old commit and its new one.
    branch: tuple[str, str | None, str] | None = None
    # A path, the stamp of the file that was saved from there, and whether a new one is staged.
    steps: list[tuple[str, Stamp | None, bool]] = field(default_factory=list)
    # Prune's: `source`, `target`, the `folders` and `files` below them, and `always_copy`.
    moves: dict[str, Any] | None = None
    # To remove where that loses nothing: emptied folders other than `keep`, FIFOs and sockets.
    tidy: list[str] = field(default_factory=list)
    specials: list[str] = field(default_factory=list)
    keep: list[str] = field(default_factory=list)
    format: int = FORMAT

    @property
    def all_refs(self) -> dict[str, str]:
        return {self.branch[0]: self.branch[2], **self.refs} if self.branch else self.refs


def _staging(workspace: Workspace) -> Path:
    return workspace.state / "intent.files"


def carry_out(
    workspace: Workspace,
    intent: Intent,
    new_files: Mapping[str, Content] | None = None,
    changed: list[str] | None = None,
) -> None:
    """Run a prepared intent. Paths that it changes on disk are added to `changed`."""
    try:
        if intent.steps:
            shutil.rmtree(_staging(workspace), ignore_errors=True)
            _staging(workspace).mkdir()
        for number, (path, _, staged) in enumerate(intent.steps):
            if staged and new_files:
                new_files[path].write(_staging(workspace) / f"{number}.new")
        edits = _draft_index(workspace, intent)
        for ref in ["HEAD", *intent.all_refs] if intent.all_refs else []:
            folder = workspace.worktree.tree.git_dir if ref == "HEAD" else workspace.common
            workspace.worktree.wait_for(folder / f"{ref}.lock")
        draft = workspace.spool / "intent"
        draft.write_text(json.dumps(asdict(intent)))
        draft.rename(intent_file(workspace.worktree.tree))
        _move_refs(workspace, intent.all_refs, intent)
    except Exception:
        if not _has_begun(workspace, intent):
            _forget(workspace)
        raise
    _complete(workspace, intent, edits, [] if changed is None else changed, resumed=False)


def _draft_index(workspace: Workspace, intent: Intent) -> Edits:
    if not intent.branch:
        return {}
    objects = workspace.objects
    old, new = objects.tree_of(intent.branch[1]), objects.tree_of(intent.branch[2])
    edits = objects.differences(old, new)
    workspace.index.draft(objects.stored_tree(old), edits, workspace.attributes.without_filters)
    return edits


def _move_refs(workspace: Workspace, refs: Mapping[str, str], intent: Intent) -> None:
    if not refs:
        return
    lines = []
    for ref, commit in refs.items():
        expected = ""
        if intent.branch and ref == intent.branch[0]:
            expected = " " + (intent.branch[1] or "0" * len(commit))
        lines.append(f"update {ref} {commit}{expected}\n")
    # git inherits this lock with its input, so recovery can wait for a git that outlived us.
    with open(workspace.state / "refs.input", "w+b") as commands:
        fcntl.flock(commands, fcntl.LOCK_EX)
        commands.write(os.fsencode("".join(lines)))
        commands.seek(0)
        words = ("update-ref", "-m", f"repofs {intent.event['kind']}", "--stdin")
        try:
            workspace.git.run(*words, input=commands, config={"core.filesRefLockTimeout": "5000"})
        except GitError:
            if intent.branch and workspace.git.resolve(intent.branch[0]) not in intent.branch[1:]:
                raise BranchMoved("another program moved the branch meanwhile; try again") from None
            raise


def _has_begun(workspace: Workspace, intent: Intent) -> bool:
    for ref, commit in intent.all_refs.items():
        now = workspace.git.resolve(ref)
        if intent.branch:
            words = ("merge-base", "--is-ancestor", commit, now or commit)
            return now is not None and workspace.git.attempt(*words).returncode == 0
        return now is not None and (now == commit or bool(intent.steps))
    return True


def _complete(
    workspace: Workspace, intent: Intent, edits: Edits, changed: list[str], resumed: bool
) -> None:
    event, objects = intent.event, workspace.objects
    failures: list[str] = []
    try:
        if intent.branch:
            old, new = (objects.stored_tree(objects.tree_of(each)) for each in intent.branch[1:])
            workspace.index.install(old, new, edits)
            workspace.session.channel.branch_moved()
        _change_files(workspace, intent, changed, failures, resumed)
        workspace.ledger.append(event)
    except OSError as error:
        raise RepofsError(
            f"the {event['kind']} is recorded but not finished ({error.strerror});"
            " once that is mended, the next history command finishes it"
        ) from None
    _forget(workspace)
    facts = {key: event[key] for key in ("id", "label", "commit", "saved") if event.get(key)}
    if failures:
        facts["not_changed"] = failures[:_SHOWN_FAILURES]
    path = next(iter(event.get("paths") or []), "")
    outcome = "recovered" if resumed else "done"
    workspace.session.channel.log("history", "", event["kind"], path, outcome=outcome, **facts)
    if failures and not resumed:
        raise RepofsError(
            f"the {event['kind']} could not change {', '.join(facts['not_changed'])};"
            f" all else is done, and `repofs restore {event['id']}` takes it back"
        )


def _change_files(
    workspace: Workspace, intent: Intent, changed: list[str], failures: list[str], resumed: bool
) -> None:
    disk, staging = workspace.disk, _staging(workspace)
    # Removals first: a file may stand where a folder is to be.
    for number, (path, saved, staged) in sorted(enumerate(intent.steps), key=lambda s: s[1][2]):
        changed.append(path)
        with placing.noting_failure(path, failures):
            info = disk.stat(path)
            now = stamp(info) if info and is_file(info) else None
            # After a crash, a file that differs is done already, or is someone's newer work.
            if resumed and now != saved:
                continue
            new, displaced = staging / f"{number}.new", staging / f"{number}.old"
            if staged:
                placing.put(disk, path, new, displaced)
            elif now and not staged:
                placing.remove(disk, path, displaced)
    if intent.steps:
        _save_late_writes(workspace, intent)
    if moves := intent.moves:
        source, target = moves["source"], moves["target"]
        changed += [source, target]
        for name in moves["files"]:
            with placing.noting_failure(join(source, name), failures):
                placing.move(disk, join(source, name), join(target, name), moves["always_copy"])
        for name in reversed(moves["folders"]):
            with placing.noting_failure(source + name, failures):
                placing.copy_folder(disk, source + name, target + name)
    for path in intent.specials:
        if (info := disk.stat(path)) and not is_file(info):
            changed.append(path)
            with placing.noting_failure(path, []):
                placing.unlink(disk, path)
    changed += placing.clear_folders(disk, intent.tidy, intent.keep)


def _save_late_writes(workspace: Workspace, intent: Intent) -> None:
    """No pause holds the operator or a `--fast` agent, who may write between save and swap."""
    late = {}
    if not _staging(workspace).exists():
        return
    with closing(Disk(_staging(workspace), workspace.spool)) as displaced:
        for number, (path, saved, _) in enumerate(intent.steps):
            info = displaced.stat(f"{number}.old")
            if info and stamp(info) != saved and (found := displaced.read(f"{number}.old", False)):
                late[path] = found[0]
    if late:
        amend_save(workspace, intent.event["id"], late)


def _forget(workspace: Workspace) -> None:
    intent_file(workspace.worktree.tree).unlink(missing_ok=True)
    shutil.rmtree(_staging(workspace), ignore_errors=True)


def finish_interrupted(session: "Session", tree: Tree | None = None) -> list[str]:
    """Complete or drop what a dead committer left, and return the paths changed on disk."""
    file = intent_file(tree or session.tree)
    changed: list[str] = []
    if tree is None:
        session.worktree.index.release()
    if not file.exists():
        return changed
    facts = json.loads(file.read_text())
    check_format(facts["format"], file)
    intent = Intent(**facts)
    with open_workspace(session, tree=tree) as workspace:
        with open(workspace.state / "refs.input", "ab") as commands:
            fcntl.flock(commands, fcntl.LOCK_EX)
        if not _has_begun(workspace, intent):
            _forget(workspace)
            session.channel.log("history", "", intent.event["kind"], outcome="abandoned")
            return changed
        missing = {}
        for ref, commit in intent.refs.items():
            # A save that exists may have been amended since.
            if not (intent.steps and workspace.git.resolve(ref)):
                workspace.worktree.wait_for(workspace.common / f"{ref}.lock")
                missing[ref] = commit
        _move_refs(workspace, missing, intent)
        if intent.branch and workspace.head != intent.branch[2]:
            intent.branch = None  # the operator has moved on, and the index with them
        with workspace.index.locked():
            edits = _draft_index(workspace, intent)
            touches = bool(intent.steps or intent.moves)
            with session.channel.paused(None if touches else [], writes=True) as pause:
                _complete(workspace, intent, edits, pause.changed, resumed=True)
            return pause.changed

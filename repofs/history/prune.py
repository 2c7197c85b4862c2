"""`prune`: moves a folder's contents to an archive, and leaves the folder empty."""

import re
from collections.abc import Container
from typing import Any

from repofs.errors import UsageError
from repofs.history import direct
from repofs.history.barrier import Recorder, commit_message
from repofs.history.collect import Collector, Files
from repofs.history.content import TREE
from repofs.history.disk import is_folder
from repofs.history.exclude import keep_ignoring
from repofs.history.ledger import new_event
from repofs.history.objects import Entry
from repofs.history.paths import join, parents, split, within
from repofs.history.rewrite import Rewrite
from repofs.history.rollback import check_target
from repofs.history.session import Session
from repofs.history.workspace import Workspace, open_workspace


def prune(session: Session, policy: str, path: str, into: str, dry_run: bool) -> dict[str, Any]:
    with open_workspace(
        session, session.policy(policy), commits=True, dry_run=dry_run
    ) as workspace:
        _check(workspace, path, into)
        with session.channel.paused([path, into], writes=True, cut=not dry_run) as pause:
            direct.catch_up(workspace)
            archive = _next_archive(workspace, path, into)
            event = new_event("prune", paths=[path], archive=archive, voids={path: 0})
            rewrite = Rewrite(workspace, event, f"Before pruning {path}")
            found = rewrite.walk(path, lambda folder: not workspace.is_foreign(folder))
            kept = {file for file in found.files if _stays(workspace, file, path, archive)}
            moving = [file for file in (*found.files, *found.specials) if file not in kept]
            folders = [path, *(f for f in found.folders if not workspace.is_foreign(f))]
            edits = _edits(rewrite, path, archive, moving)
            rewrite.commit(edits, commit_message(f"Prune {path} to {archive}", {"Prune": path}))
            if not dry_run:
                _carry_ignore_rules(workspace, path, archive, moving, edits)
            rewrite.removed = moving
            rewrite.save.left_out = sorted(set(found.files) - kept - rewrite.save.files.keys())
            rewrite.intent.moves = {
                "source": path,
                "target": archive,
                "files": [file[len(path) + 1 :] for file in moving],
                "folders": [folder[len(path) :] for folder in folders],
                # Even a descriptor for reading can be reopened for writing, past the view.
                "always_copy": any(
                    within(path, {bound}) or within(bound, {path})
                    for bound in session.direct_folders
                ),
            }
            rewrite.intent.tidy = folders
            rewrite.intent.keep = [path, *(f for view in session.views for f, _ in view.direct)]
            return rewrite.run(pause, kept) | {"archive": archive}


def _check(workspace: Workspace, path: str, into: str) -> None:
    if not path or not is_folder(workspace.disk.stat(path)):
        raise UsageError(f"{path or 'the root'} cannot be pruned; name a folder in the tree")
    if within(into, {path}):
        raise UsageError(f"the archive cannot be inside {path}; name another folder with --into")
    check_target(workspace, path)
    check_target(workspace, join(into, "archive"))
    for submodule in workspace.index_facts.submodules:
        if within(submodule, {path}):
            raise UsageError(f"{submodule} is a submodule; move it away with `git mv` first")


def _next_archive(workspace: Workspace, path: str, into: str) -> str:
    stem = join(into, f"{split(path)[1]}_pruned_")
    committed = workspace.objects.find(workspace.tree, into)
    names = workspace.objects.listing(
        committed.id if committed and committed.mode == TREE else None
    )
    taken = [join(into, name) for name in names]
    taken += [name for kind in workspace.disk.list(into) for name in kind]
    numbers = (re.fullmatch(re.escape(stem) + "([0-9]+)", name) for name in taken)
    return f"{stem}{1 + max((int(match[1]) for match in numbers if match), default=0):02}"


def _stays(workspace: Workspace, file: str, path: str, archive: str) -> bool:
    hidden = workspace.policy.hidden_from_all
    exposed = hidden(file) and not hidden(archive + file[len(path) :])
    return exposed or file in workspace.policy.documents


def _carry_ignore_rules(
    workspace: Workspace, path: str, archive: str, moving: list[str], edits: Container[str]
) -> None:
    """A rule that names the old folder would miss the archive, and the next barrier commit it."""
    archived = {file: archive + file[len(path) :] for file in moving}
    uncommitted = [file for file in moving if archived[file] not in edits]
    ignored = {archived[file] for file in workspace.attributes.ignored(uncommitted)}
    exposed = ignored - workspace.attributes.ignored(ignored)
    mixed = {up for file in archived.values() if file not in ignored for up in parents(file)}
    mixed.update((archive, *parents(archive)))
    # One line for a folder of nothing but ignored files.
    tops = {min({file, *parents(file)} - mixed, key=len) for file in exposed}
    if tops:
        keep_ignoring(workspace.worktree.common / "info/exclude", tops)


def _edits(rewrite: Rewrite, path: str, archive: str, moving: list[str]) -> dict[str, Entry | None]:
    """Save the folder's files, and return the edits that commit them to the archive."""
    workspace = rewrite.workspace
    recorder = Recorder(workspace)

    def keep(files: Files) -> None:
        recorder.keep(files)
        for file, content in files.items():
            if content:
                rewrite.save.add(workspace, file, content)

    Collector(workspace, keep).take(moving, whole=False)
    committed = workspace.objects.files(workspace.tree, path)
    moved = {archive + file[len(path) :]: e for file, e in recorder.entries.items() if e}
    # The operator may keep archives out of history altogether.
    if workspace.attributes.ignored([join(archive, "any")]):
        moved = {}
    gone = [file for file in committed if not _stays(workspace, file, path, archive)]
    return dict.fromkeys(gone) | moved

"""`snapshot` and `restore`: the tree's files at a moment, leaving branch, index and stash be."""

from typing import Any

from repofs.history import direct
from repofs.history.collect import Collector, Files, reported
from repofs.history.content import SYMLINK
from repofs.history.disk import is_file
from repofs.history.ledger import new_event
from repofs.history.paths import in_dot_git
from repofs.history.rewrite import Rewrite, outside_history
from repofs.history.saves import Save, load_save
from repofs.history.session import Session
from repofs.history.transaction import Intent, carry_out
from repofs.history.workspace import Workspace, open_workspace


def snapshot(session: Session, policy: str, message: str | None) -> dict[str, Any]:
    with open_workspace(session, session.policy(policy)) as workspace:
        direct.catch_up(workspace)
        return _take(workspace, message or "")


def _take(workspace: Workspace, message: str) -> dict[str, Any]:
    event = new_event("snapshot", message=message)
    save = Save(event["id"], message or "Snapshot", workspace.head, whole=True)

    passed_by: set[str] = set()

    def keep(files: Files) -> None:
        for path, content in files.items():
            save.files.pop(path, None)
            if content is None and is_file(workspace.stat_if_allowed(path)):
                # It is there, but is not history's: `restore` must not take it for deleted.
                if workspace.objects.file(workspace.tree, path):
                    passed_by.add(path)
            elif content or workspace.objects.file(workspace.tree, path):
                save.add(workspace, path, content)

    scanner, collector = workspace.scanner, Collector(workspace, keep)
    collector.collect(
        scanner.suspects(workspace), lambda: scanner.changed_since(workspace), cut=True
    )
    # Half a file is worth more here than none.
    unfinished = collector.busy
    collector.take(unfinished, whole=False)
    save.left_out = sorted({*collector.left_out, *passed_by} - save.files.keys())
    commit = save.commit(workspace)
    event |= {"epoch": collector.epoch, "saved": save.id, "files": len(save.files)}
    carry_out(workspace, Intent(event, {workspace.ref("saves", save.id): commit}))
    return {
        "id": save.id,
        "commit": commit,
        "left_out": reported(collector.left_out),
        "unfinished": sorted(unfinished),
    }


def restore(session: Session, policy: str, id: str, dry_run: bool) -> dict[str, Any]:
    with open_workspace(session, session.policy(policy), dry_run=dry_run) as workspace:
        save = load_save(workspace, id)
        if save.whole:
            workspace.scanner.suspects(workspace)  # the slow first look, ahead of the pause
        with session.channel.paused(writes=True, cut=not dry_run) as pause:
            direct.catch_up(workspace)
            event = new_event("restore", restores=id, label=id)
            rewrite = Rewrite(workspace, event, f"Before restoring {id}")
            # What a command took away comes back, even if it is scratch or a submodule's.
            skipped = outside_history(workspace, save.files) if save.whole else set()
            for path in save.files.keys() - skipped:
                rewrite.set(path, save.content(workspace, path), rewrite.look(path))
            kept = _restore_the_rest(rewrite, save) if save.whole else set()
            saved = workspace.ledger.latest(id=id)
            if saved and saved["kind"] == "prune":
                _copy_from_archive(rewrite, save.left_out, saved["paths"][0], saved["archive"])
            rewrite.clear_obstacles()
            if saved:
                event["voids"] = dict.fromkeys(rewrite.save.files, saved["epoch"] + 1)
            return rewrite.run(pause, kept - set(rewrite.removed))


def _copy_from_archive(rewrite: Rewrite, paths: list[str], folder: str, archive: str) -> None:
    """Ignored and oversized files are not saved, so that pruning them costs only a rename."""
    for path in paths:
        if not in_dot_git(path) and (found := rewrite.look(archive + path.removeprefix(folder))):
            rewrite.set(path, found[0], rewrite.look(path))


def _restore_the_rest(rewrite: Rewrite, save: Save) -> set[str]:
    """Files that were as committed then. Returns the new files that a snapshot would not hold."""
    workspace = rewrite.workspace
    objects, policy = workspace.objects, workspace.policy
    tree = objects.tree_of(save.parent)
    paths = workspace.scanner.suspects(workspace) | objects.differences(workspace.tree, tree).keys()
    paths -= {*save.files, *save.left_out, *workspace.index_facts.frozen}
    edits = {path: objects.file(tree, path) for path in paths}
    for path in outside_history(workspace, edits):
        del edits[path]

    def rules(path: str) -> bytes | None:
        content = save.content(workspace, path) if path in save.files else None
        if content and not content.is_link and isinstance(content.data, bytes):
            return content.data
        entry = None if path in save.files else objects.file(tree, path)
        return objects.read(entry.id) if entry and entry.mode != SYMLINK else None

    new = [path for path, entry in edits.items() if entry is None and workspace.disk.stat(path)]
    untracked = [path for path in new if not workspace.is_tracked(path)]
    kept = workspace.attributes.ignored_under(new, rules) | workspace.attributes.ignored(untracked)
    for path in untracked:
        info = workspace.disk.stat(path)
        oversized = info is not None and info.st_size > policy.max_new_file_bytes
        if oversized or policy.hidden_from_all(path) or in_dot_git(path):
            kept.add(path)
    rewrite.check_out({path: edits[path] for path in edits.keys() - kept}, tree)
    return kept

"""`rollback`: one folder as it was at an earlier commit, recorded as a new commit."""

from typing import TYPE_CHECKING, Any

from repofs.errors import RepofsError, UsageError
from repofs.history import direct
from repofs.history.barrier import commit_message
from repofs.history.content import SUBMODULE, SYMLINK
from repofs.history.disk import is_folder
from repofs.history.ledger import new_event
from repofs.history.paths import in_dot_git, parents, within
from repofs.history.rewrite import Rewrite, outside_history
from repofs.history.session import Session
from repofs.history.workspace import Workspace, open_workspace

if TYPE_CHECKING:
    from repofs.policy import Policy


def rollback(session: Session, policy: str, path: str, to: str, dry_run: bool) -> dict[str, Any]:
    with open_workspace(
        session, session.policy(policy), commits=True, dry_run=dry_run
    ) as workspace:
        objects = workspace.objects
        commit = workspace.commit_named(to)
        tree = objects.tree_of(commit)
        check_target(workspace, path)
        wanted, committed = objects.files(tree, path), objects.files(workspace.tree, path)
        if not (wanted or committed or workspace.disk.stat(path)):
            raise UsageError(f"{path} is neither in the tree nor in `{to}`; check its spelling")
        edits = dict.fromkeys(committed) | wanted
        submodules = {file for file, entry in wanted.items() if entry.mode == SUBMODULE}
        for untouched in outside_history(workspace, edits) | submodules:
            del edits[untouched]
        with session.channel.paused([path], writes=True, cut=not dry_run) as pause:
            direct.catch_up(workspace)
            event = new_event("rollback", paths=[path], label=to, voids={path: 0})
            rewrite = Rewrite(workspace, event, f"Before rolling {path or '.'} back to {to}")
            found = rewrite.walk(path, lambda folder: may_enter(workspace, folder))
            untracked = [file for file in found.files if file not in edits]
            kept = _to_keep(workspace, untracked, path, commit)
            rewrite.check_out(dict.fromkeys(set(untracked) - kept) | edits, tree)
            rewrite.clear_obstacles()
            kept -= set(rewrite.removed)
            walled = [folder for folder in found.folders if not may_enter(workspace, folder)]
            in_use = {parent for file in kept for parent in parents(file)}
            spared = workspace.attributes.ignored(set(found.folders) - set(walled)) & in_use
            rewrite.intent.tidy += [f for f in found.folders if not within(f, {*walled, *spared})]
            rewrite.intent.specials = [f for f in found.specials if not within(f, spared)]
            rewrite.intent.keep += [path, *parents(path)]
            subject = f"Roll {path or 'the tree'} back to {to}"
            rewrite.commit(edits, commit_message(subject, {"Rollback": commit}))
            return rewrite.run(pause, [*kept, *(folder for folder in walled if folder != ".git")])


def check_target(workspace: Workspace, path: str) -> None:
    if workspace.is_foreign(path) or in_dot_git(path) or workspace.is_uncommitted(path):
        raise UsageError(
            f"{path} is scratch, a document or another repository's: it has no history"
        )
    for parent in parents(path):
        if (info := workspace.disk.stat(parent)) and not is_folder(info):
            raise UsageError(f"{parent} is not a folder; name the real path, or {parent} itself")


def may_enter(workspace: Workspace, folder: str) -> bool:
    return not (in_dot_git(folder) or workspace.is_foreign(folder))


def _to_keep(workspace: Workspace, untracked: list[str], folder: str, commit: str) -> set[str]:
    """Files that no barrier at `commit` would have recorded, and so are no leftovers."""
    policy, objects = workspace.policy, workspace.objects
    tree, then = objects.tree_of(commit), objects.read_commit(commit).commit_time

    def rules(path: str) -> bytes | None:
        # A .gitignore written since then has no say.
        entry = objects.file(tree, path)
        if within(path, {folder}) and entry:
            return objects.read(entry.id) if entry.mode != SYMLINK else None
        found = workspace.disk.read(path, whole=False)
        if not found or found[0].is_link or not isinstance(found[0].data, bytes):
            return None
        # One that ignores itself, as a virtualenv's does, is in no commit.
        older = found[1].st_ctime < then and not objects.file(workspace.tree, path)
        return found[0].data if older or not within(path, {folder}) else None

    kept = workspace.attributes.ignored_under(untracked, rules)
    for path in set(untracked) - kept:
        info = workspace.disk.stat(path)
        if (
            in_dot_git(path)
            or workspace.is_uncommitted(path)
            or policy.hidden_from_all(path)
            or (info and info.st_size > policy.max_new_file_bytes)
        ):
            kept.add(path)
    return kept


def advance(session: Session, policy: "Policy", commit: str, reason: str) -> dict[str, Any]:
    """Move the branch on to `commit`, with its files, unless that would touch uncommitted work."""
    with open_workspace(session, policy, commits=True) as workspace:
        objects = workspace.objects
        ancestry = ("merge-base", "--is-ancestor", workspace.head or commit, commit)
        if workspace.git.attempt(*ancestry).returncode:
            raise RepofsError("another program moved the branch meanwhile; try again")
        tree = objects.tree_of(commit)
        edits = objects.differences(workspace.tree, tree)
        for untouched in outside_history(workspace, edits):
            del edits[untouched]
        with session.channel.paused(writes=True, cut=True) as pause:
            direct.catch_up(workspace)
            rewrite = Rewrite(workspace, new_event("merge", message=reason), f"Before: {reason}")
            attributes = workspace.attributes.of(edits)
            dirty = [path for path in edits if path in workspace.index_facts.staged]
            for path, entry in edits.items():
                old, found = objects.file(workspace.tree, path), rewrite.look(path)
                now = found and workspace.attributes.store(path, found[0], attributes[path], old)
                if now not in (old, entry) and not (old and old.mode == SUBMODULE):
                    dirty.append(path)
            rewrite.check_out(edits, tree)
            if dirty := dirty or rewrite.obstacles():
                raise RepofsError(
                    f"there is uncommitted work in {', '.join(sorted(set(dirty))[:10])};"
                    " commit it, or record it with `repofs barrier`, and try again"
                )
            rewrite.move_branch(commit)
            return rewrite.run(pause)

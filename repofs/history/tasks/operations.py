"""What the committer does for `repofs task`."""

import time
from typing import Any

from repofs.errors import RepofsError, UsageError
from repofs.history.barrier import commit_worktree
from repofs.history.git import NAME, GitError, split_nul
from repofs.history.rollback import advance
from repofs.history.session import Session
from repofs.history.tasks import remotes
from repofs.history.tasks.mend import all_mended, finish_removal, logged, mended
from repofs.history.tasks.records import Records, Task, no_such_task
from repofs.history.tasks.worktree import Worktree
from repofs.history.workspace import open_workspace

Reply = dict[str, Any]


def task_create(session: Session, name: str, start: str | None) -> Reply:
    with logged(session, "create", name) as details:
        earlier = mended(session, name)
        if earlier and earlier.worktree in ("active", "kept"):
            raise RepofsError(f"the task `{name}` exists; resume it with `run ROLE --task {name}`")
        task = earlier or Task(name, time.time())
        if Worktree(session.tree, task).tip():
            if start:
                raise RepofsError(
                    f"the branch {task.branch} exists; leave out --from to go on from there,"
                    " or choose another name"
                )
            _check_out(session, task)
        else:
            url, commit = _starting_point(session, start)
            task = Task(name, time.time(), url)
            worktree = Worktree(session.tree, task)
            worktree.home.run("update-ref", task.ref, commit, "")
            try:
                _check_out(session, task)
            except Exception:
                worktree.drop_branch()
                Records(session.tree).forget(name)
                raise
        details["branch"] = task.branch
        return _describe(session, task)


def _starting_point(session: Session, start: str | None) -> tuple[str | None, str]:
    if commit := session.git.resolve(start or "HEAD"):
        return None, commit
    if start is None:
        raise RepofsError("a task starts from a commit, and there is none; run `repofs barrier`")
    if not remotes.is_url(start):
        raise UsageError(f"`{start}` is no branch, tag or commit here, and no URL")
    url, _, revision = start.partition("#")
    return url, remotes.fetch(session.tree, url, revision)


def _check_out(session: Session, task: Task) -> None:
    records, worktree = Records(session.tree), Worktree(session.tree, task)
    task.step = "checkout"
    records.save(task)
    try:
        worktree.check_out()
    except Exception:
        worktree.discard()
        raise
    task.worktree, task.step = "active", None
    records.save(task)


def _existing(session: Session, name: str) -> Task:
    task = mended(session, name)
    if task is None:
        raise no_such_task(name)
    return task


def _checked_out(session: Session, name: str) -> tuple[Task, Worktree]:
    task = _existing(session, name)
    if task.worktree == "removed":
        raise RepofsError(f"the task `{name}` was removed; `repofs task create {name}` reopens it")
    if task.worktree == "missing":
        _check_out(session, task)
    return task, Worktree(session.tree, task)


def task_enter(session: Session, name: str, agent: str) -> str:
    with logged(session, "run", name, agent):
        task, worktree = _checked_out(session, name)
        task.status, task.worktree = "in progress", "active"
        task.agents = [*(other for other in task.agents if other != agent), agent]
        Records(session.tree).save(task)
        return str(worktree.folder)


def task_list(session: Session) -> list[Reply]:
    return [_describe(session, task) for task in all_mended(session)]


def _describe(session: Session, task: Task) -> Reply:
    worktree = Worktree(session.tree, task)
    on_disk = task.worktree in ("active", "kept")
    return {
        "name": task.name,
        "status": task.status,
        "worktree": task.worktree,
        "agent": task.agents[-1] if task.agents else None,
        "branch": task.branch if worktree.tip() else None,
        "path": str(worktree.folder) if on_disk else None,
        "url": task.url and remotes.without_password(task.url),
        "unmerged": worktree.unmerged(),
        "uncommitted": len(worktree.uncommitted()) if on_disk else 0,
    }


def _commit(session: Session, task: Task, worktree: Worktree, policy: str, message: str) -> None:
    worktree.require_on_branch()
    author = task.agents[-1] if task.agents else NAME
    commit_worktree(session, worktree.tree, session.policy(policy), message, author)


def task_merge(
    session: Session, name: str, policy: str, message: str | None, push: str | None
) -> Reply:
    with logged(session, "push" if push else "merge", name) as details:
        task, worktree = _checked_out(session, name)
        if task.url and not push:
            raise UsageError(f"`{name}` comes from another repository; deliver it with --push")
        _commit(session, task, worktree, policy, message or f"Work on task {name}")
        tip, records = worktree.tip(), Records(session.tree)
        assert tip
        conflicts: list[str] = []
        commit: str | None = tip
        if push:
            remotes.push(worktree.git, push, task.ref)
            task.pushed = tip
        else:
            commit, conflicts = _merge_commit(session, task, tip, policy)
            if commit and commit != session.git.resolve("HEAD"):
                task.step = "merge"
                records.save(task)
                try:
                    advance(session, session.policy(policy), commit, f"Merge task {name}")
                except RepofsError:
                    task.step = None
                    records.save(task)
                    raise
        if commit:
            task.status, task.step, details["commit"] = "completed", None, commit
            records.save(task)
        else:
            details.update(phase="failed", error="conflicts", conflicts=conflicts)
        return {
            "task": _describe(session, task),
            "commit": commit,
            "conflicts": conflicts,
            "left_out": worktree.uncommitted(),
        }


def _merge_commit(
    session: Session, task: Task, tip: str, policy: str
) -> tuple[str | None, list[str]]:
    """The commit that joins `tip` to the main branch, or else the paths that conflict."""
    git = session.git
    head = git.resolve("HEAD")
    shared = head and git.text("merge-base", head, tip, ok=(0, 1))
    if not head or not shared:
        raise RepofsError(f"{task.branch} shares no history with the current branch")
    if shared in (head, tip):
        return (tip if shared == head else head), []
    # Merge drivers run in the main tree, so its files are the ones to check.
    with open_workspace(session, session.policy(policy)) as workspace:
        words = ("merge-tree", "--write-tree", "-z", "--name-only", "--no-messages", head, tip)
        done = git.attempt(*words, config=workspace.attributes.safe_commands())
    if not done.stdout:
        raise GitError("merge-tree (which needs git 2.38)", done)
    tree, *conflicts = split_nul(done.stdout)
    if done.returncode:
        return None, conflicts
    return git.text("commit-tree", tree, "-p", head, "-p", tip, "-m", f"Merge task {task.name}"), []


def task_keep(session: Session, name: str, policy: str) -> Reply:
    with logged(session, "keep", name):
        task, worktree = _checked_out(session, name)
        _commit(session, task, worktree, policy, f"Keep the work of task {name}")
        task.worktree = "kept"
        Records(session.tree).save(task)
        return _describe(session, task)


def task_remove(session: Session, name: str, policy: str, complete: bool) -> Reply:
    with logged(session, "remove", name) as details:
        task = _existing(session, name)
        worktree, records, shelf = Worktree(session.tree, task), Records(session.tree), None
        if task.worktree in ("active", "kept"):
            _commit(session, task, worktree, policy, f"Save the work of task {name}")
            if found := worktree.shelve_the_rest():
                shelf = details["shelf"] = str(found)
        task.status = "completed" if complete else task.status
        task.step = "remove"
        records.save(task)
        finish_removal(task, worktree)
        records.save(task)
        return {"task": _describe(session, task), "shelf": shelf}

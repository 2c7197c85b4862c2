"""Brings the records of tasks back in line with the disk, after a crash or a deletion by hand."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from repofs.history.session import Session
from repofs.history.tasks import remotes
from repofs.history.tasks.records import Records, Task, folder_of, is_name
from repofs.history.tasks.worktree import Worktree


@contextmanager
def logged(session: Session, step: str, name: str, agent: str = "") -> Iterator[dict[str, Any]]:
    """Log a step before, and after or as failed. What is put in the dict is logged after."""
    session.channel.log("task", agent, step, task=name, phase="before")
    details: dict[str, Any] = {"task": name, "phase": "after"}
    try:
        yield details
    except Exception as error:
        session.channel.log("task", agent, step, task=name, phase="failed", error=str(error))
        raise
    session.channel.log("task", agent, step, **details)


def mended(session: Session, name: str) -> Task | None:
    records = Records(session.tree)
    task = records.find(name)
    if task is None:
        return _adopt(session, name)
    if task.url and not remotes.cache_folder(session.tree, task.url).exists():
        return _without_cache(session, task)
    worktree = Worktree(session.tree, task)
    expected = task.worktree in ("active", "kept")
    if not task.step and (worktree.is_linked() if expected else not worktree.folder.exists()):
        return task
    with logged(session, "mend", name) as details:
        if task.step:
            details["interrupted"] = task.step
        if task.step == "remove":
            finish_removal(task, worktree)
        elif task.step == "checkout" or not worktree.folder.exists():
            # Nobody can have worked in a checkout that was never finished.
            worktree.discard()
            task.worktree = "missing" if worktree.tip() else "removed"
        else:
            worktree.link()
            task.worktree = task.worktree if expected else "active"
        if task.step == "merge" and not worktree.unmerged():
            task.status = "completed"
        task.step, details["worktree"] = None, task.worktree
        records.save(task)
    return task


def finish_removal(task: Task, worktree: Worktree) -> None:
    worktree.discard()
    if not worktree.unmerged():
        worktree.drop_branch()
    task.worktree, task.step = "removed", None


def _without_cache(session: Session, task: Task) -> Task:
    """The branch went with the cache. Any files left are put on a new one, as uncommitted work."""
    assert task.url
    with logged(session, "mend", task.name):
        start = remotes.fetch(session.tree, task.url, "")
        if folder_of(session.tree, task.name).exists():
            Worktree(session.tree, task).home.run("update-ref", task.ref, start)
    return mended(session, task.name) or task


def _adopt(session: Session, name: str) -> Task | None:
    """A record for a worktree that has lost its own."""
    if not folder_of(session.tree, name).exists():
        return None
    caches = map(remotes.bare, (session.tree.state / "remotes").glob("*.git"))
    task = Task(name, time.time(), status="in progress")
    with logged(session, "mend", name):
        for cache in caches:
            if cache.resolve(task.ref):
                task.url = cache.text("config", "remote.origin.url")
        worktree = Worktree(session.tree, task)
        if not worktree.tip():
            worktree.home.run("update-ref", task.ref, "HEAD")
        worktree.link()
        Records(session.tree).save(task)
    return task


def all_mended(session: Session) -> list[Task]:
    names = {task.name for task in Records(session.tree).all()}
    names.update(folder.name for folder in folder_of(session.tree, "").glob("*/"))
    tasks = filter(None, (mended(session, name) for name in sorted(names) if is_name(name)))
    return sorted(tasks, key=lambda task: task.created)

"""The daemon's part in tasks: it knows who is running in them."""

import errno
from pathlib import Path
from typing import TYPE_CHECKING, Any

import trio

from repofs.errors import Refusal

if TYPE_CHECKING:
    from repofs.daemon.state import Daemon
    from repofs.policy import Agent

# No view may open on a worktree between the check that it is unused and its removal.
_entering_or_removing = trio.Lock()


async def worktree_for(daemon: "Daemon", task: str, agent: "Agent") -> Path:
    async with _entering_or_removing:
        return Path(await daemon.committer.call("task_enter", name=task, agent=agent.name))


def _running(daemon: "Daemon", task: str) -> list[str]:
    return [view.name for view in daemon.views.values() if view.task == task]


def _with_running(daemon: "Daemon", task: dict[str, Any]) -> dict[str, Any]:
    return task | {"running": _running(daemon, task["name"])}


async def task_create(daemon: "Daemon", **arguments: Any) -> Any:
    return _with_running(daemon, await daemon.committer.call("task_create", **arguments))


async def task_list(daemon: "Daemon") -> Any:
    return [_with_running(daemon, task) for task in await daemon.committer.call("task_list")]


async def task_keep(daemon: "Daemon", **arguments: Any) -> Any:
    return _with_running(daemon, await daemon.committer.call("task_keep", **arguments))


async def task_merge(daemon: "Daemon", **arguments: Any) -> Any:
    done = await daemon.committer.call("task_merge", **arguments)
    return done | {"task": _with_running(daemon, done["task"])}


async def task_remove(daemon: "Daemon", name: str, **arguments: Any) -> Any:
    async with _entering_or_removing:
        if running := _running(daemon, name):
            reason = f"{running[0]} is working in the task `{name}`"
            daemon.log.write("task", "", "remove", task=name, phase="failed", error=reason)
            raise Refusal(errno.EBUSY, reason, f"Wait, or run `repofs unmount {running[0]}`.")
        done = await daemon.committer.call("task_remove", name=name, **arguments)
    return done | {"task": _with_running(daemon, done["task"])}


OPERATIONS = {
    operation.__name__: operation
    for operation in (task_create, task_list, task_keep, task_merge, task_remove)
}

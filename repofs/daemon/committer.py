"""Starts the committer process, hands it operations, and pauses writers when it asks."""

import json
import socket
import subprocess
import sys
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from typing import TYPE_CHECKING, Any

import trio

from repofs.errors import RepofsError, from_wire
from repofs.history.layout import needs_recovery

if TYPE_CHECKING:
    from repofs.daemon.state import Daemon
    from repofs.fs.view import View

_FLUSH_SECONDS = 1


class _CommitterLost(Exception):
    pass


class _Process:
    def __init__(self, daemon: "Daemon") -> None:
        ours, theirs = socket.socketpair()
        # -P: agents write the tree, so nothing may be imported from the current folder.
        command = [sys.executable, "-P", "-X", "utf8", "-m", "repofs.history"]
        with theirs:
            self.child = subprocess.Popen(
                [*command, daemon.tree.root, daemon.tree.git_dir],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                cwd="/",
            )
        self._stream = trio.SocketStream(trio.socket.from_stdlib_socket(ours))
        self._received = bytearray()

    async def send(self, **message: Any) -> None:
        try:
            await self._stream.send_all(json.dumps(message).encode() + b"\n")
        except trio.BrokenResourceError:
            raise _CommitterLost from None

    async def receive(self) -> Any:
        searched = 0
        while (end := self._received.find(b"\n", searched)) < 0:
            searched = len(self._received)
            with suppress(trio.BrokenResourceError):
                self._received += await self._stream.receive_some()
            if len(self._received) == searched:
                raise _CommitterLost
        line = self._received[:end]
        del self._received[: end + 1]
        return json.loads(line)

    async def stop(self) -> None:
        await self._stream.aclose()
        await trio.to_thread.run_sync(self.child.wait)


class Committer:
    def __init__(self, daemon: "Daemon") -> None:
        self.after_commit: list[Callable[[], None]] = []
        self._daemon = daemon
        self._process: _Process | None = None
        self._turn = trio.Lock()
        self._flush_due = False

    async def call(self, operation: str, /, **arguments: Any) -> Any:
        async with self._turn:
            # Once begun, an operation runs to its end even if whoever asked for it has gone.
            with trio.CancelScope(shield=True):
                try:
                    return await self._converse(operation, arguments)
                except _CommitterLost:
                    if needs_recovery(self._daemon.tree):
                        with suppress(_CommitterLost):
                            await self._converse("recover", {})
        raise RepofsError(
            f"the committer died during `{operation}`, which is now either complete or not begun;"
            " `repofs history` shows which"
        )

    async def recover(self) -> None:
        """Called once, before any view opens."""
        self._daemon.changes.on_pending = self._plan_flush
        if needs_recovery(self._daemon.tree):
            try:
                await self.call("recover")
            except RepofsError as error:
                # Every later operation tries again, and reports this to its caller.
                self._daemon.log.write("history", "", "recover", outcome="failed", error=str(error))

    async def before_direct(self, view: "View") -> None:
        """Note what a `--fast` view's folders hold, since its writes will pass the daemon by."""
        if folders := _written_directly(view):
            agent = view.agent
            author = [agent.name, agent.role.name, agent.write_folders]
            policy = str(self._daemon.tree.root / agent.policy.source)
            await self.call("open_direct", policy=policy, author=author, folders=folders)

    async def after_direct(self, view: "View") -> None:
        """Credit a closing `--fast` view with what has changed in its folders."""
        if _written_directly(view):
            with suppress(RepofsError):  # the next operation makes up for it
                await self.call("close_direct", agent=view.name)

    async def close(self) -> None:
        with trio.CancelScope(shield=True):
            async with self._turn:
                await self._stop()

    def _plan_flush(self) -> None:
        if not self._flush_due:
            self._flush_due = True
            self._daemon.nursery.start_soon(self._flush_soon)

    async def _flush_soon(self) -> None:
        await trio.sleep(_FLUSH_SECONDS)
        self._flush_due = False
        self._daemon.changes.flush()

    async def _stop(self) -> None:
        if process := self._process:
            self._process = None
            await process.stop()

    async def _converse(self, operation: str, arguments: dict[str, Any]) -> Any:
        if self._process and self._process.child.poll() is not None:
            await self._stop()
        process = self._process = self._process or _Process(self._daemon)
        self._daemon.changes.flush()
        views = [
            [view.name, view.agent.write_folders, view.direct]
            for view in self._daemon.views.values()
            if view.task is None
        ]
        try:
            epoch = self._daemon.changes.epoch
            await process.send(operation=operation, arguments=arguments, views=views, epoch=epoch)
            reply = await self._serve(process)
        except BaseException:
            await self._stop()
            raise
        if "error" in reply:
            raise from_wire(reply["error"])
        return reply["result"]

    async def _serve(self, process: _Process) -> Any:
        """Do as the committer asks until it replies. If it dies, the writers resume."""
        daemon = self._daemon
        async with AsyncExitStack() as pause:
            while True:
                message = await process.receive()
                if "pause" in message:
                    await pause.enter_async_context(
                        daemon.paused(message["pause"], writes=message["writes"])
                    )
                    changes = daemon.changes
                    await process.send(epoch=changes.cut() if message["cut"] else changes.epoch)
                elif "narrow" in message:
                    async with pause.pop_all():  # the wider pause ends only once this one holds
                        await pause.enter_async_context(daemon.paused(message["narrow"]))
                elif "resume" in message:
                    if message["resume"]:
                        await daemon.changed(message["resume"])
                    await pause.aclose()
                elif "log" in message:
                    daemon.log.write(*message["log"], **message["details"])
                elif "moved" in message:
                    for callback in self.after_commit:
                        callback()
                else:
                    return message


def _written_directly(view: "View") -> list[str]:
    return [folder for folder, writable in view.direct if writable and view.task is None]


def _forwarded(operation: str) -> Callable[..., Awaitable[Any]]:
    async def forward(daemon: "Daemon", wait: bool = False, **arguments: Any) -> Any:
        if wait:
            await daemon.agents_finished()
        try:
            return await daemon.committer.call(operation, **arguments)
        except RepofsError as error:
            daemon.log.write("history", "", operation, outcome="failed", error=str(error))
            raise

    return forward


OPERATIONS = {
    operation: _forwarded(operation)
    for operation in (
        *("barrier", "rollback", "prune", "snapshot", "restore"),
        *("history", "diff", "undo", "gc"),
    )
}

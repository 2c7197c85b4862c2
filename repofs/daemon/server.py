"""The daemon's life: it serves the mount and the socket, and leaves when nobody needs it."""

import logging
import os
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import trio

from repofs.daemon import mounts
from repofs.daemon.client import PROTOCOL
from repofs.daemon.launch import Launcher, Request
from repofs.daemon.operations import OPERATIONS
from repofs.daemon.peer import Peer
from repofs.daemon.state import Daemon
from repofs.errors import RepofsError, to_wire
from repofs.tree import Tree

# Long enough that a harness launching agents in turn does not pay for a new daemon each time.
_IDLE_SECONDS = 60.0
_FLUSH_SECONDS = 0.05
_LEAVING = ("release", "unmount", "status", "down")


async def _soon(flush: Callable[[], None]) -> None:
    await trio.sleep(_FLUSH_SECONDS)
    flush()


class Server:
    def __init__(self, tree: Tree, nursery: trio.Nursery) -> None:
        self._daemon = Daemon(tree, nursery)
        self._launcher = Launcher(self._daemon)
        self._git_folder = tree.git_dir.stat()
        self._peers = 0
        self._operations = 0
        self._saying_goodbye: list[Peer] = []

    async def run(self, ready: Callable[[], None]) -> None:
        daemon, tree = self._daemon, self._daemon.tree
        mounts.clear(tree)
        mounts.views_folder(tree).mkdir(parents=True, exist_ok=True)
        daemon.log.on_pending = partial(daemon.nursery.start_soon, _soon, daemon.log.flush)
        try:
            await daemon.committer.recover()
            daemon.filesystem.mount(mounts.views_folder(tree))
            listener = trio.socket.socket(socket.AF_UNIX)
            await listener.bind(str(tree.runtime / "socket"))
            listener.listen(socket.SOMAXCONN)
            daemon.nursery.start_soon(
                trio.serve_listeners, self._serve, [trio.SocketListener(listener)]
            )
            for work in (daemon.filesystem.serve, self._until_idle, self._until_signalled):
                daemon.nursery.start_soon(self._stop_after, work)
            daemon.nursery.start_soon(daemon.documents.maintain)
            ready()
            await daemon.until(lambda: daemon.stopping)
            await self._wind_down()
        finally:
            daemon.log.close()
            mounts.clear(tree)
        for peer in self._saying_goodbye:
            await peer.send({"result": None})

    async def _wind_down(self) -> None:
        daemon = self._daemon
        (daemon.tree.runtime / "socket").unlink(missing_ok=True)
        async with trio.open_nursery() as nursery:
            for claim in self._launcher.claims.values():
                nursery.start_soon(self._launcher.close, claim, "repofs was shut down")
        await daemon.until(lambda: not self._operations)
        await daemon.committer.close()
        daemon.documents.close()
        daemon.changes.close()

    def _stop(self) -> None:
        self._daemon.stopping = True
        self._daemon.announce()

    async def _stop_after(self, work: Callable[[], Any]) -> None:
        await work()
        self._stop()

    async def _until_idle(self) -> None:
        def busy() -> bool:
            return bool(self._peers or self._launcher.claims)

        while True:
            await self._daemon.until(lambda: not busy())
            with trio.move_on_after(_IDLE_SECONDS) as idle:
                await self._daemon.until(busy)
            if idle.cancelled_caught and not busy():
                return

    async def _until_signalled(self) -> None:
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
            await anext(signals)

    async def _serve(self, stream: trio.SocketStream) -> None:
        daemon, peer = self._daemon, Peer(stream)
        if daemon.stopping:
            return
        self._peers += 1
        daemon.announce()
        await peer.send({"protocol": PROTOCOL})
        with suppress(ValueError, KeyError, TypeError):  # not one of our clients
            while request := await peer.receive():
                reply = await self._answer(peer, request["operation"], request["arguments"])
                daemon.log.flush()
                await peer.send(reply)
        await self._answer(peer, "release", {"abandoned": True})
        self._peers -= 1
        daemon.announce()

    async def _answer(self, peer: Peer, operation: str, arguments: Any) -> dict[str, Any]:
        try:
            return {"result": await self._perform(peer, operation, arguments)}
        except RepofsError as error:
            return {"error": to_wire(error)}
        except OSError as error:
            return {"error": to_wire(RepofsError(f"{operation} failed: {error}"))}
        except Exception as error:
            logging.exception("%s failed", operation)
            log = self._daemon.tree.state / "daemon.log"
            return {"error": to_wire(RepofsError(f"{operation} failed: {error!r}; see {log}"))}

    def _check_in_place(self) -> None:
        tree = self._daemon.tree
        with suppress(OSError):
            if os.path.samestat(tree.git_dir.stat(), self._git_folder):
                return
        raise RepofsError(
            f"the tree has moved from {tree.root} since its daemon started; run `repofs down`"
        )

    async def _perform(self, peer: Peer, operation: str, arguments: Any) -> Any:
        launcher, daemon = self._launcher, self._daemon
        if operation not in _LEAVING:
            self._check_in_place()
        match operation:
            case "lease":
                return await launcher.lease(peer, Request(**arguments["request"]))
            case "mount":
                return await launcher.mount(peer, Request(**arguments["request"]), arguments["at"])
            case "release":
                return await launcher.release(peer, **arguments)
            case "unmount":
                return await launcher.unmount(**arguments)
            case "status":
                return launcher.status()
            case "down":
                self._saying_goodbye.append(peer)
                self._stop()
                await trio.sleep_forever()
        if daemon.stopping:
            raise RepofsError("repofs is stopping; run the command again")
        self._operations += 1
        try:
            return await OPERATIONS[operation](daemon, **arguments)
        finally:
            self._operations -= 1
            daemon.announce()
            await daemon.filesystem.catch_up()

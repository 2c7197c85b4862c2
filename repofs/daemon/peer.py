"""The daemon's end of one connection."""

import json
from contextlib import suppress
from typing import Any

import trio

_GONE = (trio.BrokenResourceError, trio.ClosedResourceError)


class Peer:
    def __init__(self, stream: trio.SocketStream) -> None:
        self._stream = stream
        self._sending = trio.Lock()
        self._received = bytearray()
        self.mark: str | None = None  # of its sandbox, from a lease until its release

    async def send(self, message: dict[str, Any]) -> None:
        with suppress(*_GONE):
            async with self._sending:
                await self._stream.send_all(json.dumps(message).encode() + b"\n")

    async def receive(self) -> Any:
        """The next request, or None once the client has hung up."""
        while not self._received.endswith(b"\n"):
            try:
                chunk = await self._stream.receive_some()
            except _GONE:
                return None
            if not chunk:
                return None
            self._received += chunk
        line, self._received = self._received, bytearray()
        return json.loads(line)

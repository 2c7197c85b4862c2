"""`.repofs/doc`: how `repofs doc` reaches the daemon from inside a view, with no socket."""

import errno
import json
import os
import time
from collections.abc import Callable

from repofs.document.requests import Json
from repofs.document.rules import MAX_BYTES
from repofs.errors import Refusal, RepofsError, UsageError, to_wire
from repofs.fs.special import SpecialFile, SpecialHandle

FORMAT = 1
# An edit can quote a whole document twice, at up to six bytes of JSON for each of its own.
_MAX_REQUEST_BYTES = 12 * MAX_BYTES
_MAX_HELD_BYTES = 32 << 20
_ABOUT = b"`repofs doc read|append|edit|log` and `repofs mcp` work through this file.\n"

Answer = Callable[[str, str | None, Json], Json]


class ControlFile(SpecialFile):
    """Takes a line of JSON and then reads, on that descriptor, as the line that answers it."""

    writable = True

    def __init__(self, answer: Answer) -> None:
        self.answer = answer
        self.held_bytes = 0
        self._made_ns = time.time_ns()

    def size(self, pid: int) -> int:
        return len(_ABOUT)

    def modified_ns(self) -> int:
        return self._made_ns

    def open(self, flags: int, pid: int) -> SpecialHandle:
        if flags & os.O_ACCMODE == os.O_WRONLY:
            reason = "this file carries the requests of `repofs doc`"
            raise Refusal(errno.EACCES, reason, "Use `repofs doc append` or `repofs doc edit`")
        return _Exchange(self)


class _Exchange(SpecialHandle):
    def __init__(self, file: ControlFile) -> None:
        self._file = file
        self._request = bytearray()
        self._reply = b""

    def read(self, offset: int, size: int) -> bytes:
        return (self._reply or _ABOUT)[offset : offset + size]

    def write(self, offset: int, data: bytes) -> None:
        too_long = len(self._request) + len(data) > _MAX_REQUEST_BYTES
        if too_long or self._file.held_bytes > _MAX_HELD_BYTES:
            self.release()
            raise Refusal(errno.EFBIG, "the request is far larger than any document", "Send less")
        self._request += data
        self._file.held_bytes += len(data)
        if data.endswith(b"\n"):
            line = bytes(self._request)
            self.release()
            try:
                reply = {"result": self._file.answer(*_parse(line))}
            except RepofsError as error:
                reply = {"error": to_wire(error)}
            self._reply = json.dumps(reply).encode() + b"\n"
            self._file.held_bytes += len(self._reply)

    def release(self) -> None:
        self._file.held_bytes -= len(self._request) + len(self._reply)
        self._request, self._reply = bytearray(), b""

    def abandon(self) -> None:
        self.release()


def _parse(line: bytes) -> tuple[str, str | None, Json]:
    try:
        message = json.loads(line)
    except (ValueError, RecursionError):
        message = None
    match message:
        case {"format": int(version)} if version > FORMAT:
            raise RepofsError("this repofs is newer than the one that serves the view")
        case {"request": str(request), "path": str() | None as path, "arguments": dict(arguments)}:
            return request, path, arguments
    raise UsageError('a request is one line of JSON with "request", "path" and "arguments"')

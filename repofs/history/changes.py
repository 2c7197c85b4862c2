"""The daemon's journal of who changed which file, and what it held before and after.

A turn is one agent's run of changes to one file that nobody else interrupted. A segment holds one
epoch's records, each a line `[kind, agent, path, image]` and then the bytes that the image counts:

    agent   names an agent's role and folders, in place of a path and an image
    turn    a turn begins; the image is the file before it
    after   the image is the file as the turn has left it so far
    again   the turn goes on, so its last `after` no longer holds
    mixed   this agent had the file open during another's turn

An image is null for a missing file. Otherwise it has `mode`, `size` and `mtime`, and its content is
the `bytes` that follow (added to those of the record at offset `base`), or the file named `copy`,
or was not kept. One marked `removed` stands for a missing file, unless that very file is found
again: the removal was only about to be tried.
"""

import hashlib
import json
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from json.encoder import encode_basestring_ascii as quoted
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from repofs.beneath import FOLDER, open_beneath
from repofs.history.copies import keep_copy
from repofs.history.layout import FORMAT, agents_folder, copies_folder, journal_folder
from repofs.tree import Tree

if TYPE_CHECKING:
    from repofs.policy import Agent

How = Literal["create", "modify", "remove"]

_INLINE_BYTES = 1 << 20
_UNWRITTEN_BYTES = 16 << 20
_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


class _Seen(NamedTuple):
    mode: int
    size: int
    mtime: int
    content: bytes | None = None
    copy: str | None = None
    removed: bool = False


class _Turn:
    __slots__ = ("after_written", "agent", "created", "left", "removing")

    def __init__(self, agent: str, created: bool) -> None:
        self.agent = agent
        self.created = created
        # Size and time of the file as the agent left it; None while it is being changed.
        self.left: tuple[int, int] | None = None
        self.removing = False
        self.after_written = False


class Changes:
    def __init__(self, tree: Tree) -> None:
        self._root = os.open(tree.root, FOLDER)
        self._folder = journal_folder(tree)
        self._launched = agents_folder(tree)
        self._copies = copies_folder(tree)
        self._folder.mkdir(parents=True, exist_ok=True)
        # A new segment at each start, since a killed daemon may have left half a record.
        self.epoch = 1 + max((int(file.stem) for file in self._folder.iterdir()), default=0)
        self.on_pending: Callable[[], None] | None = None
        self._segment: int | None = None
        self._length = 0
        self._introduced: set[str] = set()
        self._turns: dict[str, _Turn] = {}
        self._unwritten: dict[str, _Seen | None] = {}
        self._unwritten_bytes = 0
        self._last_kept: dict[str, tuple[int, int, bytes]] = {}
        self._copied: dict[str, _Seen] = {}

    def launched(self, agent: "Agent") -> None:
        with suppress(OSError):
            self._launched.mkdir(exist_ok=True)
            (self._launched / agent.name).touch()
        # The name may now stand for another role.
        self._introduced.discard(agent.name)

    def before(
        self, agent: "Agent", path: str, folder_fd: int, name: bytes, how: How
    ) -> Callable[[], None] | None:
        """Keep what `path` holds. Returns slow work to run before asking again, if there is any.

        Raises `OSError` if it cannot be kept, and then the change must not happen.
        """
        if how == "create" and self._exists(path):
            # A rename: either it has announced this file's removal, or it is bound to fail.
            return None
        turn = self._turns.get(path)
        if turn is not None and turn.agent == agent.name:
            now = None if how == "create" else _look(folder_fd, name, read=False)
            if turn.left in (None, _size_and_time(now)) or (turn.removing and now is None):
                self._go_on(turn, path)
                if how == "remove":
                    self._leave(turn, path, now and now._replace(removed=True))
                return None
        seen = None if how == "create" else _look(folder_fd, name, read=True)
        if seen is not None and seen.content is None:
            # Taking turns at a big common file, such as a log, must not copy it each time.
            retaken = turn is not None and how == "modify" and _is_common(agent, path)
            if path in self._copied:
                seen = self._copied.pop(path)
            elif not retaken and os.access(name, os.R_OK, dir_fd=folder_fd):
                return self._copier(path, seen, os.open(name, _READ, dir_fd=folder_fd))
        if path in self._unwritten:
            self._write_after(path)
        if agent.name not in self._introduced:
            facts = ["agent", agent.name, agent.role.name, agent.write_folders]
            self._append(json.dumps(facts).encode() + b"\n")
            self._introduced.add(agent.name)
        self._write("turn", agent.name, path, seen)
        turn = self._turns[path] = _Turn(agent.name, created=seen is None)
        if how == "remove":
            self._leave(turn, path, seen and _Seen(seen.mode, seen.size, seen.mtime, removed=True))
        return None

    def after(self, agent: "Agent", path: str, folder_fd: int, name: bytes) -> None:
        """A change is complete: what happens to the file from now on is someone else's doing."""
        turn = self._turns.get(path)
        if turn is None:
            return
        with suppress(OSError):
            if turn.agent != agent.name:
                self._write("mixed", agent.name, path, None)
                return
            # Undoing a new file needs no content, which keeps unpacking an archive cheap.
            seen = _look(folder_fd, name, read=not turn.created or agent.place(path).common)
            self._leave(turn, path, seen)

    def flush(self) -> None:
        """Write the `after` records, which wait so that a file saved often is kept seldom."""
        with suppress(OSError):
            for path in list(self._unwritten):
                self._write_after(path)
        self._unwritten.clear()
        self._unwritten_bytes = 0

    def cut(self) -> int:
        """End the epoch and return its number."""
        self._end_segment()
        # Even an empty segment keeps the number from being used again.
        self._segment_file().touch()
        self._turns = {}
        self._last_kept = {}
        self._copied = {}
        self._introduced = set()
        self.epoch += 1
        return self.epoch - 1

    def close(self) -> None:
        self._end_segment()
        os.close(self._root)

    def _end_segment(self) -> None:
        self.flush()
        if self._segment is not None:
            os.close(self._segment)
            self._segment = None

    def _exists(self, path: str) -> bool:
        try:
            fd = open_beneath(self._root, os.fsencode(path), os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            return False
        try:
            return not stat.S_ISDIR(os.fstat(fd).st_mode)
        finally:
            os.close(fd)

    def _go_on(self, turn: _Turn, path: str) -> None:
        if turn.after_written:
            # Deleting its own new file must work on a full disk.
            with suppress(OSError):
                self._write("again", turn.agent, path, None)
            turn.after_written = False
        self._unwritten.pop(path, None)
        turn.left = None

    def _leave(self, turn: _Turn, path: str, seen: _Seen | None) -> None:
        turn.left, turn.removing = _size_and_time(seen), bool(seen and seen.removed)
        if not self._unwritten and self.on_pending:
            self.on_pending()
        self._unwritten[path] = seen
        if seen and seen.content:
            self._unwritten_bytes += seen.size
            if self._unwritten_bytes > _UNWRITTEN_BYTES:
                self.flush()

    def _write_after(self, path: str) -> None:
        turn = self._turns[path]
        self._write("after", turn.agent, path, self._unwritten.pop(path))
        turn.after_written = True

    def _write(self, kind: str, agent: str, path: str, seen: _Seen | None) -> None:
        image, payload = "null", b""
        if seen is not None:
            image = f'{{"mode":{seen.mode},"size":{seen.size},"mtime":{seen.mtime}'
            if seen.removed:
                image += ',"removed":true'
            elif seen.copy:
                image += f',"copy":"{seen.copy}"'
            elif seen.content is not None:
                payload = seen.content
                offset, size, digest = self._last_kept.get(path, (0, 0, b""))
                if size and _digest(payload[:size]) == digest:
                    image += f',"base":{offset}'
                    payload = payload[size:]
                image += f',"bytes":{len(payload)}'
            image += "}"
        line = f'["{kind}",{quoted(agent)},{quoted(path)},{image}]\n'
        offset = self._append(line.encode() + payload)
        if seen and seen.content and payload and path in self._turns:
            self._last_kept[path] = (offset, len(seen.content), _digest(seen.content))

    def _append(self, record: bytes) -> int:
        if self._segment is None:
            self._segment = os.open(self._segment_file(), os.O_WRONLY | os.O_CREAT, 0o600)
            self._length = os.fstat(self._segment).st_size
        header = b"" if self._length else b'["format",%d]\n' % FORMAT
        offset, data, written = self._length + len(header), header + record, 0
        try:
            while written < len(data):
                written += os.pwrite(self._segment, data[written:], self._length + written)
        except OSError:
            os.ftruncate(self._segment, self._length)
            raise
        self._length += written
        return offset

    def _segment_file(self) -> Path:
        return self._folder / f"{self.epoch}.views"

    def _copier(self, path: str, seen: _Seen, fd: int) -> Callable[[], None]:
        def copy() -> None:
            try:
                self._copied[path] = seen._replace(copy=keep_copy(fd, self._copies))
            finally:
                os.close(fd)

        return copy


def _look(folder_fd: int, name: bytes, read: bool) -> _Seen | None:
    try:
        info = os.stat(name, dir_fd=folder_fd, follow_symlinks=False)
    except FileNotFoundError:
        return None
    content = None
    if stat.S_ISLNK(info.st_mode):
        content = os.readlink(name, dir_fd=folder_fd)
    elif not stat.S_ISREG(info.st_mode):
        return None
    elif read and info.st_size <= _INLINE_BYTES:
        # An owner may change a file whose mode forbids reading it; undo then says so.
        with suppress(PermissionError):
            fd = os.open(name, _READ, dir_fd=folder_fd)
            try:
                content = os.read(fd, info.st_size)
            finally:
                os.close(fd)
    return _Seen(info.st_mode, info.st_size, info.st_mtime_ns, content)


def _size_and_time(seen: _Seen | None) -> tuple[int, int]:
    return (seen.size, seen.mtime) if seen else (-1, -1)


def _is_common(agent: "Agent", path: str) -> bool:
    place = agent.place(path)
    return place.common or place.file.name == "APPEND"


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()

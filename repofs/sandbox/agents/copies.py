"""Keeps an agent's copies of the user's files in step with the originals.

Settings go one way only. Tokens also come back: a provider that rotates them voids the user's
own the moment an agent refreshes its copy.
"""

import fcntl
import hashlib
import json
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from repofs.errors import RepofsError
from repofs.sandbox.agents.profile import HomeFile
from repofs.sandbox.mounts import open_folder_in

_RECORD_VERSION = 1
_LARGEST_COPY = 16 << 20
_TOKEN = re.compile(r"[\w.~+/=:-]{8,16384}", re.ASCII)


class Copies:
    def __init__(self, home: str, fill: Callable[[str], str]) -> None:
        """`home` is the agent's; `fill` completes the text that a profile appends."""
        self._home = home
        self._fill = fill
        # What was last lent, as digests. It lies beside the home, out of the agent's reach.
        self._record = Path(f"{home}#lent.json")

    def update(self, files: dict[str, HomeFile], launching: bool = False) -> None:
        """Bring each copy up to date. `files` is keyed by where the user's original is."""
        with _locked(os.path.dirname(self._home)):
            lent = self._read_record()
            before = dict(lent)
            for original, file in files.items():
                if file.tokens:
                    self._return_tokens(original, file, lent)
                self._lend(original, file, lent, launching)
            if lent != before:
                record = {"version": _RECORD_VERSION, "lent": lent}
                _replace(self._record, json.dumps(record).encode())

    def remove(self, file: HomeFile) -> None:
        """Take back a copy. A login that the agent made itself stays."""
        if file.path in self._read_record():
            with self._folder_of(file) as (folder, name), suppress(FileNotFoundError):
                _remove_if_folder(folder, name)
                os.unlink(name, dir_fd=folder)

    def _lend(self, original: str, file: HomeFile, lent: dict[str, str], launching: bool) -> None:
        try:
            content = self._prepared(original, file)
        except ValueError as error:
            if launching:
                raise RepofsError(f"{original} is not a JSON object ({error}); mend it") from None
            return  # the user's own agent is halfway through saving it
        if content is None:
            self.remove(file)
            lent.pop(file.path, None)
            return
        # While the original stands still, what the agent changed in its copy lasts.
        unchanged = lent.get(file.path) == _digest(content)
        if unchanged and not (launching and (file.login or self._read(file) is None)):
            return
        lent[file.path] = _digest(content)
        if file.keys:
            content = json.dumps(
                _merged(_parsed(self._read(file)), json.loads(content), join=False)
            ).encode()
        self._write(file, content)
        for path, tokens in _token_groups(_parsed(content), file.tokens).items():
            lent[f"{file.path}:{path}"] = _digest(json.dumps(tokens).encode())

    def _prepared(self, original: str, file: HomeFile) -> bytes | None:
        if file.text:
            return os.fsencode(self._fill(file.text))
        content = None
        with suppress(FileNotFoundError, NotADirectoryError):
            content = Path(original).read_bytes()
        if file.append:
            return (content + b"\n\n" if content else b"") + os.fsencode(self._fill(file.append))
        if not file.merge and not (file.keys and content):
            return content
        settings = json.loads(content or "{}")
        if not isinstance(settings, dict):
            raise ValueError("it must start with `{`")
        if file.keys:
            settings = _picked(settings, [[*map(self._fill, key.split("/"))] for key in file.keys])
        settings = _merged(settings, file.merge)
        if os.geteuid() == 0:
            settings = _merged(settings, file.merge_as_root)
        return json.dumps(settings, indent=2).encode()

    def _return_tokens(self, original: str, file: HomeFile, lent: dict[str, str]) -> None:
        """Only fields that the user's file has, and only over the very tokens that were lent."""
        target = Path(os.path.realpath(original))
        renewed = _token_groups(_parsed(self._read(file)), file.tokens)
        with suppress(FileNotFoundError), _locked(target.parent):
            login = _parsed(target.read_bytes())
            changed = False
            for path, old in _token_groups(login, file.tokens).items():
                new = {key: renewed.get(path, {}).get(key) for key in old}
                was_lent = lent.get(f"{file.path}:{path}") == _digest(json.dumps(old).encode())
                if was_lent and new != old and all(_may_replace(old[key], new[key]) for key in old):
                    _objects(login, path)[path].update(new)
                    changed = True
            if changed:
                _replace(target, json.dumps(login, indent=2).encode())

    def _read_record(self) -> dict[str, str]:
        try:
            record = _parsed(self._record.read_bytes())
        except FileNotFoundError:
            return {}
        if record.get("version", 0) > _RECORD_VERSION:
            raise RepofsError(f"{self._record} was written by a newer repofs; upgrade this one")
        return dict(record.get("lent", {}))

    @contextmanager
    def _folder_of(self, file: HomeFile) -> Iterator[tuple[int, str]]:
        folder, _, name = file.path.rpartition("/")
        fd = open_folder_in(self._home, folder)
        try:
            yield fd, name
        finally:
            os.close(fd)

    def _read(self, file: HomeFile) -> bytes | None:
        with suppress(OSError), self._folder_of(file) as (folder, name):
            fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
            try:
                return os.read(fd, _LARGEST_COPY) if stat.S_ISREG(os.fstat(fd).st_mode) else None
            finally:
                os.close(fd)
        return None

    def _write(self, file: HomeFile, content: bytes) -> None:
        with self._folder_of(file) as (folder, name):
            _remove_if_folder(folder, name)
            _replace(Path(f"/proc/self/fd/{folder}/{name}"), content)


def _remove_if_folder(folder: int, name: str) -> None:
    with suppress(FileNotFoundError):
        if stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
            shutil.rmtree(name, dir_fd=folder)


def _replace(path: Path, content: bytes) -> None:
    fd, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with open(fd, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(fd)
        os.replace(draft, path)
    except BaseException:
        os.unlink(draft)
        raise


@contextmanager
def _locked(folder: str | Path) -> Iterator[None]:
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX)
        yield
    finally:
        os.close(fd)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _parsed(content: bytes | None) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(content or ""), dict):
            return value
    return {}


def _picked(settings: dict[str, Any], paths: list[list[str]]) -> dict[str, Any]:
    picked = {}
    for key, value in settings.items():
        rests = [path[1:] for path in paths if path[0] == key]
        if [] in rests:
            picked[key] = value
        elif rests and isinstance(value, dict):
            picked[key] = _picked(value, rests)
    return picked


def _merged(base: Any, added: Any, join: bool = True) -> Any:
    """Objects are merged at every depth, and lists joined or else replaced."""
    if isinstance(base, dict) and isinstance(added, dict):
        return base | {key: _merged(base.get(key), value, join) for key, value in added.items()}
    return base + added if join and isinstance(base, list) and isinstance(added, list) else added


def _objects(login: dict[str, Any], name: str) -> dict[str, dict[str, Any]]:
    """The members called `name` that are objects; `*` is all of them."""
    return {k: v for k, v in login.items() if name in (k, "*") and isinstance(v, dict)}


def _token_groups(login: dict[str, Any], fields: list[str]) -> dict[str, dict[str, Any]]:
    """The tokens of each account in a login file. Those of one account change together."""
    groups: dict[str, dict[str, Any]] = {}
    for name, _, key in (field.partition(".") for field in fields):
        for path, account in _objects(login, name).items():
            if account.get(key) is not None:
                groups.setdefault(path, {})[key] = account[key]
    return groups


def _may_replace(old: object, new: object) -> bool:
    if isinstance(old, str):
        return isinstance(new, str) and (new == old or _TOKEN.fullmatch(new) is not None)
    return isinstance(new, int | float) and not isinstance(new, bool) and 0 <= new < 1e15

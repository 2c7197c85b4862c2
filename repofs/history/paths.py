"""Which paths git can hold, and how paths lie to one another."""

import re
from collections.abc import Container, Iterator

# git refuses whatever macOS or Windows would read as `.git`.
_INVISIBLE = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")
_ANY_SPELLING = r"(?i)(?:^|[/\\])(?:{})[ .]*(?:$|[/\\:])"
_DOT_GIT = re.compile(_ANY_SPELLING.format(r"\.git|git~1"))
_DOT_GITMODULES = re.compile(_ANY_SPELLING.format(r"\.gitmodules|gitmod~[1-4]|gi7eba~[1-9]"))
_MAX_DEPTH = 200
_MAX_BYTES = 3500


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name


def split(path: str) -> tuple[str, str]:
    folder, _, name = path.rpartition("/")
    return folder, name


def parents(path: str) -> Iterator[str]:
    """Nearest first, ending with the root."""
    while path:
        path = path.rpartition("/")[0]
        yield path


def within(path: str, folders: Container[str]) -> bool:
    """Whether `path` is one of `folders` or lies below one."""
    return path in folders or any(parent in folders for parent in parents(path))


def in_dot_git(path: str) -> bool:
    return "/.git/" in f"/{path}/"


def git_accepts(path: str, is_link: bool = False) -> bool:
    if path.count("/") > _MAX_DEPTH or len(path.encode(errors="replace")) > _MAX_BYTES:
        return False
    path = _INVISIBLE.sub("", path)
    special = _DOT_GITMODULES.search(path)
    if special and (is_link or special.end() < len(path)):
        return False
    return not _DOT_GIT.search(path)

"""The files of a commit, as plain values."""

from typing import NamedTuple

GITLINK = "160000"


class File(NamedTuple):
    mode: str
    object_id: str


Files = dict[str, File]


def differing(a: Files, b: Files) -> set[str]:
    return {path for path, _ in a.items() ^ b.items()}


def folders_above(path: str) -> list[str]:
    """`a/b/c` gives `a` and `a/b`."""
    names = path.split("/")
    return ["/".join(names[:count]) for count in range(1, len(names))]

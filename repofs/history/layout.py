"""Where history keeps its files in the state folder. Kept light: the daemon imports this."""

from collections.abc import Collection
from pathlib import Path

from repofs.errors import RepofsError
from repofs.tree import Tree

FORMAT = 1


def check_format(version: int, source: object) -> None:
    if version > FORMAT:
        raise RepofsError(f"{source} was written by a newer repofs; upgrade repofs to go on")


def journal_folder(tree: Tree) -> Path:
    """Who changed which file, and what it held before: one segment per epoch."""
    return tree.state / "changes"


def agents_folder(tree: Tree) -> Path:
    """An empty file for each name that was ever launched."""
    return tree.state / "launched"


def copies_folder(tree: Tree) -> Path:
    """File contents that the journal refers to but does not hold."""
    return tree.state / "copies"


def direct_folder(tree: Tree) -> Path:
    """What the folders of `--fast` views last held."""
    return tree.state / "direct"


def intent_file(tree: Tree) -> Path:
    """Exists from the moment an operation is bound to happen until it has."""
    return tree.state / "intent.json"


def index_owner_file(tree: Tree) -> Path:
    """An `index.lock` that is a second name for this file is repofs's own."""
    return tree.state / "index.owner"


def needs_recovery(tree: Tree, live: Collection[str] = ()) -> bool:
    """Whether a process died during an operation, or with a `--fast` view that is not `live`."""
    return (
        intent_file(tree).exists()
        or index_owner_file(tree).exists()
        or any(file.stem not in live for file in direct_folder(tree).glob("*.open"))
    )

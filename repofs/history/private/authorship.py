"""Who made the changes that the real HEAD does not hold yet."""

import hashlib
import threading
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from repofs.history.journal import Journal, Turn
from repofs.history.ledger import Ledger
from repofs.history.private.listing import File, Files
from repofs.tree import Tree


@dataclass(frozen=True)
class Authorship:
    authors: Mapping[str, Collection[str]] = field(default_factory=dict)
    # Folders where authors are not noted, so that a change counts as made by whoever may write.
    unwatched: Collection[str] = ()
    # No other agent works in this tree at all.
    alone: bool = False


class Authors:
    """Reads the journal of changes, from any thread."""

    def __init__(self, tree: Tree) -> None:
        self._journal = Journal(tree, Ledger(tree.state))
        self._reading = threading.Lock()

    def since(self, head: Files, epoch: int) -> dict[str, set[str]]:
        by_path: dict[str, list[Turn]] = {}
        with self._reading:
            for turn in self._journal.pending(epoch):
                by_path.setdefault(turn.path, []).append(turn)
            return {path: _authors(turns, head.get(path)) for path, turns in by_path.items()}


def _authors(turns: list[Turn], committed: File | None) -> set[str]:
    """Changes that were put back, or that the operator committed by hand, no longer count."""
    everyone = {turn.author.name for turn in turns}
    found = set()
    for turn in reversed(turns):
        found.add(turn.author.name)
        if found == everyone or (not turn.mixed and _began_at(turn, committed)):
            break
    return found


def _began_at(turn: Turn, committed: File | None) -> bool:
    if turn.before is None or committed is None:
        return turn.before is None and committed is None
    if "record" not in turn.before:
        return False
    content = turn.segment.bytes_at(turn.before["record"])
    digest = hashlib.sha1 if len(committed.object_id) == 40 else hashlib.sha256
    return digest(b"blob %d\0" % len(content) + content).hexdigest() == committed.object_id

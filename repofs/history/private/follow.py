"""Moves an agent's branch and index onto a newer base, keeping what the agent did."""

from collections.abc import Collection
from dataclasses import dataclass

from repofs.history.private.folder import Head, OwnFolder
from repofs.history.private.index import Index
from repofs.history.private.listing import File, Files, differing
from repofs.history.private.sight import Sight
from repofs.history.private.workshop import Workshop
from repofs.policy import Level


@dataclass
class Step:
    """New content for some of an agent's `.git`, valid while the agent has not moved on."""

    head: Head
    index_version: tuple[int, int] | None
    index_time_ns: int | None
    files: dict[str, bytes]

    def take(self, own: OwnFolder) -> bool:
        unmoved = own.head() == self.head and own.version("index") == self.index_version
        if not (unmoved and own.is_between_operations(self.head)):
            return False
        for path, content in self.files.items():
            own.write(path, content, self.index_time_ns if path == "index" else None)
        return True


def plan(
    shop: Workshop, own: OwnFolder, sight: Sight, old: str | None, new: str, served: Collection[str]
) -> Step | None:
    """None while the agent is off its branch or in the middle of something.

    `shop` must reach nothing but what the agent can: the agent chooses the ids that are looked up.
    """
    head = own.head()
    if head.ref is None or (old and not head.commit) or not own.is_between_operations(head):
        return None
    version, info, stored = own.version("index"), own.stat("index"), own.read("index")
    staged = Index.parse(stored, shop.object_format).entries if stored else None
    if any(entry.unmerged for entry in staged or ()):
        return None
    own.lend_objects(shop.folder / "lent")
    shop.borrow(shop.folder / "lent/objects")
    old_files = shop.files(old)
    moved = differing(old_files, shop.files(new)) if head.commit or staged else set()

    def not_yet_recorded(files: Files) -> dict[str, File | None]:
        # Where the base moved, it took the file from disk, which is the later word.
        paths = differing(files, old_files) - moved
        return {path: files.get(path) for path in paths if sight.level(path) >= Level.APPEND}

    tip = new
    if head.commit and head.commit not in served:
        tree = shop.tree(new, not_yet_recorded(shop.files(head.commit)))
        tip = shop.commit(tree, (head.commit, new), "Merge the latest barrier")
    if staged is None:
        shop.stage(tip, {})
    else:
        shop.stage(new, not_yet_recorded({entry.path: entry.file for entry in staged}))
    index = shop.staged()
    known = {(entry.path, entry.file): entry for entry in staged or ()}
    if known:
        index.entries = [known.get((entry.path, entry.file), entry) for entry in index.entries]
    files = shop.made() | {"index": bytes(index), head.ref: f"{tip}\n".encode()}
    return Step(head, version, info and info.st_mtime_ns, files)

"""Rewrites an agent's own commits and stashes without what has since become hidden from it."""

import os
from collections.abc import Callable, Collection
from contextlib import suppress

from repofs.history.private.folder import OBJECT_ID, OwnFolder
from repofs.history.private.index import Index, UnreadableIndex
from repofs.history.private.listing import File, Files
from repofs.history.private.workshop import Workshop, lines

_STASH_LOG = "logs/refs/stash"


class OwnWork:
    """The names by which an agent holds on to its commits."""

    def __init__(self, own: OwnFolder) -> None:
        self.head = own.head()
        self.refs = own.refs()
        self.index = own.read("index")
        rows = [line.split(" ", 2) for line in own.text(_STASH_LOG).split("\n")]
        self.stashes = [row for row in rows if len(row) == 3 and OBJECT_ID.fullmatch(row[1])]

    def tips(self) -> dict[str, str]:
        stashes = enumerate(reversed(self.stashes))
        tips = self.refs | {f"refs/stashes/{number}": row[1] for number, row in stashes}
        if self.head.commit and not self.head.ref:
            tips["refs/detached"] = self.head.commit
        return tips


class Scrub:
    """`shop` holds the agent's objects, and the history it was given before and may have now."""

    def __init__(
        self,
        shop: Workshop,
        is_secret: Callable[[str, File], bool],
        served: Collection[str],
        allowed: Collection[str],
    ) -> None:
        self._shop = shop
        self._is_secret = is_secret
        self._served = served
        self._copies = {commit: commit for commit in allowed}

    def copy(self, commit: str) -> str:
        """A commit that was served earlier, without its secrets and without its past."""
        if commit not in self._copies:
            tree = self._clean_tree(commit)
            self._copies[commit] = self._shop.commit(tree, (), "Files at an earlier time")
        return self._copies[commit]

    def _clean_tree(self, commit: str) -> str:
        files = self._shop.files(commit).items()
        return self._shop.tree(
            commit, {path: None for path, f in files if self._is_secret(path, f)}
        )

    def _rewrite(self, commit: str, parents: list[str]) -> None:
        header, _, message = self._shop.run("cat-file", "commit", commit).partition(b"\n\n")
        links = [f"tree {self._clean_tree(commit)}", *(f"parent {self.copy(p)}" for p in parents)]
        rest = [row for row in header.split(b"\n") if not row.startswith((b"tree ", b"parent "))]
        raw = lines(links) + b"\n".join(rest) + b"\n\n" + message
        written = self._shop.run("hash-object", "-w", "-t", "commit", "--stdin", stdin=raw)
        self._copies[commit] = written.decode().strip()

    def carry_over(self, work: OwnWork, present: set[str]) -> dict[str, bytes]:
        """The files of a new `.git` with the same work in it, given the objects `present`."""
        shop, named = self._shop, list(set(work.tips().values()))
        found = shop.ask("cat-file", "--batch-check", about=(f"{tip}^{{commit}}" for tip in named))
        rows = zip(named, map(str.split, found), strict=True)
        commits = {tip: row[0] for tip, row in rows if row[1] == "commit"}
        limits = [*commits.values(), *(f"^{commit}" for commit in self._served)]
        order = ("--topo-order", "--reverse", "--parents", "--stdin")
        for commit, *parents in map(str.split, shop.ask("rev-list", *order, about=limits)):
            self._rewrite(commit, parents)
        new = {tip: self.copy(commit) for tip, commit in commits.items()}

        head = new.get(work.head.commit or "")
        files = {name: lines([new[tip]]) for name, tip in work.refs.items() if tip in new}
        if work.head.ref or head:
            files["HEAD"] = lines([f"ref: {work.head.ref}" if work.head.ref else str(head)])
        files[_STASH_LOG] = lines(
            f"{'0' * len(tip)} {new[tip]} {rest}" for _, tip, rest in work.stashes if tip in new
        )
        tips = list(new.values())
        if (staged := self._staged(work)) is not None:
            tips.append(shop.tree(None, staged))
            files["index"] = bytes(shop.staged())
        if needed := set(shop.reachable(tips=tips)) - present:
            shop.pack(needed, pack := shop.folder / "own-pack")
            for name in sorted(os.listdir(pack), reverse=True):
                files[f"objects/pack/{name}"] = (pack / name).read_bytes()
        return files

    def _staged(self, work: OwnWork) -> Files | None:
        with suppress(UnreadableIndex):
            entries = Index.parse(work.index or b"", self._shop.object_format).entries
            return {e.path: e.file for e in entries if not self._is_secret(e.path, e.file)}
        return None

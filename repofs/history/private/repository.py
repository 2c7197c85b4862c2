"""One agent's git: builds it, moves it along with the real history, and keeps it from leaking.

Everything here is slow and runs in a thread, except what is handed to `at_once`. That runs it
between two of the agent's file operations, which makes a check and a change one step.
"""

import os
import shutil
import tempfile
import time
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from repofs.history.git import GitError
from repofs.history.private import follow, packs, settings
from repofs.history.private.authorship import Authorship
from repofs.history.private.base import Base, changes, choose
from repofs.history.private.folder import OwnFolder
from repofs.history.private.index import Index, UnreadableIndex
from repofs.history.private.listing import File, Files
from repofs.history.private.ownership import Ownership
from repofs.history.private.record import Record
from repofs.history.private.scrub import OwnWork, Scrub
from repofs.history.private.settings import Reach
from repofs.history.private.sight import Sight
from repofs.history.private.source import Source
from repofs.history.private.workshop import Workshop, lines, workshop
from repofs.policy import Agent
from repofs.tree import Tree

AtOnce = Callable[[Callable[[], Any]], Any]

# File times come from a coarser clock than ours.
_CLOCK_SLACK_NS = 20_000_000
_LOCK_SECONDS = 1


def home_of(tree: Tree, agent_name: str, task: str | None) -> Path:
    return (tree.state / "git").joinpath(*(("tasks", task) if task else ("agents",)), agent_name)


class PrivateGit:
    def __init__(
        self, tree: Tree, worktree: Tree, agent: Agent, task: str | None, at_once: AtOnce
    ) -> None:
        """Makes only the empty folders: the rest waits until git is first used."""
        self._home = home_of(tree, agent.name, task)
        self.own = OwnFolder(self._home / "own")
        self.shown = self._home / "shown"
        self._common = tree.state / "git"
        self._packs = self.shown / "objects/pack"
        self._source = Source(worktree, Source(tree) if task else None)
        self._sight = Sight(agent)
        self._at_once = at_once
        self._launched_ns = time.time_ns() - _CLOCK_SLACK_NS
        self._record = Record()
        self._surveyed = False
        self.files: Files = {}
        self._filtered: set[str] = set()
        self._overlooked: set[str] = set()
        self._packs.mkdir(parents=True, exist_ok=True)
        self.own.path.mkdir(exist_ok=True)
        if not self.own.stat("HEAD"):
            self.own.write("HEAD", b"")
            for name in ("objects", "refs"):
                with suppress(FileExistsError):
                    os.mkdir(self.own.path / name)

    def follow(self) -> None:
        """Catch up with the real HEAD."""
        if not self._surveyed:
            self._record = Record.load(self._home / "record.json")
            self._at_once(lambda: self.own.remove_locks_older_than(self._launched_ns))
        head = self._source.head()
        if not self._surveyed or head != self._record.real:
            self._surveyed = False
            self._survey(head)
            self._surveyed = True
        record = self._record
        if record.tip and record.followed != record.tip:
            # What goes wrong here lies in the agent's own folder, and is the agent's to mend.
            with self._shop() as shop, suppress(GitError, UnreadableIndex, NotADirectoryError):
                shop.borrow(self.shown / "objects")
                shop.stop_history_at(record.shallow)
                served = _objects(shop)["commit"]
                step = follow.plan(shop, self.own, self._sight, record.followed, record.tip, served)
                if step and self._at_once(lambda: step.take(self.own)):
                    record.followed = record.tip
                    self._save()

    def _survey(self, head: str | None) -> None:
        """Put what the agent may have of `head` in its reach, and what it may not out of it."""
        old, sight = self._record, self._sight.agent.sight
        with self._shop() as shop:
            shop.borrow(self.shown / "objects")
            shop.stop_history_at(old.shallow)
            served = _objects(shop)
            intact = {old.tip, old.followed} - {None} <= served["commit"]
            old_files = shop.files(old.tip) if intact else {}
            shop.borrow(self._source.objects)
            shop.stop_history_at(real_shallow := self._source.shallow())

            base = choose(shop, self._source, self._sight, head, served["blob"]) if head else Base()
            paths = old_files.keys() | old.former_paths
            deleted, hidden_changed = self._since(shop, old.real, head)
            gone = (paths - base.files.keys()) | (paths & deleted)
            restart = (
                not (intact and self.own.read("HEAD"))
                or old.sight != sight
                or bool(base.concealed & served["blob"])
                or (hidden_changed and bool(gone))
            )
            kept = Record() if restart else old
            tip = self._tip(shop, head, base, kept.tip, old_files) if head else kept.tip
            offered = list(base.commits) or ([tip] if tip else [])
            wanted = set(shop.reachable("--no-walk", tips=offered))
            held = base.commits.keys() | (() if restart else served["commit"])
            shallow = {
                commit
                for commit, parents in base.commits.items()
                if commit in real_shallow or not held >= set(parents)
            }
            former = base.former_paths if restart else base.former_paths | paths
            new = Record(
                sight,
                head,
                tip,
                kept.followed,
                sorted(shallow.union(kept.shallow)),
                sorted(former - base.files.keys()),
            )
            if restart:
                packs.provide(shop, wanted, self._common / "packs", shop.folder / "fresh")
                self._restart(shop.folder / "fresh", new, base, wanted, served["commit"], gone)
            else:
                missing = wanted.difference(*served.values())
                packs.provide(shop, missing, self._common / "packs", self._packs)
                packs.merge_small(shop, self._packs, in_use=bool(self.files))
                # Like `follow`, this is not held up by what the agent has put in the way.
                with suppress(NotADirectoryError, IsADirectoryError):
                    self._offer(new)
                    for path, content in packs.unpacked_outline(shop, offered, missing).items():
                        self.own.write(path, content)
        self._record, self.files, self._filtered = new, base.files, self._source.filtered()
        self._overlooked = self._source.overlooked()
        self._save()

    def _since(self, shop: Workshop, old: str | None, new: str | None) -> tuple[set[str], bool]:
        """The paths deleted between two real commits, and whether hidden files were written."""
        if old in (None, new):
            return set(), False
        try:
            between = list(changes(shop, shop.ask("rev-list", f"{old}...{new}")))
        except GitError:  # rewritten and collected since
            return set(), True
        written = (self._sight.hides(each.path, each.after) for each in between if each.after)
        return {each.path for each in between if not each.after}, any(written)

    def _tip(self, shop: Workshop, head: str, base: Base, last: str | None, files: Files) -> str:
        if base.commits:
            return head
        if last and files == base.files:
            return last
        # With the real commit's date, agents that see the same get the same commit, and pack.
        date = shop.ask("log", "-1", "--date=raw", "--format=%cd", head)[0]
        tree = shop.tree(head, dict.fromkeys(base.left_out))
        return shop.commit(tree, [last] if last else [], f"Files as of {head[:12]}", date)

    def _restart(
        self,
        fresh: Path,
        new: Record,
        base: Base,
        present: set[str],
        served: Collection[str],
        gone: set[str],
    ) -> None:
        """Replace the whole repository, carrying the agent's own work over to the new one."""
        old, work = self._record, OwnWork(self.own)
        files = {
            "HEAD": lines([f"ref: {self._source.branch()}"]),
            "config": (self.own.read("HEAD") and self.own.read("config")) or self._config(),
            "info/exclude": b"",
        }
        in_view = {file.object_id for file in base.files.values()}

        def is_secret(path: str, file: File) -> bool:
            if self._sight.hides(path, file) or file.object_id in base.concealed:
                return True
            return path in gone and file.object_id not in in_view

        if work.tips() or work.index:
            earlier = self._set_aside(work)
            # Should the agent's repository be beyond reading, it starts afresh.
            with self._shop() as shop, suppress(GitError):
                packs.link(fresh, shop.objects / "pack")
                shop.borrow(earlier / "objects")
                shop.stop_history_at({*old.shallow, *new.shallow})
                scrub = Scrub(shop, is_secret, served, base.commits)
                followed = (
                    scrub.copy(old.followed) if old.followed and old.followed in served else None
                )
                if (
                    more := set(shop.reachable("--no-walk", tips=filter(None, [followed])))
                    - present
                ):
                    shop.pack(more, fresh)
                files |= scrub.carry_over(work, present | more)
                new.followed = followed
            if set(served).issuperset(work.tips().values()):
                shutil.rmtree(earlier)

        with self._shop() as trash:

            def swap() -> None:
                os.chmod(self.own.path, 0o755)
                for name in os.listdir(self.own.path):
                    os.rename(
                        self.own.path / name, trash.folder / f"old-{name[:8]}-{time.time_ns()}"
                    )
                os.rename(self._packs, trash.folder / "packs")
                packs.link(fresh, self._packs)
                for folder in ("objects/pack", "objects/info", "refs/heads", "refs/tags", "hooks"):
                    os.makedirs(self.own.path / folder)
                self._offer(new)
                # HEAD comes last: without it, the next launch starts again.
                for path in sorted(files, key=lambda path: path == "HEAD"):
                    self.own.write(path, files[path])

            self._at_once(swap)

    def _set_aside(self, work: OwnWork) -> Path:
        """Keep the repository as it was for the operator."""
        (shelf := self._home / "set-aside").mkdir(exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=shelf))
        copy = Workshop(folder, self._source.object_format)
        self.own.lend_objects(folder)
        packs.link(self._packs, copy.objects / "pack")
        copy.stop_history_at(self._record.shallow)
        (folder / "packed-refs").write_bytes(lines(f"{v} {k}" for k, v in work.tips().items()))
        if work.head.ref:
            (folder / "HEAD").write_bytes(lines([f"ref: {work.head.ref}"]))
        return folder

    def _config(self) -> bytes:
        source = self._source
        return settings.fixed(
            self._sight.agent.name, source.object_format, source.copied_settings()
        )

    def _offer(self, record: Record) -> None:
        # Even empty, this file keeps `git clone` from trying to copy the symlinks.
        self.own.write("shallow", lines(record.shallow))
        self.own.link_packs(os.listdir(self._packs), f"../../../{settings.SHOWN}/objects/pack")

    def mark_ownership(self, reach: Reach, authorship: Authorship) -> None:
        """Bring the index's flags and the pattern files up to date with who changed what."""
        began_ns = time.time_ns() - _CLOCK_SLACK_NS
        dirty = self._source.dirty() | self._overlooked
        ownership = Ownership(self._sight, reach, authorship, dirty, self._filtered)
        # Another git command of this agent's may hold the index. If it does for long, the one
        # that is waiting for us will fail on the same lock.
        deadline = time.monotonic() + _LOCK_SECONDS
        while not self._mark(ownership, began_ns) and time.monotonic() < deadline:
            time.sleep(_LOCK_SECONDS / 20)

    def _mark(self, ownership: Ownership, began_ns: int) -> bool:
        own, index = self.own, Index(self._source.object_format, [])
        version, info = own.version("index"), own.stat("index")
        if stored := own.read("index"):
            try:
                index = Index.parse(stored, index.object_format)
            except UnreadableIndex:
                return True
        # git trusts no entry that is as new as the index, so the index must not grow younger.
        time_ns = min(began_ns, info.st_mtime_ns if info else began_ns)
        files = {}
        if ownership.mark(index.entries, self.files, self._source.root, time_ns):
            files["index"] = bytes(index)
        tracked = {entry.path for entry in index.entries}
        patterns = ownership.patterns(tracked, [*self.files, *self._record.former_paths])
        files |= {path: text for path, text in patterns.items() if own.read(path) != text}

        def install() -> bool:
            # All or none: git deletes a file that leaves the sparse checkout with its flag unset.
            if "index" in files and (own.index_is_locked() or own.version("index") != version):
                return False
            for path, content in files.items():
                own.write(path, content, time_ns)
            return True

        return not files or bool(self._at_once(install))

    def _save(self) -> None:
        self._record.save(self._home / "record.json")

    def _shop(self) -> AbstractContextManager[Workshop]:
        return workshop(self._common / "workshops", self._source.object_format)


def clear_workshops(tree: Tree) -> None:
    """Remove what a daemon that died left half done."""
    shutil.rmtree(tree.state / "git/workshops", ignore_errors=True)


def _objects(shop: Workshop) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {"commit": set(), "tree": set(), "blob": set()}
    options = ("--batch-all-objects", "--unordered", "--batch-check=%(objecttype) %(objectname)")
    for kind, object_id in map(str.split, shop.ask("cat-file", *options)):
        found[kind].add(object_id)
    return found

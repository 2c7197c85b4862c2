"""One FUSE mount whose folders are the views."""

import gc
import os
import shutil
from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager
from itertools import count
from pathlib import Path

import pyfuse3
import trio

from repofs.errors import RepofsError
from repofs.fs import staging
from repofs.fs.core import APPEND, FIRST_VIEW_SLOT, HIDDEN, SLOT_BITS, WRITE, Core
from repofs.fs.documents import Documents
from repofs.fs.entry import Volume
from repofs.fs.files import Files
from repofs.fs.gate import lineage
from repofs.fs.graft import Graft
from repofs.fs.info import TextFile
from repofs.fs.listing import Listings
from repofs.fs.lookup import Lookups
from repofs.fs.loop import RequestLoop
from repofs.fs.metadata import Metadata
from repofs.fs.names import Names
from repofs.fs.node import Borrowed, Extra
from repofs.fs.operations import Operations
from repofs.fs.recorder import Recorder
from repofs.fs.renames import Renames
from repofs.fs.saving import Saving
from repofs.fs.special import SpecialFile
from repofs.fs.special_files import SpecialFiles
from repofs.fs.view import View
from repofs.tree import INFO_FOLDER, Tree

MOST_VIEWS = 1000
# A closed view is a cycle, and the daemon's collector hardly ever runs by itself.
_CLOSES_PER_COLLECTION = 32
assert MOST_VIEWS + FIRST_VIEW_SLOT <= 1 << SLOT_BITS
# Without default_permissions, so that `access` is ours to answer.
_OPTIONS = {"fsname=repofs", "subtype=repofs", "noatime"}


class Filesystem:
    def __init__(self, tree: Tree, changes: Recorder, documents: Documents) -> None:
        self._core = core = Core(changes)
        self._documents = documents
        documents.on_replaced = lambda path: core.watcher.catch_up()
        self._staging = tree.state / "staging"
        shutil.rmtree(self._staging, ignore_errors=True)
        self._volumes: dict[Path, Volume] = {}
        self._main = self._volume(tree.root, governed=True, recorded=True)
        self._closes = count(1)
        self._loop = RequestLoop()
        self._special = special = SpecialFiles(core)
        lookups = Lookups(core)
        listings = Listings(core, lookups)
        files = Files(core, lookups.retries, special)
        names = Names(core, lookups, files)
        metadata = Metadata(core, files, special, self._main.fd)
        self._operations = Operations(
            core,
            self._loop,
            *(core.forget, lookups.lookup, lookups.getattr, lookups.readlink),
            *(listings.opendir, listings.readdir, listings.fsyncdir, listings.releasedir),
            *(files.open, files.read, files.write, files.flush, files.fsync, files.release),
            *(names.create, names.mkdir, names.mknod, names.symlink, names.link),
            *(names.unlink, names.rmdir, Renames(core, names, Saving(core, names, special)).rename),
            *(metadata.setattr, metadata.access, metadata.statfs),
            *(metadata.getxattr, metadata.listxattr, metadata.setxattr, metadata.removexattr),
        )

    def mount(self, folder: Path) -> None:
        try:
            pyfuse3.init(self._operations, str(folder), _OPTIONS)
        except RuntimeError:
            raise RepofsError("FUSE would not mount") from None

    async def serve(self) -> None:
        """Answer requests until something unmounts the filesystem."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._core.watcher.run)
            await self._loop.run()
            nursery.cancel_scope.cancel()

    def attach(self, view: View, grafts: Iterable[Graft], placeholders: Iterable[str]) -> None:
        core = self._core
        taken = {other.slot for other in core.views.values()}
        view.slot = next(slot for slot in count(FIRST_VIEW_SLOT) if slot not in taken)
        view.volumes.append(self._volume(view.root_folder, governed=True))
        (self._staging / view.name).mkdir(parents=True, exist_ok=True)
        view.staging = self._volume(self._staging / view.name, governed=False)
        view.volumes.append(view.staging)
        self._show(view, INFO_FOLDER, core.virtual(view, INFO_FOLDER, listed=False))
        files: dict[str, SpecialFile] = {
            "rules": TextFile(view.agent.describe),
            "denials": TextFile(lambda: "".join(view.latest_denials)),
            "doc": self._documents.control(view),
        }
        for name, file in files.items():
            self._show_file(view, f"{INFO_FOLDER}/{name}", file)
        for typed in placeholders:
            name, slash, _ = typed.partition("/")
            is_folder = os.path.isdir(view.root_folder / name)
            level = view.agent.level(name, is_folder)
            if level is HIDDEN or (level < WRITE and not os.path.lexists(view.root_folder / name)):
                empty = None if slash else TextFile(str)
                self._show(view, name, core.virtual(view, name, empty, listed=False))
        self._show_common(view)
        for graft in grafts:
            self._show_graft(view, graft)
        core.views[os.fsencode(view.name)] = view

    def _show_common(self, view: View) -> None:
        """Documents, and in a task also scratch, are the main tree's."""
        agent = view.agent
        borrowed = list(agent.policy.scratch_folders) if view.task else []
        for path in agent.policy.documents:
            if agent.level(path) >= APPEND:
                self._show_file(view, path, self._documents.file(view, path))
            elif view.task and agent.level(path) is not HIDDEN:
                borrowed.append(path)
        for path in (path.rstrip("/") for path in borrowed):
            if agent.level(path, is_folder=path not in agent.policy.documents) is not HIDDEN:
                self._show(view, path, Borrowed(self._main, os.fsencode(path), agent.place(path)))

    def _show_graft(self, view: View, graft: Graft) -> None:
        if isinstance(graft.folder, SpecialFile):
            return self._show_file(view, graft.path, graft.folder)
        volume = self._volume(graft.folder, governed=False)
        view.volumes.append(volume)
        view.grafts[volume] = graft
        self._show(view, graft.path, Borrowed(volume, b"", view.place_of(volume, b"")))

    def _show_file(self, view: View, path: str, file: SpecialFile) -> None:
        self._show(view, path, self._core.virtual(view, path, file))

    def _show(self, view: View, path: str, extra: Extra) -> None:
        folder, _, name = os.fsencode(path).rpartition(b"/")
        view.extras.setdefault(folder, {})[name] = extra

    def _volume(self, folder: Path, governed: bool, recorded: bool = False) -> Volume:
        if folder not in self._volumes:
            self._volumes[folder] = Volume(folder, governed, recorded)
            self._core.mirror.watch(self._volumes[folder].root)
        self._volumes[folder].users += 1
        return self._volumes[folder]

    async def detach(self, view: View) -> None:
        """Revoke a view. By the time this first waits, nothing more can be written through it."""
        core, name = self._core, os.fsencode(view.name)
        view.live = False
        core.views.pop(name, None)
        core.forget_callers(view)
        if next(self._closes) % _CLOSES_PER_COLLECTION == 0:
            gc.collect()
        self._special.revoke(view)
        for handle in core.handles.files.values():
            if handle.view is view:
                core.handles.revoke(handle)
        staging.discard_all(view, self._staging / view.name)
        for folder, volume in list(self._volumes.items()):
            volume.users -= view.volumes.count(volume)
            if not volume.users:
                core.mirror.release(self._volumes.pop(folder))
        core.kernel.drop_name(pyfuse3.ROOT_INODE, name, urgent=True)
        await core.kernel.settle_all()

    def paused(
        self, paths: list[str] | None = None, writes: bool = False
    ) -> AbstractAsyncContextManager[None]:
        """Hold back changes below `paths`; with `writes`, also those to files already open."""
        return self._core.gate.closed(self._main, [""] if paths is None else paths, writes)

    async def catch_up(self) -> None:
        """Make every view see what is on the disk now."""
        self._core.watcher.catch_up()
        await self._core.kernel.settle_all()

    async def changed(self, paths: list[str]) -> None:
        """Files below `paths` were replaced, so descriptors opened earlier must write no more."""
        tops = set(paths)
        for handle in self._core.handles.files.values():
            path = os.fsdecode(handle.entry.path)
            if handle.entry.volume is self._main and not tops.isdisjoint(lineage(path)):
                self._core.handles.revoke_writing(handle)
        # No waiting here: a paused writer may hold the very lock that a notice needs.
        self._core.watcher.catch_up()
        await self._core.kernel.settle(patience=0)

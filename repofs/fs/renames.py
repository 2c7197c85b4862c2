"""Renaming, which must never hand an agent a way to write what is not its own."""

import errno
import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

from pyfuse3 import RENAME_EXCHANGE, RENAME_NOREPLACE, FUSEError, RequestContext

from repofs.beneath import open_beneath, rename_at
from repofs.errors import Refusal
from repofs.fs import staging
from repofs.fs.core import APPEND, HIDDEN, WRITE, Core, Spot, is_operators_git
from repofs.fs.entry import Entry, Volume, identity
from repofs.fs.names import Names, check_plain_if_git_reads, mark_if_git, refuse_extra
from repofs.fs.node import Node, VirtualNode
from repofs.fs.saving import Saving
from repofs.fs.view import View
from repofs.policy import Place, same_writers


class _Moving(NamedTuple):
    """A file or folder that a rename carries along."""

    old_path: bytes
    new_path: bytes
    old_place: Place
    new_place: Place
    info: os.stat_result


class Renames:
    def __init__(self, core: Core, names: Names, saving: Saving) -> None:
        self._core = core
        self._names = names
        self._saving = saving

    def rename(
        self,
        old_id: int,
        old_name: bytes,
        new_id: int,
        new_name: bytes,
        flags: int,
        context: RequestContext,
    ) -> None:
        core = self._core
        old_folder, new_folder = core.node(old_id), core.node(new_id)
        if flags & ~(RENAME_EXCHANGE | RENAME_NOREPLACE):
            raise FUSEError(errno.EINVAL)
        if old_folder.view is not new_folder.view:
            raise FUSEError(errno.EXDEV)
        onto_special = isinstance((new_folder.extras or {}).get(new_name), VirtualNode)
        if staging.held_at(old_folder, old_name) or onto_special:
            return self._saving.save(old_folder, old_name, new_folder, new_name, flags, context.pid)
        refuse_extra(old_folder, old_name, "rename")
        refuse_extra(new_folder, new_name, "rename")
        with core.reach(old_id, old_name, "rename") as old:
            info = self._names.check_removable(old, "rename")
            with core.reach(new_id, new_name, "rename") as new:
                if old.parent.volume is not new.parent.volume:
                    raise FUSEError(errno.EXDEV)
                if flags & RENAME_EXCHANGE:
                    self._exchange(old, info, new)
                else:
                    self._move(old, info, new, flags)
                old.folder.view.record("rename", old.parent.volume, old.path, to=new.shown)

    def _move(self, old: Spot, info: os.stat_result, new: Spot, flags: int) -> None:
        core, view = self._core, old.folder.view
        if new.info is not None:
            if new.level_of(new.info) is not WRITE:
                raise view.deny("rename", new.shown, stat.S_ISDIR(new.info.st_mode))
            if flags & RENAME_NOREPLACE:
                raise FUSEError(errno.EEXIST)
            if identity(new.info) == identity(info):
                return
        mail = new.place.file is APPEND and stat.S_ISREG(info.st_mode)
        moving = self._check_cargo(old, info, new, mail)
        if new.info is not None and not stat.S_ISDIR(new.info.st_mode):
            core.before_change(view, new, "remove")
        self._keep(old, moving)
        mark_if_git(old, new.name)
        rename_at(old.fd, old.name, new.fd, new.name, RENAME_NOREPLACE if mail else flags)
        if new.info is not None:
            self._names.gone(new, new.info)
        elif (unnoticed := new.parent.children.get(new.name)) is not None:
            core.mirror.removed(unnoticed)
        self._settle(self._take_out(old), old, new, moving)

    def _exchange(self, old: Spot, info: os.stat_result, new: Spot) -> None:
        other = self._names.check_removable(new, "rename")
        there, back = self._check_cargo(old, info, new), self._check_cargo(new, other, old)
        self._keep(old, there + back, arriving=False)
        self._keep(old, there + back)
        mark_if_git(old, new.name)
        mark_if_git(new, old.name)
        rename_at(old.fd, old.name, new.fd, new.name, RENAME_EXCHANGE)
        first, second = self._take_out(old), self._take_out(new)
        self._settle(first, old, new, there)
        self._settle(second, new, old, back)

    def _check_cargo(
        self, old: Spot, info: os.stat_result, new: Spot, mail: bool = False
    ) -> list[_Moving]:
        """All that would move, each of it writable before and after."""
        view, governed = old.folder.view, old.parent.volume.governed
        check_plain_if_git_reads(new.name, info.st_mode)
        top = _Moving(old.path, new.path, old.place, new.place, info)
        moving = [top, *self._below(view, old.parent, top)]
        for item in moving if governed else ():
            is_folder = stat.S_ISDIR(item.info.st_mode)
            old_path, new_path = os.fsdecode(item.old_path), os.fsdecode(item.new_path)
            before, after = (
                place.folder if is_folder else place.file
                for place in (item.old_place, item.new_place)
            )
            if item is top and after is not WRITE and not mail:
                raise view.deny("rename", new_path, is_folder)
            documents = view.agent.policy.documents
            if item is not top and not (
                before is after is WRITE and old_path not in documents and new_path not in documents
            ):
                raise _cannot_move(view, old)
            linked = not is_folder and item.info.st_nlink > 1
            if linked and (mail or not same_writers(view.agent, old_path, new_path)):
                raise FUSEError(errno.EXDEV)  # its other names would go on writing it
        return moving

    def _below(self, view: View, parent: Entry, top: _Moving) -> Iterator[_Moving]:
        folders = [top] if stat.S_ISDIR(top.info.st_mode) else []
        while folders:
            folder = folders.pop()
            fd = open_beneath(parent.volume.fd, folder.old_path, os.O_RDONLY | os.O_DIRECTORY)
            try:
                for text in os.listdir(fd):
                    name = os.fsencode(text)
                    old_place = folder.old_place.child(text)
                    if is_operators_git(parent, fd, name):
                        old_place = view.agent.place(".git")  # hidden, as that one is
                    item = _Moving(
                        folder.old_path + b"/" + name,
                        folder.new_path + b"/" + name,
                        old_place,
                        folder.new_place.child(text),
                        os.lstat(name, dir_fd=fd),
                    )
                    yield item
                    if stat.S_ISDIR(item.info.st_mode):
                        folders.append(item)
            finally:
                os.close(fd)

    def _keep(self, old: Spot, moving: list[_Moving], arriving: bool = True) -> None:
        view = old.folder.view
        for item, fd, name in _files(old.parent.volume, moving, moved=False):
            if not item.old_place.scratch:
                self._core.keep(view, item.old_path, fd, name, "remove")
            if arriving and not item.new_place.scratch:
                self._core.keep(view, item.new_path, fd, name, "create")

    def _take_out(self, old: Spot) -> Entry | None:
        entry = old.parent.children.pop(old.name, None)
        for view in entry.nodes if entry else ():
            if entry and view is not old.folder.view:
                self._core.mirror.drop_name(entry, view, urgent=True)
        return entry

    def _settle(self, top: Entry | None, old: Spot, new: Spot, moving: list[_Moving]) -> None:
        """Give every node and open descriptor of what moved the rights of its new place."""
        core, actor = self._core, old.folder.view
        core.mirror.names_changed(old.parent, by=old.folder)
        core.mirror.names_changed(new.parent, by=new.folder)
        if top is not None:
            top.parent, top.name = new.parent, new.name
            new.parent.children[new.name] = top
            core.mirror.touched(top)
            for entry in top.subtree():
                assert entry.parent is not None
                entry.path = entry.parent.below(entry.name)
                for view, node in list(entry.nodes.items()):
                    if node.entry is not None:
                        self._rejudge(view, node, entry)
        for item in moving:
            for handle in core.handles.of_file(identity(item.info)):
                level = handle.view.place_of(new.parent.volume, item.new_path).file
                if level is HIDDEN:
                    core.handles.revoke(handle)
                elif level is not WRITE or (handle.node.peers and handle.node.entry is None):
                    core.handles.revoke_writing(handle)
        for item, fd, name in _files(new.parent.volume, moving, moved=True):
            if not item.new_place.scratch:
                core.changes.after(actor.agent, os.fsdecode(item.new_path), fd, name)

    def _rejudge(self, view: View, node: Node, entry: Entry) -> None:
        place = view.place_of(entry.volume, entry.path)
        level = place.folder if entry.is_folder else place.file
        if entry.is_folder and level is not HIDDEN:
            node.place, node.level, node.extras = place, level, view.extras_in(entry)
            node.pages = None  # other names may be hidden here
        elif level is node.level and node.shared == (place.common and level is WRITE):
            node.place = place
        else:
            self._core.mirror.drop_name(entry, view, urgent=False)
            self._core.mirror.cut(node)


def _files(
    volume: Volume, moving: list[_Moving], moved: bool
) -> Iterator[tuple[_Moving, int, bytes]]:
    """Each file that history follows, with its present folder and name."""
    for item in moving if volume.recorded else ():
        if not stat.S_ISDIR(item.info.st_mode):
            folder, _, name = (item.new_path if moved else item.old_path).rpartition(b"/")
            fd = open_beneath(volume.fd, folder)
            try:
                yield item, fd, name
            finally:
                os.close(fd)


def _cannot_move(view: View, folder: Spot) -> FUSEError:
    reason = "a folder moves only if you may write all that is in it, before and after"
    advice = "Move your own files out of it one by one."
    return view.refuse("rename", folder.shown, Refusal(errno.EACCES, reason, advice))

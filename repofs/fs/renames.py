"""Renaming, which must never hand an agent a way to write what is not its own.

A rename is a generator of small steps. Most finish at once. One that moves a large folder goes on
between other requests, with both places closed to change so that its checks still hold at the end.
"""

import errno
import os
import stat
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial
from itertools import chain

import trio
from pyfuse3 import RENAME_EXCHANGE, RENAME_NOREPLACE, FUSEError, RequestContext

from repofs.beneath import rename_at
from repofs.fs import staging
from repofs.fs.cargo import Moving, cargo, recorded_files
from repofs.fs.core import APPEND, HIDDEN, WRITE, Core, Spot
from repofs.fs.entry import Entry, identity
from repofs.fs.mirror import stale
from repofs.fs.names import Names, mark_if_git, refuse_extra
from repofs.fs.node import Node, VirtualNode
from repofs.fs.retry import Retry
from repofs.fs.saving import Saving
from repofs.fs.view import View

_STEPS_AT_ONCE = 200

Steps = Generator[Retry | None, None, None]
Moves = Generator[Retry | None, None, list[Moving]]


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
        steps = self._steps(old_id, old_name, new_id, new_name, flags)
        for count, wait in enumerate(steps):
            if wait or count == _STEPS_AT_ONCE:
                raise Retry(partial(_finish, steps, wait), then_done=True)

    def _steps(
        self, old_id: int, old_name: bytes, new_id: int, new_name: bytes, flags: int
    ) -> Steps:
        core = self._core
        with (
            core.reach(old_id, old_name, "rename") as old,
            core.reach(new_id, new_name, "rename") as new,
        ):
            info, volume = self._names.check_removable(old, "rename"), old.parent.volume
            if volume is not new.parent.volume:
                raise FUSEError(errno.EXDEV)
            views = core.views.values()
            if any(view.binds_within(volume, spot.path) for view in views for spot in (old, new)):
                raise FUSEError(errno.EXDEV)
            with core.gate.moving(volume, [os.fsdecode(old.path), os.fsdecode(new.path)]):
                if flags & RENAME_EXCHANGE:
                    moved = yield from self._exchange(old, info, new)
                else:
                    moved = yield from self._move(old, info, new, flags)
                view = old.folder.view
                view.record("rename", volume, old.path, to=new.shown)
                for item, fd, name in recorded_files(volume, moved, moved=True):
                    if not item.new_place.scratch:
                        core.changes.after(view.agent, os.fsdecode(item.new_path), fd, name)
                    yield None

    def _move(self, old: Spot, info: os.stat_result, new: Spot, flags: int) -> Moves:
        core, view = self._core, old.folder.view
        if new.info is not None:
            if new.level_of(new.info) is not WRITE:
                raise view.deny("rename", new.shown, stat.S_ISDIR(new.info.st_mode))
            if flags & RENAME_NOREPLACE:
                raise FUSEError(errno.EEXIST)
            if identity(new.info) == identity(info):
                return []
        mail = new.place.file is APPEND and stat.S_ISREG(info.st_mode)
        moving = yield from _gather(cargo(old, info, new, mail))
        if new.info is not None and not stat.S_ISDIR(new.info.st_mode):
            yield from _patiently(partial(core.before_change, view, new, "remove"))
        yield from self._keep(old, moving)
        _rename_on_disk(old, new, RENAME_NOREPLACE if mail else flags)
        if new.info is not None:
            self._names.gone(new, new.info)
        elif (unnoticed := new.parent.children.get(new.name)) is not None:
            core.mirror.removed(unnoticed)
        self._settle(self._take_out(old), old, new, moving)
        return moving

    def _exchange(self, old: Spot, info: os.stat_result, new: Spot) -> Moves:
        other = self._names.check_removable(new, "rename")
        there = yield from _gather(cargo(old, info, new))
        back = yield from _gather(cargo(new, other, old))
        yield from self._keep(old, there + back)
        mark_if_git(new, old.name)
        _rename_on_disk(old, new, RENAME_EXCHANGE)
        first, second = self._take_out(old), self._take_out(new)
        self._settle(first, old, new, there)
        self._settle(second, new, old, back)
        return there + back

    def _keep(self, old: Spot, moving: list[Moving]) -> Steps:
        """History takes a move for removals, and then for new files."""
        keep = partial(self._core.keep, old.folder.view)
        for item, fd, name in recorded_files(old.parent.volume, moving, moved=False):
            if not item.old_place.scratch:
                yield from _patiently(partial(keep, item.old_path, fd, name, "remove"))
        for item, fd, name in recorded_files(old.parent.volume, moving, moved=False):
            if not item.new_place.scratch:
                yield from _patiently(partial(keep, item.new_path, fd, name, "create"))

    def _take_out(self, old: Spot) -> Entry | None:
        entry = old.parent.children.pop(old.name, None)
        for view in entry.nodes if entry else ():
            if entry and view is not old.folder.view:
                self._core.mirror.drop_name(entry, view, urgent=True)
        return entry

    def _settle(self, top: Entry | None, old: Spot, new: Spot, moving: list[Moving]) -> None:
        """Give every node and open descriptor of what moved the rights of its new place."""
        core = self._core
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


def _gather(items: Iterator[Moving]) -> Moves:
    found = []
    for item in items:
        found.append(item)
        yield None
    return found


def _patiently(action: Callable[[], None]) -> Steps:
    while True:
        try:
            action()
            break
        except Retry as wait:
            yield wait
    yield None


async def _finish(steps: Steps, first: Retry | None) -> None:
    with closing(steps):
        for count, wait in enumerate(chain([first], steps)):
            if wait:
                await wait.after()
            elif count % _STEPS_AT_ONCE == 0:
                await trio.lowlevel.checkpoint()


def _rename_on_disk(old: Spot, new: Spot, flags: int) -> None:
    if not old.folder.view.live or old.parent.gone or new.parent.gone:
        raise stale()
    mark_if_git(old, new.name)
    rename_at(old.fd, old.name, new.fd, new.name, flags)

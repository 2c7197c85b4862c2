"""Making and removing names."""

import errno
import os
import stat
from collections.abc import Callable
from contextlib import suppress

from pyfuse3 import EntryAttributes, FileInfo, FUSEError, RequestContext

from repofs.errors import Refusal
from repofs.fs import staging
from repofs.fs.core import APPEND, HIDDEN, WRITE, Core, Spot, by_descriptor
from repofs.fs.entry import Entry
from repofs.fs.files import SET_ID, Files, disk_flags
from repofs.fs.handle import FileHandle
from repofs.fs.lookup import Lookups, nameless_attributes
from repofs.fs.mirror import stale
from repofs.fs.node import Borrowed, Node, VirtualNode
from repofs.fs.special_files import keeps_document
from repofs.fs.view import View
from repofs.policy import Place, same_writers
from repofs.tree import AGENT_MARK

_GIT_READS = (b".git", b".gitignore", b".gitattributes", b".gitmodules")


def check_plain_if_git_reads(name: bytes, mode: int) -> None:
    """A FIFO by such a name would make the operator's git wait for ever."""
    if name in _GIT_READS and stat.S_ISFIFO(mode):
        raise FUSEError(errno.EPERM)


def check_no_detour(spot: Spot, place: Place, mode: int) -> None:
    """With `conf/app.yaml` protected, a symlink named `conf` would supply that file."""
    if place.shelters and stat.S_ISLNK(mode):
        reason = "the policy limits a path below this name, so it cannot be a symlink"
        refusal = Refusal(errno.EACCES, reason, "Make a real folder.")
        raise spot.folder.view.refuse("symlink", spot.shown, refusal)


def mark_if_git(spot: Spot, name: bytes | None = None) -> None:
    """A nested `.git` stays visible only if it is known to be an agent's. `name` is what the
    file is called at the moment, if not yet `.git`."""
    if spot.parent.volume.governed and (name or spot.name) == b".git":
        path = by_descriptor(spot.fd, spot.name)
        os.setxattr(path, AGENT_MARK, b"1", follow_symlinks=False)


def refuse_extra(folder: Node, name: bytes, operation: str) -> None:
    """Documents, grafts and `.repofs` keep their names."""
    extra = folder.extras.get(name) if folder.extras else None
    if isinstance(extra, VirtualNode):
        raise keeps_document(extra, operation)
    if extra is not None:
        raise FUSEError(errno.EBUSY)


class Names:
    def __init__(self, core: Core, lookups: Lookups, files: Files) -> None:
        self._core = core
        self._lookups = lookups
        self._files = files
        self._umask = os.umask(0)
        os.umask(self._umask)

    def create(
        self, folder_id: int, name: bytes, mode: int, flags: int, context: RequestContext
    ) -> tuple[FileInfo, EntryAttributes]:
        core = self._core
        with core.reach(folder_id, name, "create") as spot:
            view = spot.folder.view
            if spot.place.file is not WRITE and staging.is_temp_file(spot, flags):
                held = staging.hold(spot)
                opened, attributes = self._open_existing(folder_id, name, flags, context)
                # Only now, since a new file's mode does not bind the open that makes it.
                attributes.st_mode = stat.S_IFREG | mode & 0o777
                os.chmod(held.path, mode & 0o777, dir_fd=held.volume.fd)
                return opened, attributes
            if spot.place.file < APPEND:
                raise view.deny("create", spot.shown)
            if spot.info is not None and not flags & os.O_EXCL:  # a peer was quicker
                if not stat.S_ISREG(spot.info.st_mode):
                    raise stale()
                return self._open_existing(folder_id, name, flags, context)
            core.handles.check_room(view)
            how = disk_flags(flags, spot.place.file) | os.O_CREAT | os.O_EXCL
            self._check_free(spot)
            core.before_change(view, spot, "create")
            fd = os.open(name, how, mode & 0o777, dir_fd=spot.fd)
            try:
                if mode & self._umask:
                    os.fchmod(fd, mode & 0o777)
                node, entry, attributes = self._made(spot, "create", context, os.fstat(fd))
            except BaseException:
                os.close(fd)
                raise
        handle = FileHandle(fd, flags, node, view, entry)
        handle.created = handle.logged = True
        return self._files.register(handle, keep_cache=False), attributes

    def _open_existing(
        self, folder_id: int, name: bytes, flags: int, context: RequestContext
    ) -> tuple[FileInfo, EntryAttributes]:
        core = self._core
        id = self._lookups.lookup(folder_id, name, context).st_ino
        try:
            opened = self._files.open_node(core.node(id), core.node(folder_id).view, flags, 0)
            return opened, self._lookups.lookup(folder_id, name, context)
        finally:
            core.forget([(id, 1)])

    def mkdir(
        self, folder_id: int, name: bytes, mode: int, context: RequestContext
    ) -> EntryAttributes:
        with self._core.reach(folder_id, name, "mkdir") as spot:
            if not (spot.place.may_make_folder or spot.place.folder >= APPEND):
                raise spot.folder.view.deny("mkdir", spot.shown, is_folder=True)
            self._check_free(spot)
            os.mkdir(name, mode & 0o1777, dir_fd=spot.fd)
            return self._made(spot, "mkdir", context, self._unmask(spot, mode))[2]

    def mknod(
        self, folder_id: int, name: bytes, mode: int, device: int, context: RequestContext
    ) -> EntryAttributes:
        if stat.S_ISCHR(mode) or stat.S_ISBLK(mode):
            raise FUSEError(errno.EPERM)
        check_plain_if_git_reads(name, mode)

        def make(spot: Spot) -> os.stat_result:
            os.mknod(name, mode & ~SET_ID, dir_fd=spot.fd)
            return self._unmask(spot, mode)

        return self._make_special(folder_id, name, "create", make, context)

    def symlink(
        self, folder_id: int, name: bytes, target: bytes, context: RequestContext
    ) -> EntryAttributes:
        def make(spot: Spot) -> os.stat_result:
            check_no_detour(spot, spot.place, stat.S_IFLNK)
            os.symlink(target, name, dir_fd=spot.fd)
            return os.lstat(name, dir_fd=spot.fd)

        return self._make_special(folder_id, name, "symlink", make, context)

    def link(
        self, id: int, folder_id: int, name: bytes, context: RequestContext
    ) -> EntryAttributes:
        node, view = self._core.node(id), self._core.node(folder_id).view
        if isinstance(node, VirtualNode):
            raise keeps_document(node, "link")
        if (source := node.entry) is None:
            raise stale()

        def make(spot: Spot) -> os.stat_result:
            if self._core.gate.pauses:  # a folder on the move has had its links counted
                self._core.gate.check(source.volume, source.path)
            self._check_same_writers(view, node, source, spot)
            mode = self._core.mirror.stat(source).st_mode
            check_plain_if_git_reads(name, mode)
            check_no_detour(spot, spot.place, mode)
            fd, _ = self._core.mirror.open(source)
            try:
                os.link(by_descriptor(fd), name, dst_dir_fd=spot.fd, follow_symlinks=True)
                return os.fstat(fd)
            finally:
                os.close(fd)

        return self._make_special(folder_id, name, "link", make, context)

    def _check_same_writers(self, view: View, node: Node, source: Entry, spot: Spot) -> None:
        ways = (source.path, spot.path), (spot.path, source.path)
        crosses = any(view.leaves_direct(source.volume, *way) for way in ways)
        if node.level is WRITE and source.volume is spot.parent.volume and not crosses:
            governed = source.volume.governed
            if not governed or same_writers(view.agent, os.fsdecode(source.path), spot.shown):
                return
        raise FUSEError(errno.EXDEV)  # on which tools copy instead

    def _make_special(
        self,
        folder_id: int,
        name: bytes,
        operation: str,
        make: Callable[[Spot], os.stat_result],
        context: RequestContext,
    ) -> EntryAttributes:
        with self._core.reach(folder_id, name, operation) as spot:
            view = spot.folder.view
            if operation == "link" and spot.place.file is APPEND:
                raise FUSEError(errno.EXDEV)
            if spot.place.file is not WRITE:
                raise view.deny(operation, spot.shown)
            if name == b".git":
                refusal = Refusal(errno.EACCES, "`.git` must be a folder or a plain file")
                raise view.refuse(operation, spot.shown, refusal)
            self._check_free(spot)
            self._core.before_change(view, spot, "create")
            _, entry, attributes = self._made(spot, operation, context, make(spot))
            self._core.after_change(view, entry, spot.place)
            return attributes

    def _check_free(self, spot: Spot) -> None:
        if spot.info is not None:
            is_folder = stat.S_ISDIR(spot.info.st_mode)
            if spot.level_of(spot.info) is HIDDEN:
                raise spot.folder.view.deny("create", spot.shown, is_folder)
            raise FUSEError(errno.EEXIST)

    def _unmask(self, spot: Spot, mode: int) -> os.stat_result:
        """The kernel has applied the agent's umask; take back the daemon's own."""
        fd = os.open(spot.name, os.O_PATH | os.O_NOFOLLOW, dir_fd=spot.fd)
        try:
            if mode & self._umask:
                os.chmod(by_descriptor(fd), stat.S_IMODE(os.fstat(fd).st_mode) | mode & 0o777)
            return os.fstat(fd)
        finally:
            os.close(fd)

    def _made(
        self, spot: Spot, operation: str, context: RequestContext, info: os.stat_result
    ) -> tuple[Node, Entry, EntryAttributes]:
        core, view = self._core, spot.folder.view
        try:
            mark_if_git(spot)
        except OSError:  # unmarked, it would vanish from the view
            (os.rmdir if stat.S_ISDIR(info.st_mode) else os.unlink)(spot.name, dir_fd=spot.fd)
            raise
        if (old := spot.parent.children.get(spot.name)) is not None:
            core.mirror.removed(old)
        entry = core.mirror.child(spot.parent, spot.name, info)
        core.mirror.names_changed(spot.parent, by=spot.folder)
        view.record(operation, entry.volume, entry.path)
        node = core.node_for(view, entry, spot.place)
        return node, entry, core.introduce(node, view, info, context.pid)

    def unlink(self, folder_id: int, name: bytes, context: RequestContext) -> None:
        folder = self._core.node(folder_id)
        if folder.extras and (held := staging.held_at(folder, name)):
            return self.let_go(folder, name, held)
        self._remove(folder, name, "unlink", os.unlink)

    def rmdir(self, folder_id: int, name: bytes, context: RequestContext) -> None:
        self._remove(self._core.node(folder_id), name, "rmdir", os.rmdir)

    def _remove(
        self, folder: Node, name: bytes, operation: str, remove: Callable[..., None]
    ) -> None:
        refuse_extra(folder, name, operation)
        with self._core.reach(folder.id, name, operation) as spot:
            info = self.check_removable(spot, operation)
            if not stat.S_ISDIR(info.st_mode):
                self._core.before_change(folder.view, spot, "remove")
            remove(name, dir_fd=spot.fd)
            self.gone(spot, info)
            folder.view.record(operation, spot.parent.volume, spot.path)

    def check_removable(self, spot: Spot, operation: str) -> os.stat_result:
        if spot.info is None:
            raise FUSEError(errno.ENOENT)
        level = spot.level_of(spot.info)
        if level is not WRITE:
            code = errno.ENOENT if level is HIDDEN else errno.EACCES
            is_folder = stat.S_ISDIR(spot.info.st_mode)
            raise spot.folder.view.deny(operation, spot.shown, is_folder, code)
        return spot.info

    def gone(self, spot: Spot, info: os.stat_result) -> None:
        """This view has removed what was at the spot."""
        mirror, view = self._core.mirror, spot.folder.view
        if (entry := spot.parent.children.get(spot.name)) is not None:
            node = entry.nodes.get(view)
            if node is not None and not (entry.twins and len(entry.twins) > 1):
                node.last = nameless_attributes(node, info)
                node.last.st_nlink = 0
            mirror.removed(entry, by=view)
        mirror.names_changed(spot.parent, by=spot.folder)

    def let_go(self, folder: Node, name: bytes, held: Borrowed) -> None:
        assert folder.extras is not None
        del folder.extras[name]
        with suppress(FileNotFoundError):  # renamed into place
            os.unlink(held.path, dir_fd=held.volume.fd)
        if (entry := held.volume.root.children.get(held.path)) is not None:
            self._core.handles.revoke_if_moved(entry.identity)
            self._core.mirror.removed(entry, by=folder.view)

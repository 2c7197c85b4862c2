"""Judges a temp file as it is renamed into place."""

import errno
import os
import shutil
import stat

from pyfuse3 import RENAME_EXCHANGE, RENAME_NOREPLACE, FUSEError

from repofs.beneath import open_beneath
from repofs.errors import Refusal
from repofs.fs import staging
from repofs.fs.core import APPEND, WRITE, Core, Spot, by_descriptor
from repofs.fs.names import Names, refuse_extra
from repofs.fs.node import Borrowed, Node, VirtualNode
from repofs.fs.special_files import SpecialFiles, keeps_document

# Far above any document's own limit; it only bounds what is read into memory.
_MOST_BYTES = 64 << 20
_CHUNK = 1 << 20
_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


class Saving:
    def __init__(self, core: Core, names: Names, special: SpecialFiles) -> None:
        self._core = core
        self._names = names
        self._special = special

    def save(
        self, folder: Node, name: bytes, new_folder: Node, new_name: bytes, flags: int, pid: int
    ) -> None:
        target = (new_folder.extras or {}).get(new_name)
        held = staging.held_at(folder, name)
        if flags & RENAME_EXCHANGE:
            raise FUSEError(errno.EINVAL)
        if isinstance(target, VirtualNode) and held:
            self._submit(held.volume.fd, held.path, target, pid)
        elif isinstance(target, VirtualNode):
            self._submit_real_file(folder, name, target, pid)
            # The kernel now takes the document's name for the temp file's inode.
            self._core.kernel.drop_name(new_folder.id, new_name, urgent=False)
        elif held:
            refuse_extra(new_folder, new_name, "rename")
            with self._core.reach(new_folder.id, new_name, "rename") as spot:
                self._install(held, spot, flags)
        if held:
            self._names.let_go(folder, name, held)

    def _submit_real_file(self, folder: Node, name: bytes, target: VirtualNode, pid: int) -> None:
        refuse_extra(folder, name, "rename")
        with self._core.reach(folder.id, name, "rename") as spot:
            self._names.check_removable(spot, "rename")
            self._core.before_change(folder.view, spot, "remove")
            self._submit(spot.fd, name, target, pid)
            os.unlink(name, dir_fd=spot.fd)
            if (entry := spot.parent.children.get(name)) is not None:
                self._core.mirror.removed(entry, by=folder.view)
            self._core.mirror.names_changed(spot.parent, by=folder)

    def _submit(self, folder_fd: int, name: bytes, document: VirtualNode, pid: int) -> None:
        info = os.lstat(name, dir_fd=folder_fd)
        if document.file is None or not stat.S_ISREG(info.st_mode):
            raise keeps_document(document, "rename")
        if info.st_size > _MOST_BYTES:
            refusal = Refusal(errno.EFBIG, "this is far over the document's cap", "Write less.")
            raise document.view.refuse("write", document.path, refusal)
        with open(open_beneath(folder_fd, name, _READ), "rb") as draft:
            self._special.replace(document, draft.read(_MOST_BYTES), pid)

    def _install(self, held: Borrowed, spot: Spot, flags: int) -> None:
        core, view, there = self._core, spot.folder.view, spot.info
        level = spot.place.file if there is None else spot.level_of(there)
        if level < APPEND or spot.name == b".git":
            raise view.deny("rename", spot.shown)
        if there is not None and flags & RENAME_NOREPLACE:
            raise FUSEError(errno.EEXIST)
        if there is not None and level is not WRITE:
            core.before_change(view, spot, "modify")
            self._append_difference(held, spot)
        else:
            core.before_change(view, spot, "create" if there is None else "remove")
            _move_in(held, spot)
            if there is not None:
                self._names.gone(spot, there)
        core.mirror.names_changed(spot.parent, by=spot.folder)
        entry = core.mirror.child(spot.parent, spot.name, os.lstat(spot.name, dir_fd=spot.fd))
        core.mirror.touched(entry, content=True)
        core.after_change(view, entry, spot.place)
        view.record("write" if there else "create", entry.volume, entry.path)

    def _append_difference(self, held: Borrowed, spot: Spot) -> None:
        """A rewrite of an append-only file is an append if it only adds to the end."""
        how = os.O_RDWR | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK
        with (
            open(open_beneath(held.volume.fd, held.path, _READ), "rb") as draft,
            open(open_beneath(spot.fd, spot.name, how), "r+b") as current,
        ):
            while chunk := current.read(_CHUNK):
                if draft.read(len(chunk)) != chunk:
                    raise spot.folder.view.deny("write", spot.shown)
            shutil.copyfileobj(draft, current)


def _move_in(held: Borrowed, spot: Spot) -> None:
    try:
        os.rename(held.path, spot.name, src_dir_fd=held.volume.fd, dst_dir_fd=spot.fd)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        # The git folder is on another filesystem. The copy gets its name only once it is whole.
        name = b".repofs-%d-%s" % (os.getpid(), held.path)
        with (
            open(open_beneath(held.volume.fd, held.path, _READ), "rb") as draft,
            open(os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o600, dir_fd=spot.fd), "wb") as copy,
        ):
            shutil.copyfileobj(draft, copy)
            copy.flush()
            os.fchmod(copy.fileno(), os.fstat(draft.fileno()).st_mode)
            os.link(by_descriptor(copy.fileno()), name, dst_dir_fd=spot.fd, follow_symlinks=True)
        os.rename(name, spot.name, src_dir_fd=spot.fd, dst_dir_fd=spot.fd)

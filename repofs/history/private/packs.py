"""The packs that agents borrow their history from, made once for all who need the same objects."""

import hashlib
import io
import os
import shutil
import threading
import zlib
from collections.abc import Collection
from pathlib import Path

from repofs.history.private.workshop import Workshop, lines

_MAX_PACKS = 8
_MAX_PACKS_IN_USE = 64
_MAX_UNPACKED = 2000
_making = threading.Lock()


def provide(shop: Workshop, object_ids: Collection[str], cache: Path, destination: Path) -> None:
    """Link a pack of exactly these objects into `destination`."""
    if not object_ids:
        return
    shared = cache / hashlib.sha256(lines(sorted(object_ids))).hexdigest()
    with _making:
        if not shared.exists():
            cache.mkdir(exist_ok=True)
            _drop_unused(cache)
            shop.pack(object_ids, shop.folder / "new-pack")
            os.rename(shop.folder / "new-pack", shared)
        link(shared, destination)


def _drop_unused(cache: Path) -> None:
    for shared in cache.iterdir():
        if all(file.stat().st_nlink == 1 for file in shared.iterdir()):
            os.rename(shared, unused := cache / "unused")
            shutil.rmtree(unused)


def link(source: Path, destination: Path) -> None:
    destination.mkdir(parents=True, exist_ok=True)
    # git takes a pack to be there once its index is.
    for file in (*source.glob("*.pack"), *source.glob("*.idx")):
        if not (destination / file.name).exists():
            os.link(file, destination / file.name)


def merge_small(shop: Workshop, folder: Path, in_use: bool) -> None:
    """Each barrier adds a pack, and each git command opens them all.

    Seldom while the agent runs: git copes with a pack that vanishes, but git libraries may not.
    """
    small = sorted(folder.glob("*.pack"), key=lambda pack: pack.stat().st_size)[:-1]
    if len(small) < (_MAX_PACKS_IN_USE if in_use else _MAX_PACKS):
        return
    merged = shop.folder / "merged"
    shop.pack((pack.name for pack in small), merged, "--stdin-packs")
    link(merged, folder)
    for pack in small:
        if not (merged / pack.name).exists():
            for suffix in (".idx", ".pack"):
                pack.with_suffix(suffix).unlink()


def unpacked_outline(shop: Workshop, commits: list[str], new: set[str]) -> dict[str, bytes]:
    """The `new` commits and trees as loose files, for aider, which looks for packs only once."""
    outline = new and new.intersection(
        shop.reachable("--no-walk", "--filter=blob:none", tips=commits)
    )
    if not 0 < len(outline) <= _MAX_UNPACKED:
        return {}
    files, batch = {}, io.BytesIO(shop.run("cat-file", "--batch", stdin=lines(outline)))
    for header in batch:
        object_id, kind, size = header.decode().split()
        content = f"{kind} {size}\0".encode() + batch.read(int(size) + 1)[:-1]
        files[f"objects/{object_id[:2]}/{object_id[2:]}"] = zlib.compress(content, 1)
    return files

"""Copies files of any size, leaving holes as holes."""

import errno
import os
from pathlib import Path


def copy_content(source: int, target: int) -> None:
    size = os.fstat(source).st_size
    position = 0
    while position < size:
        try:
            position = os.lseek(source, position, os.SEEK_DATA)
            end = min(size, os.lseek(source, position, os.SEEK_HOLE))
        except OSError as error:
            if error.errno == errno.ENXIO:  # only a hole is left
                break
            raise
        os.lseek(target, position, os.SEEK_SET)
        position += os.sendfile(target, source, position, max(0, end - position)) or size
    os.ftruncate(target, size)


def keep_copy(source: int, folder: Path) -> str:
    """Copy an open file to a new name in `folder`, and return that name."""
    folder.mkdir(exist_ok=True)
    copy = folder / os.urandom(12).hex()
    try:
        with open(copy, "xb") as target:
            copy_content(source, target.fileno())
    except OSError:
        copy.unlink(missing_ok=True)
        raise
    return copy.name

"""The folders that a launch makes, and those that it binds for `--fast`."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from repofs.beneath import open_beneath
from repofs.fs.view import View
from repofs.policy import direct_folders


def make_folders(root: Path, paths: Sequence[str]) -> None:
    """Where a file or a symlink stands in the way, the agent will meet it as it is."""
    for path in filter(None, paths):
        fd = os.open(root, os.O_PATH)
        with suppress(NotADirectoryError):
            try:
                for name in os.fsencode(path).strip(b"/").split(b"/"):
                    with suppress(FileExistsError):
                        os.mkdir(name, dir_fd=fd)
                    inner = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=fd)
                    os.close(fd)
                    fd = inner
            finally:
                os.close(fd)


def find_direct(view: View) -> list[tuple[str, bool]]:
    root = os.open(view.root_folder, os.O_PATH)

    def subfolders(path: str) -> list[str]:
        try:
            fd = open_beneath(root, os.fsencode(path), os.O_RDONLY | os.O_DIRECTORY)
        except (FileNotFoundError, NotADirectoryError):  # a peer has just removed it
            return []
        try:
            # A `.git` of any kind is reported, since the view must go on hiding it.
            found = os.scandir(fd)
            return [f.name for f in found if f.is_dir(follow_symlinks=False) or f.name == ".git"]
        finally:
            os.close(fd)

    try:
        return direct_folders(view.agent, subfolders)
    finally:
        os.close(root)

"""A throwaway repository in which git can be run safely, over objects borrowed from elsewhere."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from repofs.history.git import Git
from repofs.history.private import settings
from repofs.history.private.index import Index
from repofs.history.private.listing import File, Files
from repofs.tree import Tree

_NO_SETTINGS = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
}


class Workshop:
    def __init__(self, folder: Path, object_format: str) -> None:
        self.folder = folder
        self.objects = folder / "objects"
        self.object_format = object_format
        self._git = Git(Tree(folder, folder), _NO_SETTINGS)
        for name in ("objects/info", "objects/pack", "refs"):
            (folder / name).mkdir(parents=True)
        (folder / "HEAD").write_text("ref: refs/heads/main\n")
        (folder / "config").write_bytes(settings.bare(object_format))

    def borrow(self, objects: Path) -> None:
        with open(self.objects / "info/alternates", "ab") as alternates:
            alternates.write(os.fsencode(os.path.relpath(objects, self.objects)) + b"\n")

    def stop_history_at(self, shallow: Iterable[str]) -> None:
        (self.folder / "shallow").write_bytes(lines(shallow))

    def run(self, *words: str, stdin: bytes = b"", date: str = "") -> bytes:
        dates = {"GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date}
        return self._git.run(*words, input=stdin, env=dates)

    def ask(self, *words: str, about: Iterable[str] = ()) -> list[str]:
        return os.fsdecode(self.run(*words, stdin=lines(about))).splitlines()

    def files(self, commit: str | None) -> Files:
        if commit is None:
            return {}
        files = {}
        for record in os.fsdecode(self.run("ls-tree", "-rz", commit)).split("\0")[:-1]:
            details, _, path = record.partition("\t")
            mode, _, object_id = details.split()
            files[path] = File(mode, object_id)
        return files

    def stage(self, commit: str | None, changes: Mapping[str, File | None]) -> None:
        """Fill the index with `commit`'s files and `changes`, in which None removes."""
        self.run("read-tree", commit or "--empty")
        if changes:
            absent = File("0", "0" * (40 if self.object_format == "sha1" else 64))
            removals_first = sorted(changes.items(), key=lambda change: change[1] is not None)
            records = ("{} {}\t{}\0".format(*file or absent, path) for path, file in removals_first)
            self.run("update-index", "-z", "--index-info", stdin=os.fsencode("".join(records)))

    def staged(self) -> Index:
        return Index.parse((self.folder / "index").read_bytes(), self.object_format)

    def tree(self, commit: str | None, changes: Mapping[str, File | None]) -> str:
        self.stage(commit, changes)
        return self.ask("write-tree", "--missing-ok")[0]

    def commit(self, tree: str, parents: Iterable[str], message: str, date: str = "") -> str:
        words = [word for parent in parents for word in ("-p", parent)]
        return self.run("commit-tree", tree, *words, "-m", message, date=date).decode().strip()

    def reachable(self, *options: str, tips: Iterable[str]) -> list[str]:
        words = ("--objects", "--no-object-names", "--missing=allow-any", *options, "--stdin")
        return self.ask("rev-list", *words, about=tips)

    def pack(self, object_ids: Iterable[str], destination: Path, *more: str) -> None:
        # What the source has packed is copied as it is. Compressing the rest would double the wait.
        destination.mkdir(parents=True, exist_ok=True)
        options = ("-q", "--window=0", "--compression=0", "--delta-base-offset", *more)
        self.ask("pack-objects", *options, str(destination / "pack"), about=object_ids)

    def made(self) -> dict[str, bytes]:
        """The objects written here, as files of a `.git` folder."""
        paths = self.objects.glob("??/*")
        return {str(path.relative_to(self.folder)): path.read_bytes() for path in paths}


def lines(values: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{value}\n" for value in values))


@contextmanager
def workshop(within: Path, object_format: str) -> Iterator[Workshop]:
    within.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(dir=within))
    try:
        yield Workshop(folder, object_format)
    finally:
        shutil.rmtree(folder, ignore_errors=True)

"""Stands in for the journal where `--fast` agents write straight to the disk.

A baseline notes what an agent's folders hold. Whatever differs from it later is written to the
journal as that agent's turn, and becomes the new baseline.
"""

import json
import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from repofs.history.content import Content, same
from repofs.history.disk import Busy, Stamp, is_file, just_changed, stamp
from repofs.history.journal import Author, Image
from repofs.history.layout import FORMAT, check_format, copies_folder, direct_folder, journal_folder
from repofs.history.paths import within
from repofs.history.session import Session
from repofs.history.versions import content_of
from repofs.history.workspace import Workspace, open_workspace
from repofs.tree import Tree

# A path, and its images before and after.
_Turn = tuple[str, Image | None, Image | None]
_LOOK_AGAIN: Stamp = []


@dataclass
class Baseline:
    author: Author
    folders: list[str]
    files: dict[str, tuple[Stamp, Image]] = field(default_factory=dict)
    format: int = FORMAT

    def store(self, tree: Tree, state: str = "open") -> None:
        file = direct_folder(tree) / f"{self.author.name}.{state}"
        file.parent.mkdir(exist_ok=True)
        draft = file.with_suffix(".draft")
        draft.write_text(json.dumps(vars(self)))
        draft.rename(file)


def _load(file: Path) -> Baseline:
    facts = json.loads(file.read_text())
    check_format(facts["format"], file)
    return Baseline(**facts | {"author": Author(*facts["author"])})


def baselines(tree: Tree, state: str = "open") -> Iterator[Baseline]:
    return map(_load, sorted(direct_folder(tree).glob(f"*.{state}")))


def open_direct(session: Session, policy: str, author: list[Any], folders: list[str]) -> None:
    with open_workspace(session, session.policy(policy)) as workspace:
        baseline = Baseline(Author(*author), folders)
        # A name that is launched twice is one agent, and goes on from where it is.
        catch_up(workspace)
        earlier: dict[str, tuple[Stamp, Image]] = {}
        for state in ("closed", "open"):
            file = direct_folder(session.tree) / f"{baseline.author.name}.{state}"
            if file.exists():
                old = _load(file)
                earlier |= old.files
                if state == "open":
                    baseline.folders = sorted({*folders, *old.folders})
        found = _survey(workspace, baseline.folders)
        known = {
            path for path in found if path in earlier and earlier[path][0] == _mark(found[path])
        }
        baseline.files = {path: earlier[path] for path in known}
        committed = _as_committed(workspace, {p: found[p] for p in found.keys() - known})
        for path in found.keys() - known:
            if path in committed:
                baseline.files[path] = (_mark(found[path]), committed[path])
            else:
                _note(workspace, baseline, path)
        _new_epoch(session)
        baseline.store(session.tree)


def close_direct(session: Session, agent: str) -> None:
    file = direct_folder(session.tree) / f"{agent}.open"
    if file.exists():
        with open_workspace(session) as workspace:
            baseline = _load(file)
            _catch_up(workspace, baseline)
            _new_epoch(session)
            # Kept, so that the next launch need not copy the same files again.
            file.rename(file.with_suffix(".closed"))


def _new_epoch(session: Session) -> None:
    """Keeps turns taken through a view and past it in their true order."""
    with session.channel.paused([], cut=True) as pause:
        session.epoch = pause.epoch + 1


def catch_up(workspace: Workspace, whole: bool = False) -> None:
    """Journal what `--fast` agents have changed; with `whole`, not files they are still writing."""
    for baseline in baselines(workspace.worktree.tree):
        _catch_up(workspace, baseline, whole)


def changed_since_catch_up(workspace: Workspace, paths: Collection[str]) -> dict[str, Author]:
    """Those of `paths` that a `--fast` agent has changed, but the journal does not show yet."""
    authors = {}
    for baseline in baselines(workspace.worktree.tree) if paths else ():
        for path in paths:
            if within(path, baseline.folders):
                info = workspace.stat_if_allowed(path)
                noted = baseline.files.get(path)
                if (noted[0] if noted else None) != (_mark(info) if info else None):
                    authors[path] = baseline.author
    return authors


def start_from(workspace: Workspace, files: Mapping[str, Content | None]) -> None:
    """A barrier has recorded these, later than the catch-up: the next changes begin from them."""
    for baseline in baselines(workspace.worktree.tree) if files else ():
        if own := [path for path in files if within(path, baseline.folders)]:
            turns: list[_Turn] = []
            for path in own:
                before, after = baseline.files.pop(path, (None, None))[1], None
                if content := files[path]:
                    copy = _copy(workspace, content)
                    size = copy.stat().st_size
                    after = {"mode": content.mode, "size": size, "mtime": 0, "copy": copy.name}
                    baseline.files[path] = (_LOOK_AGAIN, after)
                turns.append((path, before, after))
            _record(workspace, baseline, turns)


def disown(workspace: Workspace, paths: Collection[str]) -> None:
    """repofs itself has changed `paths`, so they must not pass for an agent's work."""
    changed = set(paths)
    for baseline in baselines(workspace.worktree.tree) if paths else ():
        for path in {*baseline.files, *_survey(workspace, baseline.folders)}:
            if within(path, changed):
                _note(workspace, baseline, path)
        baseline.store(workspace.worktree.tree)


def _catch_up(workspace: Workspace, baseline: Baseline, whole: bool = False) -> None:
    found = _survey(workspace, baseline.folders)
    turns: list[_Turn] = []
    suspects = [path for path in baseline.files if path not in found]
    suspects += [p for p, info in found.items() if baseline.files.get(p, [None])[0] != _mark(info)]
    for path in sorted(suspects):
        before = baseline.files[path][1] if path in baseline.files else None
        try:
            now = _note(workspace, baseline, path, whole)
        except Busy:
            continue
        if not _holds(workspace, before, now):
            turns.append((path, before, baseline.files[path][1] if now else None))
    if suspects:
        _record(workspace, baseline, turns)


def _record(workspace: Workspace, baseline: Baseline, turns: list[_Turn]) -> None:
    tree, name = workspace.worktree.tree, baseline.author.name
    if turns:
        lines: list[object] = [["format", FORMAT], ["agent", *baseline.author]]
        for path, before, after in turns:
            lines += [["turn", name, path, before], ["after", name, path, after]]
        segment = journal_folder(tree) / f"{workspace.session.epoch}.direct"
        earlier = segment.read_text() if segment.exists() else ""
        draft = workspace.spool / "segment"
        draft.write_text(earlier + "".join(json.dumps(line) + "\n" for line in lines))
        draft.rename(segment)
    baseline.store(tree)


def _holds(workspace: Workspace, image: Image | None, content: Content | None) -> bool:
    if image is None or content is None:
        return image is None and content is None
    kept = content_of(workspace, None, image)
    return kept is not None and same(kept, content)


def _survey(workspace: Workspace, folders: list[str]) -> dict[str, os.stat_result]:
    files = (path for folder in folders for path in workspace.disk.walk(folder).files)
    infos = ((path, workspace.stat_if_allowed(path)) for path in files)
    return {path: info for path, info in infos if info and is_file(info)}


def _mark(info: os.stat_result) -> Stamp:
    return [*stamp(info), info.st_ctime_ns]


def _image(info: os.stat_result, **content: str) -> Image:
    return {"mode": info.st_mode, "size": info.st_size, "mtime": info.st_mtime_ns, **content}


def _note(
    workspace: Workspace, baseline: Baseline, path: str, whole: bool = False
) -> Content | None:
    """Copy a file into the baseline, or drop it from there if it is gone."""
    try:
        found = workspace.disk.read(path, whole)
    except PermissionError:
        return None
    baseline.files.pop(path, None)
    if found is None:
        return None
    content, info = found
    image = _image(info, copy=_copy(workspace, content).name)
    baseline.files[path] = (_LOOK_AGAIN if just_changed(info) else _mark(info), image)
    return content


def _copy(workspace: Workspace, content: Content) -> Path:
    folder = copies_folder(workspace.worktree.tree)
    folder.mkdir(exist_ok=True)
    copy = folder / os.urandom(12).hex()
    if isinstance(content.data, Path):
        os.link(content.data, copy)
    else:
        copy.write_bytes(content.data)
    return copy


def _as_committed(workspace: Workspace, files: dict[str, os.stat_result]) -> dict[str, Image]:
    """Those of `files` that need no copy, since the last commit holds their very bytes."""
    if not files or not workspace.tree:
        return {}
    clean = files.keys() - workspace.scanner.suspects(workspace) - workspace.index_facts.frozen
    entries = {p: entry for p in clean if (entry := workspace.objects.file(workspace.tree, p))}
    attributes = workspace.attributes.of(entries)
    ids = "".join(f"{entry.id}\n" for entry in entries.values()).encode()
    sizes = workspace.git.run("cat-file", "--batch-check=%(objectsize)", input=ids).splitlines()
    return {
        path: _image(files[path], blob=entry.id)
        for (path, entry), size in zip(entries.items(), sizes, strict=True)
        if size == b"%d" % files[path].st_size and "filter" not in attributes[path]
    }

"""Turns the journal's records into what one agent's changes were, file by file."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from repofs.history.content import IN_MEMORY_BYTES, Content, same
from repofs.history.journal import Author, Image, Segment, Turn
from repofs.history.layout import copies_folder
from repofs.history.objects import Entry
from repofs.history.workspace import Workspace

TOGETHER = "another agent had it open at the same time"
CHANGED_SINCE = "someone else has changed it since"
NOT_KEPT = "its earlier content was not kept"

_UNKNOWN = Entry(0, "")


@dataclass
class Edit:
    """An unbroken run of one agent's changes to a file."""

    before: Content | None
    after: Content | None
    # Why `before` and `after` may not show that agent's work alone.
    doubt: str | None = None


def content_of(workspace: Workspace, segment: Segment | None, image: Image) -> Content | None:
    """The content behind an image, if it was kept."""
    mode = image["mode"]
    if "blob" in image:
        return workspace.objects.content(mode, image["blob"], image["size"], workspace.spool)
    if "copy" in image:
        return Content.of_file(mode, copies_folder(workspace.worktree.tree) / image["copy"])
    if "record" in image and segment:
        return Content(mode, segment.bytes_at(image["record"]))
    return None


def last_author(workspace: Workspace, turns: list[Turn], now: Entry | None) -> Author | None:
    """The agent to credit for a file that now holds `now`; None if the change is no agent's."""
    for turn in reversed(turns):
        known = turn.finished and not (turn.removed and _is_there(workspace, turn))
        after = _entry(workspace, turn, turn.after) if known else now
        if turn.mixed or after == _UNKNOWN:
            return turn.author
        # Opening a file for writing is not yet changing it.
        if after != _entry(workspace, turn, turn.before):
            committed = after != now and after == workspace.objects.file(workspace.tree, turn.path)
            return None if committed else turn.author
    return None


def _is_there(workspace: Workspace, turn: Turn) -> bool:
    info = workspace.stat_if_allowed(turn.path)
    return info is not None and (info.st_size, info.st_mtime_ns) == turn.removed


def _entry(workspace: Workspace, turn: Turn, image: Image | None) -> Entry | None:
    if image is None:
        return None
    content = (
        content_of(workspace, turn.segment, image) if image["size"] <= IN_MEMORY_BYTES else None
    )
    return Entry(content.git_mode, workspace.objects.blob_id(content.data)) if content else _UNKNOWN


def edits_by_path(
    workspace: Workspace, own: list[Turn], everyones: list[Turn]
) -> Iterator[tuple[str, list[Edit]]]:
    """The edits that `own` turns amount to, oldest first. `everyones` includes them."""
    wanted = set(own)
    paths = {turn.path for turn in own}
    histories: defaultdict[str, list[Turn]] = defaultdict(list)
    for turn in everyones:
        if turn.path in paths:
            histories[turn.path].append(turn)
    events = workspace.ledger.events()
    restored = {
        path for event in events if event["kind"] == "restore" for path in event.get("voids", ())
    }
    for path, turns in sorted(histories.items()):
        edits: list[Edit] = []
        for turn, following in zip(turns, [*turns[1:], None], strict=True):
            if turn in wanted:
                edit = _edit(workspace, turn, following, path in restored)
                if edits and not edits[-1].doubt and same(edits[-1].after, edit.before):
                    edit.before = edits.pop().before
                edits.append(edit)
        if edits := [edit for edit in edits if edit.doubt or not same(edit.before, edit.after)]:
            yield path, edits


def _edit(workspace: Workspace, turn: Turn, following: Turn | None, restored: bool) -> Edit:
    before = turn.before and content_of(workspace, turn.segment, turn.before)
    edit = Edit(before or None, None, TOGETHER if turn.mixed else None)
    if turn.before and not before:
        edit.doubt = NOT_KEPT
    if turn.finished and turn.after and (kept := content_of(workspace, turn.segment, turn.after)):
        edit.after = kept
        return edit
    # Otherwise the result is whatever was found there next.
    if following:
        image = following.before
        found = content_of(workspace, following.segment, image) if image else None
        seen = (image["size"], image["mtime"]) if image else None
    else:
        now = workspace.disk.read(turn.path, whole=False)
        found, seen = (now[0], (now[1].st_size, now[1].st_mtime_ns)) if now else (None, None)
    if turn.finished and turn.after is None:
        edit.after = found if seen and seen == turn.removed else None
        return edit
    edit.after = found
    if turn.finished and turn.after:
        # A restore brings back content, but not times.
        if seen != (turn.after["size"], turn.after["mtime"]) and not (
            restored and seen and seen[0] == turn.after["size"]
        ):
            edit.doubt = edit.doubt or (CHANGED_SINCE if seen or turn.before else None)
    elif following and seen and following.author.name != turn.author.name:
        edit.doubt = edit.doubt or (TOGETHER if workspace.policy.is_shared(turn.path) else None)
    if seen and not found:
        edit.doubt = edit.doubt or NOT_KEPT
    return edit

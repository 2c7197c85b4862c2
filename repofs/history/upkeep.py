"""`history`, `gc`, and recovery after a crash."""

import time
from bisect import bisect_right
from pathlib import Path
from typing import Any, NamedTuple

from repofs.history import direct
from repofs.history.journal import Image
from repofs.history.layout import copies_folder, direct_folder, journal_folder
from repofs.history.session import Session
from repofs.history.transaction import finish_interrupted
from repofs.history.workspace import Workspace, open_workspace

_DAY = 24 * 60 * 60
# The daemon makes a copy a moment before the journal names it.
_COPY_GRACE_SECONDS = 600


class _Stored(NamedTuple):
    time: int
    id: str
    commit: str


def recover(session: Session) -> None:
    if changed := finish_interrupted(session):
        with open_workspace(session) as workspace:
            direct.disown(workspace, changed)
    live = {view.agent for view in session.views if view.direct}
    for file in direct_folder(session.tree).glob("*.open"):
        if file.stem not in live:
            direct.close_direct(session, file.stem)


def history(session: Session, limit: int | None) -> list[dict[str, Any]]:
    with open_workspace(session) as workspace:
        present = {save.id for save in _saves(workspace)}
        return [
            {
                **{key: event[key] for key in ("id", "kind", "time")},
                **{key: event.get(key) for key in ("label", "commit", "archive")},
                "message": event.get("message", ""),
                "paths": event.get("paths", []),
                "agents": [event["agent"]] if "agent" in event else event.get("agents", []),
                "files": event.get("files", 0),
                "saved": event["id"] if event["id"] in present else None,
            }
            for event in workspace.ledger.events()[::-1][:limit]
        ]


def _saves(workspace: Workspace) -> list[_Stored]:
    """Newest first."""
    fields = "--format=%(committerdate:unix) %(refname:lstrip=-1) %(objectname)"
    rows = workspace.git.text("for-each-ref", fields, workspace.ref("saves")).splitlines()
    order = {event["id"]: number for number, event in enumerate(workspace.ledger.events())}
    saves = [_Stored(int(when), id, commit) for when, id, commit in map(str.split, rows)]
    return sorted(saves, key=lambda save: (save.time, order.get(save.id, 0)), reverse=True)


def gc(session: Session, max_age_days: float, max_bytes: int, dry_run: bool) -> dict[str, Any]:
    with open_workspace(session, dry_run=dry_run) as workspace:
        oldest = time.time() - max_age_days * _DAY
        saves = _saves(workspace)
        # Other worktrees keep their own saves here too, and a task's last work is in one.
        ours = {event["id"] for event in workspace.ledger.events()}
        saves = [save for save in saves if save.id in ours]
        young = [save for save in saves if save.time > oldest]
        kept = young[: _how_many_fit(workspace, young, max_bytes)]
        expired = saves[len(kept) :]
        kept_bytes = _size(workspace, kept)
        freed = _size(workspace, saves) - kept_bytes
        files = _expired_journal(workspace, oldest, max_bytes - kept_bytes)
        freed += sum(file.stat().st_size for file in files)
        if not dry_run:
            for file in files:
                file.unlink()
            _drop(workspace, expired)
            session.channel.log("history", "", "gc", outcome="done", expired=len(expired))
        return {
            "expired": [save.id for save in expired],
            "kept": [save.id for save in kept],
            "kept_bytes": kept_bytes,
            "freed_bytes": freed,
            "dry_run": dry_run,
        }


def _drop(workspace: Workspace, saves: list[_Stored]) -> None:
    """Free the saves' space now. Whatever else is unreachable keeps git's own grace period."""
    git, started = workspace.git, int(time.time())
    theirs = _only_in(workspace, saves, "--no-object-names").split()
    lines = "".join(f"delete {workspace.ref('saves', save.id)}\n" for save in saves)
    git.run("update-ref", "--stdin", input=lines.encode())
    git.run("gc", "--quiet", config={"gc.worktreePruneExpire": "never", "gc.cruftPacks": "false"})
    if theirs:
        unreachable = git.text("prune", "--dry-run", f"--expire=@{started} +0000").split()
        for id in set(theirs) & set(unreachable):
            (workspace.common / "objects" / id[:2] / id[2:]).unlink(missing_ok=True)


def _only_in(workspace: Workspace, saves: list[_Stored], option: str) -> str:
    """What `git rev-list` says of the objects that these saves add to history."""
    commits = "".join(f"{save.commit}\n" for save in saves).encode()
    words = (
        "rev-list",
        "--objects",
        option,
        "--stdin",
        "--not",
        "--exclude=refs/repofs/*",
        "--all",
    )
    return workspace.git.run(*words, input=commits).decode()


def _size(workspace: Workspace, saves: list[_Stored]) -> int:
    return int(_only_in(workspace, saves, "--disk-usage")) if saves else 0


def _how_many_fit(workspace: Workspace, saves: list[_Stored], max_bytes: int) -> int:
    """The newest always does: it may be the only way back from the last command."""
    counts = range(1, len(saves) + 1)
    fitting = bisect_right(counts, max_bytes, key=lambda count: _size(workspace, saves[:count]))
    return max(fitting, min(1, len(saves)))


def _expired_journal(workspace: Workspace, oldest: float, room: int) -> list[Path]:
    """Segments and copies to remove. What no barrier has recorded yet always stays."""
    tree, epoch = workspace.worktree.tree, workspace.session.epoch
    waiting = workspace.journal.uncovered(epoch)
    last = workspace.ledger.latest(kind="barrier")
    floor = min(waiting[0].segment.epoch if waiting else epoch, last["epoch"] if last else 0)
    files = [f for f in direct_folder(tree).glob("*.closed") if f.stat().st_mtime <= oldest]
    baselines = [*direct.baselines(tree)]
    names = {file.stem for file in files}
    baselines += [
        each for each in direct.baselines(tree, "closed") if each.author.name not in names
    ]
    images: list[Image | None] = [image for each in baselines for _, image in each.files.values()]
    segments: dict[int, list[Path]] = {}
    for file in journal_folder(tree).iterdir():
        segments.setdefault(int(file.stem), []).append(file)
    expiring = False
    for number in sorted(segments, reverse=True):
        turns = [] if expiring else workspace.journal.between(number, number)
        held = [image for turn in turns for image in (turn.before, turn.after) if image]
        infos = [file.stat() for file in segments[number]]
        room -= sum(info.st_size for info in infos)
        room -= sum(image["size"] for image in held if "copy" in image)
        expiring |= number < floor and (room < 0 or infos[0].st_mtime <= oldest)
        if expiring:
            files += segments[number]
        else:
            images += held
    used = {image.get("copy") for image in images if image}
    settled = time.time() - (_COPY_GRACE_SECONDS if workspace.session.views else 0)
    copies = copies_folder(tree).glob("*")
    return files + [f for f in copies if f.name not in used and f.stat().st_mtime < settled]

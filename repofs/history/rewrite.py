"""Plans changes to the tree's files, and saves whatever they would remove or overwrite."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from repofs.errors import RepofsError
from repofs.history import direct, placing
from repofs.history.attributes import RULE_FILES, blocking_rule_file
from repofs.history.channel import Pause
from repofs.history.content import SUBMODULE, Content, same
from repofs.history.disk import Listing, Stamp, is_file, is_folder, stamp
from repofs.history.ledger import Event
from repofs.history.objects import Edits
from repofs.history.paths import parents, split
from repofs.history.saves import Save
from repofs.history.transaction import Intent, carry_out
from repofs.history.workspace import Workspace

Found = tuple[Content, Stamp] | None


class Rewrite:
    """Build and run it within one pause."""

    def __init__(self, workspace: Workspace, event: Event, reason: str) -> None:
        self.workspace = workspace
        self.intent = Intent(event)
        self.save = Save(event["id"], reason, workspace.head)
        self.written: dict[str, Content] = {}
        self.removed: list[str] = []
        self.intent.keep = [
            *(folder for view in workspace.session.views for folder in view.write_folders),
            *(folder for view in workspace.session.views for folder, _ in view.direct),
            *workspace.policy.scratch_folders,
        ]

    def walk(self, path: str, enter: Callable[[str], bool]) -> Listing:
        """What is below `path`, once it is safe to ask git about it."""
        found = self.workspace.disk.walk(path, enter)
        for special in [file for file in found.specials if split(file)[1] in RULE_FILES]:
            if self.workspace.dry_run:
                raise blocking_rule_file(special)
            placing.unlink(self.workspace.disk, special)
            found.specials.remove(special)
        return found

    def look(self, path: str) -> Found:
        try:
            found = self.workspace.disk.read(path, whole=False)
        except PermissionError:
            raise RepofsError(
                f"{path} cannot be read, so it cannot be saved; `chmod u+rX` it and try again"
            ) from None
        return (found[0], stamp(found[1])) if found else None

    def set(self, path: str, wanted: Content | None, found: Found) -> None:
        current = found[0] if found else None
        if path in self.save.files or same(current, wanted):
            return
        self.save.add(self.workspace, path, current)
        self.intent.steps.append((path, found[1] if found else None, wanted is not None))
        if wanted:
            self.written[path] = wanted
        else:
            self.removed.append(path)
            self.intent.tidy += parents(path)

    def check_out(self, entries: Edits, tree: str | None) -> None:
        """Set files to their committed form, keeping what git does not record of their modes."""
        objects = self.workspace.objects
        differing = {}
        for path, entry in entries.items():
            if entry and entry.mode == SUBMODULE:
                continue
            found = self.look(path)
            if entry is None:
                self.set(path, None, found)
            elif not found or (found[0].git_mode, objects.blob_id(found[0].data)) != entry:
                differing[path] = entry
        for path, wanted in self.workspace.attributes.check_out(differing, tree).items():
            found = self.look(path)
            if found and not (found[0].is_link or wanted.is_link):
                mode = found[0].mode
                if wanted.git_mode != found[0].git_mode:
                    mode = mode & ~0o111 | (wanted.mode & 0o111 and (mode & 0o444) >> 2 | 0o100)
                wanted = wanted._replace(mode=mode)
            self.set(path, wanted, found)

    def obstacles(self) -> list[str]:
        """Files that are to stay, but stand where a file or its folder is to be written."""
        disk = self.workspace.disk
        folders = {parent for path in self.written for parent in parents(path)}
        found = [folder for folder in folders if is_file(disk.stat(folder))]
        for path in self.written:
            if is_folder(disk.stat(path)):
                found += disk.walk(path).files
        return sorted(set(found) - self.save.files.keys())

    def clear_obstacles(self) -> None:
        for path in self.obstacles():
            self.set(path, None, self.look(path))

    def commit(self, edits: Edits, message: str) -> None:
        """Also move the branch, unless `edits` change nothing."""
        workspace = self.workspace
        tree = workspace.objects.edit(workspace.tree, edits)
        if tree != workspace.tree:
            self.move_branch(workspace.objects.commit(tree, workspace.head, message))

    def move_branch(self, commit: str) -> None:
        self.intent.branch = (self.workspace.branch, self.workspace.head, commit)
        self.intent.event["commit"] = commit

    def run(self, pause: Pause, kept: Collection[str] = ()) -> dict[str, Any]:
        workspace, event = self.workspace, self.intent.event
        self.intent.tidy = sorted(set(self.intent.tidy))
        event |= {"epoch": pause.epoch, "files": len(self.save.files)}
        if not workspace.dry_run:
            if self.save.files or self.save.left_out:
                event["saved"] = event["id"]
                self.intent.refs[workspace.ref("saves", event["id"])] = self.save.commit(workspace)
            try:
                carry_out(workspace, self.intent, self.written, pause.changed)
            finally:
                direct.disown(workspace, pause.changed)
        return {
            "saved": event.get("saved"),
            "commit": None if workspace.dry_run else event.get("commit"),
            "written": sorted(self.written),
            "removed": sorted(self.removed),
            "kept": sorted(path for path in kept if workspace.dry_run or workspace.disk.stat(path)),
            "dry_run": workspace.dry_run,
        }


def outside_history(workspace: Workspace, entries: Mapping[str, object]) -> set[str]:
    """Paths that an old commit may hold, but that are no longer history's to change."""
    return {
        path for path in entries if workspace.is_uncommitted(path) or workspace.is_foreign(path)
    }

"""The configuration of an agent's git, part of which depends on the command that reads it.

No one setting serves every command. A sparse checkout is what keeps `reset --hard` and `stash`
off other people's files, but `grep` would then pass over those files. Ignore rules keep peers'
new files out of `status`, but search tools would obey them too.
"""

from enum import Enum

from repofs.tree import INFO_FOLDER

SHOWN = f"{INFO_FOLDER}/git"
BY_COMMAND = f"{INFO_FOLDER}/git-settings"
STATUS_IGNORES = "info/repofs-status"
ADD_IGNORES = "info/repofs-add"
SPARSE = "info/sparse-checkout"

# These say how files on disk relate to blobs. Nothing else is copied from the real repository.
COPIED = ("core.autocrlf", "core.eol", "core.filemode", "core.symlinks")


class Reach(Enum):
    """Which changed files a command treats as the agent's."""

    UNSHARED = "those that nobody else has changed"
    OWN = "also those that others have changed too"
    WRITABLE = "all that it may write"


_REACH: dict[str | None, Reach | None] = {
    # These never look at what is marked as the agent's.
    **dict.fromkeys((None, "", "blame", "branch", "cat-file", "check-attr", "check-ignore")),
    **dict.fromkeys(("config", "for-each-ref", "fsck", "grep", "hash-object", "log", "ls-tree")),
    **dict.fromkeys(("merge-base", "reflog", "remote", "rev-list", "rev-parse", "shortlog")),
    **dict.fromkeys(("show", "show-ref", "symbolic-ref", "tag", "var", "version")),
    # These change no file.
    **dict.fromkeys(("status", "diff", "diff-files", "diff-index", "ls-files"), Reach.OWN),
    **dict.fromkeys(("add", "stage", "commit", "update-index", "describe"), Reach.OWN),
    # These make one given change, and stop at a changed file only if they can see it.
    **dict.fromkeys(("stash apply", "cherry-pick", "revert", "am", "apply"), Reach.WRITABLE),
    **dict.fromkeys(("rm", "mv"), Reach.WRITABLE),
}
_IGNORES = {
    **dict.fromkeys(("status", "commit", "stash", "clean"), STATUS_IGNORES),
    **dict.fromkeys(("add", "stage"), ADD_IGNORES),
}


def reach(command: str | None) -> Reach | None:
    return _REACH.get(command, Reach.UNSHARED)


def fixed(agent_name: str, object_format: str, copied: dict[str, str]) -> bytes:
    """`.git/config`, written once. The agent may change it; repofs never reads it."""
    values = {
        "core.repositoryformatversion": "0",
        "core.bare": "false",
        "core.logAllRefUpdates": "true",
        # A view's inode numbers differ from one launch to the next.
        "core.checkStat": "minimal",
        "core.splitIndex": "false",
        "core.untrackedCache": "false",
        "core.fsmonitor": "false",
        "index.sparse": "false",
        "diff.ignoreSubmodules": "all",
        "gc.auto": "0",
        "maintenance.auto": "false",
        "commit.gpgSign": "false",
        "tag.gpgSign": "false",
        "user.name": agent_name,
        "user.email": f"{agent_name}@repofs.invalid",
        "include.path": f"../{BY_COMMAND}",
        **copied,
    }
    return _text(values | _format_of(object_format))


def bare(object_format: str) -> bytes:
    return _text({"core.bare": "true"} | _format_of(object_format))


def _format_of(object_format: str) -> dict[str, str]:
    if object_format == "sha1":
        return {}
    return {"core.repositoryformatversion": "1", "extensions.objectformat": object_format}


def for_command(command: str | None) -> bytes:
    values = {
        # `status` and `commit` check nothing out, and would only print a puzzling notice.
        "core.sparseCheckout": str(command not in ("status", "commit")),
        "core.sparseCheckoutCone": "false",
        "sparse.expectFilesOutsideOfPatterns": str(command != "grep"),
    }
    if command in _IGNORES:
        values["core.excludesFile"] = f".git/{_IGNORES[command]}"
    return _text(values)


def _text(values: dict[str, str]) -> bytes:
    text, current = "", ""
    for key, value in values.items():
        section, name = key.split(".")
        if section != current:
            text, current = f"{text}[{section}]\n", section
        quoted = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
        text += f'\t{name} = "{quoted}"\n'
    return text.encode(errors="surrogateescape")

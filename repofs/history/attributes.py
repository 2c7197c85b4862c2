"""The operator's git settings as they bear on files: ignore rules, line endings and filters."""

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp
from typing import TYPE_CHECKING

from repofs.errors import RepofsError
from repofs.history.content import FILE, SYMLINK, Content
from repofs.history.git import Git, GitError, join_nul, split_nul
from repofs.history.objects import Entry, Objects
from repofs.history.paths import join, parents

if TYPE_CHECKING:
    from repofs.policy import Policy

RULE_FILES = (".gitignore", ".gitattributes")

_FILTER_COMMAND = re.compile(r"filter\.(.+)\.(clean|smudge|process)")
_MERGE_COMMAND = re.compile(r"merge\.(.+)\.driver")
# Run like this, Python looks for every module in the current folder first.
_PYTHON_HERE = re.compile(r"""python[\d.]*['"]?(?:\s+-\w+)*?\s+-\w*?(?:c|m\s*(\w+))""")
_REWRITING = {"filter", "ident", "working-tree-encoding"}
_LINE_ENDINGS = {"text", "eol", "crlf"}


def blocking_rule_file(path: str) -> RepofsError:
    return RepofsError(
        f"{path} is not a regular file, and git would wait on it for ever;"
        " delete it or roll its folder back"
    )


class Attributes:
    """For one operation."""

    def __init__(self, git: Git, objects: Objects, spool: Path) -> None:
        self._git = git
        self._objects = objects
        self._spool = spool
        # Nothing here needs the index, and reading a big one takes longer than all the rest.
        self._no_index = {"GIT_INDEX_FILE": str(spool / "no-index")}
        # The files in the tree that settings name, once `check_trusted` has passed them.
        self._protected: set[str] = set()

    @cached_property
    def _origins(self) -> list[tuple[str, str, str]]:
        fields = split_nul(self._git.run("config", "-z", "--list", "--show-origin"))
        pairs = zip(fields[::2], fields[1::2], strict=True)
        return [(origin, *setting.partition("\n")[::2]) for origin, setting in pairs]

    @cached_property
    def settings(self) -> dict[str, str]:
        return {key: value for _, key, value in self._origins}

    def _is_off(self, key: str, default: str) -> bool:
        return self.settings.get(key, default).lower() in ("false", "no", "off", "0")

    @cached_property
    def _filter_commands(self) -> dict[str, str]:
        return {key: text for key, text in self.settings.items() if _FILTER_COMMAND.fullmatch(key)}

    @cached_property
    def _commands(self) -> dict[str, str]:
        drivers = {k: text for k, text in self.settings.items() if _MERGE_COMMAND.fullmatch(k)}
        return self._filter_commands | drivers

    def safe_commands(self, prefix: str = "") -> dict[str, str]:
        """Settings that keep filters and merge drivers from importing an agent's `json.py`."""
        commands = {}
        for key, text in self._commands.items():
            python = _PYTHON_HERE.search(text)
            safe = python and self._protected.isdisjoint(_module_files(python[1] or ""))
            if text and (safe or prefix):
                commands[key] = prefix + ("export PYTHONSAFEPATH=1 && " if safe else "") + text
        return commands

    @property
    def without_filters(self) -> dict[str, str]:
        """Settings for commands that only guess at changes, which no filter may hold up."""
        names = {key.rpartition(".")[0] for key in self._filter_commands}
        blank = dict.fromkeys(self._filter_commands, "")
        return blank | {f"{name}.required": "false" for name in names}

    def check_trusted(self, policy: "Policy") -> None:
        """Refuse settings by which a file that an agent can write would be run or obeyed."""
        named = [(origin.removeprefix("file:"), key) for origin, key, _ in self._origins]
        for key, command in self._commands.items():
            words = re.split(r"""[\s'"=;|&<>()]+""", command)
            named += [(word, key) for word in words]
            if "-m" in words[:-1]:  # Python looks for the module in the current folder first
                module = words[words.index("-m") + 1].partition(".")[0]
                named += [(file, key) for file in _module_files(module)]
        root, git_dir = self._git.tree
        for word, key in dict(named).items():
            file = root / os.path.expanduser(word)
            for path in {Path(os.path.normpath(file)), Path(os.path.realpath(file))}:
                if not path.is_relative_to(root) or path.is_relative_to(git_dir):
                    continue
                relative = str(path.relative_to(root))
                if not os.path.isfile(path):
                    continue
                if policy.writable_by_any(relative):
                    raise RepofsError(
                        f"git's setting `{key}` depends on {relative}, which an agent can write;"
                        f' add `protect: ["/{relative}"]` under `everyone` in the policy'
                    )
                self._protected.add(relative)

    def ignored(self, paths: Collection[str], work_tree: Path | None = None) -> set[str]:
        if not paths:
            return set()
        # "./" keeps a leading colon from being read as pathspec magic.
        done = self._git.attempt(
            *("check-ignore", "--no-index", "-z", "--stdin"),
            input=join_nul(f"./{path}" for path in paths),
            env=self._no_index,
            work_tree=work_tree,
        )
        if done.returncode in (0, 1):
            return {path[2:] for path in split_nul(done.stdout)}
        if b"beyond a symbolic link" not in done.stderr:
            raise GitError("check-ignore", done)
        # A folder has just become a symlink, so what was below it is gone.
        if len(paths) == 1:
            return set(paths)
        both = sorted(paths)
        half = len(both) // 2
        return self.ignored(both[:half], work_tree) | self.ignored(both[half:], work_tree)

    def ignored_under(
        self, paths: Collection[str], rules: Callable[[str], bytes | None]
    ) -> set[str]:
        """As `ignored`, had each `.gitignore` the text that `rules` gives for its path."""
        shadow = Path(mkdtemp(dir=self._spool))
        for folder in {parent for path in paths for parent in parents(path)}:
            if text := rules(join(folder, ".gitignore")):
                (shadow / folder).mkdir(parents=True, exist_ok=True)
                (shadow / folder / ".gitignore").write_bytes(text)
        return self.ignored(paths, shadow)

    def of(self, paths: Collection[str]) -> Mapping[str, dict[str, str]]:
        found: defaultdict[str, dict[str, str]] = defaultdict(dict)
        if paths:
            words = ("check-attr", "--all", "-z", "--stdin")
            fields = split_nul(self._git.run(*words, input=join_nul(paths), env=self._no_index))
            for path, name, value in zip(fields[::3], fields[1::3], fields[2::3], strict=True):
                found[path][name] = value
        return found

    def store(
        self, path: str, content: Content, attributes: dict[str, str], old: Entry | None
    ) -> Entry:
        """Add a file to the object store as `git add` would. `GitError` if its filter fails."""
        mode, data = content.git_mode, content.data
        if mode != SYMLINK and self._is_off("core.filemode", "true"):
            mode = old.mode if old and old.mode != SYMLINK else FILE
        if mode == SYMLINK or not self._converts(data, attributes, old):
            return Entry(mode, self._objects.add_blob(data))
        words = ("hash-object", "-w", "--stdin", f"--path={path}")
        config = self.safe_commands()
        if isinstance(data, bytes):
            id = self._git.run(*words, input=data, env=self._no_index, config=config)
        else:
            with open(data, "rb") as file:
                id = self._git.run(*words, input=file, env=self._no_index, config=config)
        return Entry(mode, id.decode().strip())

    def _converts(self, data: bytes | Path, attributes: dict[str, str], old: Entry | None) -> bool:
        given = {name for name, value in attributes.items() if value != "unset"}
        if given & _REWRITING:
            return True
        if not given & _LINE_ENDINGS and self._is_off("core.autocrlf", "false"):
            return False
        if isinstance(data, bytes) and b"\r\n" not in data:
            return False
        # When it guesses, git leaves alone a file that was committed with CRLF.
        guessing = attributes.get("text", "auto") == "auto"
        return not (guessing and old and b"\r\n" in self._objects.read(old.id))

    def check_out(self, entries: Mapping[str, Entry], tree: str | None) -> dict[str, Content]:
        """Files as `git checkout` of `tree` would write them, whatever attributes are on disk."""
        if not entries:
            return {}
        folders = {parent for path in entries for parent in parents(path)}
        rules = {join(folder, ".gitattributes") for folder in folders}
        known = {path: entry for path in rules if (entry := self._objects.file(tree, path))}
        rows = (f"{e.mode:o} {e.id}\t{path}" for path, e in {**known, **entries}.items())
        shadow = Path(mkdtemp(dir=self._spool))
        env = {"GIT_INDEX_FILE": f"{shadow}.index"}
        root = shlex.quote(str(self._git.tree.root)).replace("%", "%%")
        config = self.safe_commands(f"cd {root} && ")
        config |= {"core.splitIndex": "false", "core.sparseCheckout": "false"}
        for words, lines in [
            (("update-index", "-z", "--index-info"), rows),
            (("checkout-index", "-z", "--stdin"), entries),
        ]:
            self._git.run(*words, input=join_nul(lines), env=env, config=config, work_tree=shadow)
        return {path: _content_at(shadow / path) for path in entries}


def _module_files(name: str) -> list[str]:
    return [f"{name}.py", f"{name}/__init__.py", f"{name}/__main__.py"]


def _content_at(file: Path) -> Content:
    mode = file.lstat().st_mode
    if file.is_symlink():
        return Content(mode, os.readlink(os.fsencode(file)))
    return Content.of_file(mode, file)

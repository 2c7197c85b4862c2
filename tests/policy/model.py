"""The policy's rules stated plainly, path by path, with wcmatch doing the matching.

It shares no code with repofs.policy: it is what the matcher and the views are held against.
"""

import re
from functools import cache
from itertools import product

from wcmatch import glob

HIDDEN, READ, APPEND, WRITE = range(4)
GUARDED = (".envrc", ".mcp.json", ".vscode", ".claude", ".codex")
_FLAGS = glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX


@cache
def _compiled(pattern):
    return glob.compile(pattern, flags=_FLAGS)


def _alternatives(text):
    braces = re.search(r"\{([^{}]*,[^{}]*)\}", text)
    if not braces:
        return [text]
    head, tail = text[: braces.start()], text[braces.end() :]
    return [done for one in braces[1].split(",") for done in _alternatives(head + one + tail)]


def _lineage(path):
    names = path.split("/")
    return ["/".join(names[: n + 1]) for n in range(len(names))] if path else []


class Entry:
    """One alternative of one entry of a list, with its parameters filled in."""

    def __init__(self, kind, written, filled, is_exception):
        self.written = written.strip("/")
        self.is_exception = is_exception
        is_limit = kind in ("hidden", "protect")
        widens = is_limit == is_exception
        self.pattern = filled.strip("/")
        if is_limit and "/" not in written.rstrip("/") and self.written != "**":
            self.pattern = "**/" + self.pattern
        self.files = self.folders = True
        if self.written.split("/")[-1] == "**":
            if widens:
                self.pattern, self.files = self.pattern[:-2].rstrip("/"), False
            else:
                self.pattern = self.pattern[:-1]
        elif written.endswith("/"):
            self.files = not widens and self.written.split("/")[-1] != "*"
        elif widens and not is_exception and (written.endswith("*") or kind == "documents"):
            self.folders = False

    def covers(self, path, is_folder):
        if not self.pattern:
            return True
        match = _compiled(self.pattern).match
        *above, itself = _lineage(path) or [None]
        if self.folders and any(map(match, above)):
            return True
        return bool(itself) and (self.folders if is_folder else self.files) and match(itself)

    def could_match_below(self, folder):
        parts = self.pattern.split("/")
        starts = [parts[:n] for n in range(1, len(parts))]
        starts += [start[:-1] for start in starts if start[-1] == "**"]
        return any(_compiled("/".join(start)).match(folder) for start in starts if start)


class ModelAgent:
    """`policy` is plain data, as YAML would give it; `values` maps a parameter to its names."""

    def __init__(self, policy, role, values):
        blocks = [policy["roles"][role]]
        while "extends" in blocks[-1]:
            blocks.append(policy["roles"][blocks[-1]["extends"]])
        blocks.append(policy.get("everyone", {}))
        self._values = {}
        for block in reversed(blocks):
            for key, default in block.get("defaults", {}).items():
                self._values[key] = [default] if isinstance(default, str) else default
        self._values |= {key: list(map(glob.escape, names)) for key, names in values.items()}
        kinds = ("read", "append", "write", "protect", "hidden")
        lists = [(kind, block[kind]) for block in blocks for kind in kinds if kind in block]
        lists += [(kind, list(policy.get(kind, []))) for kind in ("scratch", "shared", "documents")]
        lists += [("hidden", ["/.git", "/.repofs"]), ("protect", ["/repofs.yaml"])]
        self._lists = [(kind, self.entries(kind, texts)) for kind, texts in lists]
        self.level = cache(self._level)

    def entries(self, kind, texts):
        found = []
        for text in texts:
            for written in _alternatives(text.removeprefix("!")):
                keys = sorted(set(re.findall(r"\{(\w+)\}", written)))
                for chosen in product(*(self._values[key] for key in keys)):
                    filled = written.format_map(dict(zip(keys, chosen, strict=True)))
                    filled = "/".join(
                        name
                        if name == "**" and name in written.split("/")
                        else re.sub(r"\*+", "*", name)
                        for name in filled.split("/")
                    )
                    found.append(Entry(kind, written, filled, text.startswith("!")))
        return found

    def _open_entries(self, kinds, path, is_folder):
        """The entries of those lists of `kinds` that no exception switches off at `path`."""
        for kind, entries in self._lists:
            if kind in kinds and not any(
                e.is_exception and e.covers(path, is_folder) for e in entries
            ):
                yield from (entry for entry in entries if not entry.is_exception)

    def holds(self, kinds, path, is_folder=False):
        return any(e.covers(path, is_folder) for e in self._open_entries(kinds, path, is_folder))

    def _named_hidden(self, path, is_folder):
        return self.holds(["hidden"], path, is_folder) or any(
            self.holds(["hidden"], folder, True) for folder in _lineage(path)[:-1]
        )

    def _passes_guard(self, entry, path):
        top = path.split("/")[0]
        return top not in GUARDED or entry.written.split("/")[0] == top

    def _level(self, path, is_folder=False):
        if path and self._named_hidden(path, is_folder):
            return HIDDEN
        changing = ["append", "write", "scratch", "documents"]
        granted = [
            e for e in self._open_entries(changing, path, is_folder) if e.covers(path, is_folder)
        ]
        if granted:
            if self.holds(["protect"], path, is_folder):
                return READ
            if not any(self._passes_guard(entry, path) for entry in granted):
                return READ
            return APPEND if self.holds(["append"], path, is_folder) else WRITE
        if not path or self.holds(["read"], path, is_folder):
            return READ
        grants = self._open_entries([*changing, "read"], path, True) if is_folder else []
        return READ if any(entry.could_match_below(path) for entry in grants) else HIDDEN

    def may_make_folder(self, path):
        if self.level(path, True) >= APPEND:
            return True
        if self._named_hidden(path, True) or self.holds(["protect"], path, True):
            return False
        grants = self._open_entries(["write", "scratch", "documents"], path, True)
        return any(e.could_match_below(path) and self._passes_guard(e, path) for e in grants)

    def owns(self, path):
        common = self.holds(["scratch", "shared", "documents"], path)
        return self.level(path) == WRITE and not common

"""Reads YAML as nodes, so that every value keeps its line and its spelling (`no`, `007`)."""

import re
import warnings
from collections.abc import Collection
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, ScalarNode, SequenceNode

from repofs.errors import PolicyError
from repofs.policy.model import unknown

MAX_VALUES = 50_000
MAX_NESTING = 32

_QUOTE = 'put the pattern in quotes, as in "*.py", "!x" or "src/{slot}/"'


class Node:
    """One value of the policy file. Each accessor demands a type, or raises `PolicyError`."""

    def __init__(self, raw: Any, label: str, source: str, budget: list[int]) -> None:
        self._raw = raw
        self._budget = budget  # shared by the whole file: an alias counts each time it is read
        self.label = label
        self.source = source
        self.line: int = raw.start_mark.line + 1
        budget[0] -= 1
        if budget[0] < 0:
            raise self.error(f"a policy may hold {MAX_VALUES} values; use `extends` for repeats")
        # A lone `!` leaves no trace but in the text.
        mark = raw.start_mark
        if mark.buffer.startswith("!", mark.pointer) or not str(raw.tag).startswith("tag:yaml"):
            raise self.error(f"YAML reads an unquoted `!` as a tag; {_QUOTE}")

    def error(self, message: str) -> PolicyError:
        return PolicyError(f"{self.source}:{self.line}: {message}")

    def _child(self, raw: Any, label: str) -> "Node":
        return Node(raw, label, self.source, self._budget)

    @property
    def is_null(self) -> bool:
        return str(self._raw.tag).endswith(":null")

    @property
    def is_list(self) -> bool:
        return isinstance(self._raw, SequenceNode)

    def entries(self) -> list[tuple["Node", "Node"]]:
        if self.is_null:
            return []
        if not isinstance(self._raw, MappingNode):
            raise self.error(f"{self.label} must be a mapping; write `key: value` lines under it")
        entries = []
        lines: dict[str, int] = {}
        for raw_key, raw_value in self._raw.value:
            key = self._child(raw_key, "a key")
            if key.text() == "<<":
                raise key.error("YAML's `<<` is not supported; use `extends: ROLE`")
            if key.text() in lines:
                raise key.error(
                    f"duplicate key `{key.text()}`, first on line {lines[key.text()]}; join the two"
                )
            lines[key.text()] = key.line
            value = self._child(raw_value, f"`{key.text()}`")
            if value.is_null:
                value.line = key.line
            entries.append((key, value))
        return entries

    def fields(self, known: Collection[str]) -> dict[str, "Node"]:
        entries = self.entries()
        for key, _ in entries:
            if key.text() not in known:
                raise key.error(unknown("key", key.text(), known))
        return {key.text(): value for key, value in entries}

    def items(self) -> list["Node"]:
        """A list's items; a lone value is a list of one."""
        if self.is_null:
            raise self.error(f"{self.label} has no value; give it one, or write [] for none")
        if not self.is_list:
            return [self]
        return [self._child(raw, f"an entry of {self.label}") for raw in self._raw.value]

    def text(self) -> str:
        if not isinstance(self._raw, ScalarNode):
            shape = "list" if self.is_list else "mapping"
            raise self.error(f"{self.label} must be text, but YAML reads a {shape}; {_QUOTE}")
        if self.is_null and not self._raw.value:
            raise self.error(f"{self.label} has no value; give it one or remove it")
        if not self.is_quoted and self._raw.end_mark.line > self._raw.start_mark.line:
            raise self.error(
                f"YAML reads several lines as one value of {self.label}; "
                "start each entry with `- ` at one indentation, or put commas between them"
            )
        if re.search("[\ud800-\udc7f\udd00-\udfff]", self._raw.value):
            raise self.error(f"{self.label} holds half of a character; write the character itself")
        return str(self._raw.value)

    @property
    def is_quoted(self) -> bool:
        return self._raw.style in ("'", '"')

    def choice(self, known: Collection[str], what: str = "value") -> str:
        if self.text() not in known:
            raise self.error(unknown(what, self.text(), known))
        return self.text()

    def flag(self) -> bool:
        if self.text().lower() not in ("true", "false"):
            raise self.error(f"{self.label} must be `true` or `false`, not `{self.text()}`")
        return self.text().lower() == "true"

    def number(self, most: int = 10**9) -> int:
        digits = self.text().replace("_", "")
        if not re.fullmatch(r"[1-9][0-9]{0,11}", digits) or int(digits) > most:
            raise self.error(
                f"{self.label} must be a whole number from 1 to {most}, not `{self.text()}`"
            )
        return int(digits)


def read_yaml(text: str, source: str) -> Node:
    text = text.removeprefix("\ufeff")
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_NESTING
    try:
        with warnings.catch_warnings(action="ignore"):
            raw = yaml.compose(text)
    except YAMLError as error:
        raise _syntax_error(error, text, source) from None
    except (AssertionError, OverflowError, RecursionError, ValueError) as error:
        raise PolicyError(f"{source}: this is not valid YAML ({error})") from None
    if raw is None:
        raise PolicyError(
            f"{source}:1: the policy is empty; `repofs init` writes one to start from"
        )
    return Node(raw, "the policy", source, [MAX_VALUES])


def _syntax_error(error: YAMLError, text: str, source: str) -> PolicyError:
    mark = getattr(error, "problem_mark", None)
    if mark and "expected ','" in str(getattr(error, "problem", "")):
        # An unclosed bracket shows only further down, as when a tag has swallowed the `]`.
        opening = getattr(error, "context_mark", mark)
        mark = opening if re.search(r"[\s,\[]!\S*[\]}]", text[opening.index : mark.index]) else mark
    number = mark.line if mark else text.count("\n", 0, getattr(error, "position", 0))
    lines = text.split("\n")
    line = "".join(lines[number : number + 1])
    cause = getattr(error, "problem", None) or str(error).partition("\n")[0]
    unquoted = re.sub(r"\"[^\"]*\"|'[^']*'|\s#.*", "", line)
    if "\t" in line:
        cause, cure = "YAML does not allow a tab here", "use spaces"
    elif "\xa0" in "".join(lines[max(0, number - 1) : number + 1]):
        cause, cure = "there is a no-break space here or on the line above", "use a plain space"
    elif line.startswith("```"):
        cause, cure = "this is a Markdown fence", "remove the line"
    elif "depth" in cause.lower():
        cause, cure = f"values may nest {MAX_NESTING} deep", "remove the extra brackets"
    elif "escape" in cause:
        cure = "put a pattern with a backslash in single quotes"
    elif re.search(r"[*!?@%`]|[^\s\[][{\[]|[}\]][^\s,\]}]", unquoted):
        cure = _QUOTE
    else:
        cure = "check the indentation, brackets and quotes up to this line"
    return PolicyError(f"{source}:{number + 1}: {cause}; {cure}")

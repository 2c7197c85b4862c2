"""The pattern grammar: text in, sequences of segments out."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise, product
from math import prod
from typing import NamedTuple

from repofs.errors import UsageError
from repofs.policy.globs import (
    ANY,
    STAR,
    Atom,
    CharSet,
    Glob,
    Parameter,
    Segment,
    sample,
    segment,
    spell,
)

MAX_PATTERN_LENGTH = 1024
MAX_ALTERNATIVES = 1024
MAX_BRACE_DEPTH = 16
PARAMETER_NAME = r"[A-Za-z_][A-Za-z0-9_-]*"

GLOBSTAR = Glob((STAR, STAR))
ANY_NAME = segment([STAR])

Bindings = Mapping[str, Sequence[tuple[Atom, ...]]]

_TOKEN = re.compile(
    rf"\\(?P<escaped>[^\w/])|\{{(?P<parameter>{PARAMETER_NAME})\}}"
    r"|\[(?P<negated>[!^]?+)(?P<members>[^/][^]/]*)\]|.",
    re.DOTALL,
)
_CURLY_QUOTES = "\u2018\u201c\u201e"
_STRAY = {
    "\\": "folders are separated by `/`; a backslash only escapes punctuation, as in `\\[`",
    "[": "a `[` is never closed; write `\\[` for the character itself",
    "}": "a `}` closes nothing; write `\\}` for the character itself",
    "\0": "no name can hold a NUL character; remove it",
}


class PatternError(UsageError):
    """A mistake in one pattern; the policy's parser adds where it stands."""


class Pattern(NamedTuple):
    """One alternative of a written pattern."""

    segments: tuple[Segment, ...]
    anchored: bool = True  # it has a slash before its end
    slash: bool = False  # it ends in a slash
    files_only: bool = False  # whatever its list; no written pattern says this

    @property
    def parameters(self) -> list[str]:
        globs = [part for part in self.segments if isinstance(part, Glob)]
        return list(dict.fromkeys(name for glob in globs for name in glob.parameters))


def literal(path: str, files_only: bool = False) -> Pattern:
    return Pattern(tuple(path.split("/")), files_only=files_only)


def literal_path(segments: Sequence[Segment]) -> str | None:
    names = [part for part in segments if isinstance(part, str)]
    return "/".join(names) if len(names) == len(segments) else None


def spell_path(segments: Sequence[Segment]) -> str:
    return "/".join(map(spell, segments))


def sample_path(segments: Sequence[Segment]) -> str:
    return "/".join(sample(part) for part in segments if part is not GLOBSTAR)


def escape(path: str) -> str:
    """The text of a pattern that matches `path` literally."""
    return re.sub(rf"^[!~\s{_CURLY_QUOTES}]|\s\Z|,(?= )|[*?[\]{{}}\\]", r"\\\g<0>", path)


def parse_pattern(text: str) -> tuple[Pattern, ...]:
    """Every alternative of `text`, which no longer has its leading `!`."""
    if len(text) > MAX_PATTERN_LENGTH:
        raise PatternError(f"a pattern may have {MAX_PATTERN_LENGTH} characters; shorten it")
    if re.search(r"^\s|(?<!\\)\s\Z", text):
        raise PatternError("it starts or ends with white space; remove that, or write `\\ `")
    if re.search(r"(?<!\\), ", text):
        raise PatternError(
            "it has a space after a comma; write a list as [a, b], alternatives as {a,b}, "
            "and `\\,` for a comma in a name"
        )
    if text.startswith(tuple(_CURLY_QUOTES)):
        raise PatternError('it starts with a curly quote; use plain quotes, as in "*.py"')
    if text.startswith("~/"):
        raise PatternError("patterns stay inside the tree; use `sandbox: {expose: [...]}`")
    if text.startswith("!"):
        raise PatternError("a second `!` means nothing; write `\\!` for the character itself")
    return tuple(dict.fromkeys(map(_split, _alternatives(_TOKEN.finditer(text), 0))))


def _alternatives(tokens: Iterator[re.Match[str]], depth: int) -> list[list[Atom]]:
    """Reads up to the brace that closes this level, or at depth 0 to the end."""
    if depth > MAX_BRACE_DEPTH:
        raise PatternError(f"braces may nest {MAX_BRACE_DEPTH} deep; write several patterns")
    done: list[list[Atom]] = []
    current: list[list[Atom]] = [[]]
    for token in tokens:
        if depth and token[0] == "}":
            if not done:
                raise PatternError(
                    "braces hold a parameter, as in {slot}, or alternatives, as in {a,b}; "
                    "write `\\{` and `\\}` for the characters themselves"
                )
            return done + current
        if depth and token[0] == ",":
            done, current = done + current, [[]]
        elif token[0] == "{":
            inner = _alternatives(tokens, depth + 1)
            _limit(len(done) + len(current) * len(inner))
            current = [head + tail for head in current for tail in inner]
        else:
            atom = _atom(token)
            for atoms in current:
                atoms.append(atom)
    if depth:
        raise PatternError("a `{` is never closed; write `\\{` for the character itself")
    return current


def _limit(alternatives: int) -> None:
    if alternatives > MAX_ALTERNATIVES:
        raise PatternError(f"a pattern may have {MAX_ALTERNATIVES} alternatives; use a wildcard")


def _atom(token: re.Match[str]) -> Atom:
    if token["parameter"]:
        return Parameter(token["parameter"])
    if token["members"]:
        if token["members"].startswith("[:"):
            raise PatternError("named classes are not supported; write a range such as [a-z]")
        pairs = re.findall(r"(.)(?:-(.))?", token["members"], re.DOTALL)
        ranges = tuple((low, high or low) for low, high in pairs)
        if any(low > high for low, high in ranges):
            raise PatternError(f"a range in `{token[0]}` runs backwards; put its lower end first")
        return CharSet(ranges, bool(token["negated"]))
    if token[0] in _STRAY:
        raise PatternError(_STRAY[token[0]])
    return token["escaped"] or {"*": STAR, "?": ANY}.get(token[0], token[0])


def _split(atoms: list[Atom]) -> Pattern:
    if not atoms:
        raise PatternError('it is empty; remove it, or write "**" for everything')
    names: list[list[Atom]] = [[]]
    for atom in atoms:
        if atom == "/":
            names.append([])
        else:
            names[-1].append(atom)
    slash = not names[-1]
    segments: list[Segment] = []
    for name in names:
        if name == [".", "."]:
            raise PatternError("`..` is not allowed; write the path from the tree's root")
        if name == [STAR, STAR]:
            segments += [] if segments[-1:] == [GLOBSTAR] else [GLOBSTAR]
        elif (STAR, STAR) in pairwise(name):
            raise PatternError("`**` must stand alone between slashes, as in `**/*.py`")
        elif name and name != ["."]:
            segments.append(_next_segment(segments, name))
    return Pattern(tuple(segments or [GLOBSTAR]), len(names) - slash > 1, slash)


def _next_segment(before: Sequence[Segment], atoms: Sequence[Atom]) -> Segment:
    # A parameter's second use must take the value of its first, so it is a symbol of its own.
    used = Pattern(tuple(before)).parameters
    repeats = any(isinstance(atom, Parameter) and atom.name in used for atom in atoms)
    return segment(atoms, context=tuple(before) if repeats else None)


def fill(segments: tuple[Segment, ...], bindings: Bindings) -> list[tuple[Segment, ...]]:
    """`segments` once for each choice of values. Parameters outside `bindings` stay symbols."""
    names = [name for name in Pattern(segments).parameters if name in bindings]
    if not names:
        return [segments]
    _limit(prod(len(bindings[name]) for name in names))
    filled = []
    for values in product(*(bindings[name] for name in names)):
        chosen: dict[Atom, tuple[Atom, ...]] = dict(zip(map(Parameter, names), values, strict=True))
        parts: list[Segment] = []
        for part in segments:
            if isinstance(part, Glob) and part.parameters:
                atoms = [new for atom in part.atoms for new in chosen.get(atom, (atom,))]
                part = _next_segment(parts, atoms)
            parts.append(part)
        if "." in parts or ".." in parts:
            raise PatternError(f"`{spell_path(parts)}` is no path in the tree; give other values")
        filled.append(tuple(parts))
    return filled

"""An agent's rights in plain words, for the agent itself."""

from collections.abc import Mapping

from repofs.policy.matcher import Place
from repofs.policy.model import DocumentRule
from repofs.policy.patterns import sample_path
from repofs.policy.rules import Clause, Level
from repofs.text import printable

# Kind -> the level at which an entry is worth naming, and its heading.
_SECTIONS = {
    "write": (Level.WRITE, "You may create, change and delete:"),
    "append": (Level.APPEND, "You may only add new files, and add to the end of files, in:"),
    "scratch": (Level.WRITE, "Scratch space, shared by all agents and never committed:"),
    "documents": (
        Level.WRITE,
        "Documents, shared by all agents. Append to them or edit a part; never overwrite them:",
    ),
    "read": (Level.READ, "You may read:"),
    "protect": (Level.READ, "Read-only, whatever is said above:"),
    "guarded": (Level.READ, "Read-only unless named above:"),
}


def describe(name: str, command: str, root: Place, documents: Mapping[str, DocumentRule]) -> str:
    entries: dict[str, dict[str, None]] = {kind: {} for kind in _SECTIONS}
    for clause in root.matcher.clauses:
        kind = clause.rule.kind
        if kind in _SECTIONS and _is_worth_naming(clause, root):
            text = f"except {clause}" if clause.rule.is_exception else str(clause)
            if kind == "documents":
                text += f" (at most {documents[sample_path(clause.segments)].max_tokens} tokens)"
            entries[kind]["everything" if text == "**" else text] = None
    lines = [f"You are {name} ({command}). Other agents work in this repository at the same time."]
    for kind, own in entries.items():
        if not all(text.startswith("except ") for text in own):
            lines += ["", _SECTIONS[kind][1], *(f"  {text}" for text in own)]
    lines += [
        "",
        "Paths start at the repository's root. You cannot change anything else.",
        "When something is refused, .repofs/denials says why and what to do instead.",
    ]
    return "".join(printable(line) + "\n" for line in lines)


def _is_worth_naming(clause: Clause, root: Place) -> bool:
    """Judged on a sample path, so that no entry gives away a hidden name."""
    if clause.rule.kind == "guarded" and not clause.folders:
        return False
    place = root.walk(sample_path(clause.segments))
    level = place.file if clause.files else place.folder
    if clause.rule.widens and not clause.rule.is_exception:
        return level >= _SECTIONS[clause.rule.kind][0]
    return level > Level.HIDDEN and (clause.rule.is_exception or level is Level.READ)

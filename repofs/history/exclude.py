"""Lists scratch and documents in `info/exclude`, so that the operator's git passes them by too."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from repofs.history.searching import pattern_for

if TYPE_CHECKING:
    from repofs.policy import Policy

_BEGIN = b"# repofs: scratch and documents, rewritten at each barrier\n"
_END = b"# repofs: end\n"
_BLOCK = re.compile(re.escape(_BEGIN) + b".*?" + re.escape(_END), re.DOTALL)
# Patterns that git reads as the policy does. One that it read more widely would hide real work.
_PLAIN_GLOB = re.compile(r"(?:\*\*/|\*?\.?\w[\w.-]*/)*\*?\.?\w[\w.-]*/?")


def whole_scratch_folders(policy: "Policy") -> tuple[str, ...]:
    """The folders in which every file is scratch."""
    return policy.scratch_folders if _scratch_patterns(policy) else ()


def _scratch_patterns(policy: "Policy") -> list[str]:
    rules = [rule for rules in policy.common for rule in rules if rule.kind == "scratch"]
    return [] if any(rule.is_exception for rule in rules) else [rule.text for rule in rules]


def keep_ignoring(file: Path, paths: Iterable[str]) -> None:
    """Ignore these for good, outside the block that each barrier rewrites."""
    lines = "".join(f"{pattern_for(path)}\n" for path in sorted(paths))
    file.parent.mkdir(exist_ok=True)
    with open(file, "ab") as rules:
        rules.write(os.fsencode(f"\n# repofs: ignored before they were pruned\n{lines}"))


def update_exclude(file: Path, policy: "Policy", spool: Path) -> None:
    literal = [*(f"{folder}/" for folder in whole_scratch_folders(policy)), *policy.documents]
    patterns = [re.sub(r"[\\*?\[ ]", r"\\\g<0>", path) for path in literal if path.isprintable()]
    patterns += filter(_PLAIN_GLOB.fullmatch, _scratch_patterns(policy))
    lines = os.fsencode("".join(f"/{pattern}\n" for pattern in dict.fromkeys(patterns)))
    block = _BEGIN + lines + _END if lines else b""
    old = file.read_bytes() if file.exists() else b""
    new, found = _BLOCK.subn(lambda _: block, old)
    if not found:
        new = block + old  # first, so that the operator's own lines have the last word
    if new != old:
        file.parent.mkdir(exist_ok=True)
        (spool / "exclude").write_bytes(new)
        (spool / "exclude").rename(file.resolve())

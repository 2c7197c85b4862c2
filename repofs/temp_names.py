"""The names under which tools write a file before they rename it into place."""

import re

# Each pattern's group is the name of the file being saved.
NAMED = re.compile(
    r"(.+)\.tmp\.\d+\.[0-9a-f]+"  # Claude Code
    r"|(.+)\.[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\.tmp",  # Gemini CLI
    re.DOTALL,
)
# These could be anyone's word, so a view takes them for temp files only with O_EXCL.
NAMED_EXCLUSIVE = re.compile(
    r"(.+)\.o[A-Za-z0-9]{6}"  # patch
    r"|(.+)~\d+"  # git apply
    r"|\.(.+)\.sw[a-px]",  # vim
    re.DOTALL,
)
UNNAMED = re.compile(r"(?:sed|XX)[A-Za-z0-9]{6}")  # sed -i, perl -i


def is_known_temp_name(name: str) -> bool:
    return any(kind.fullmatch(name) for kind in (NAMED, NAMED_EXCLUSIVE, UNNAMED))


def looks_temporary(name: str) -> bool:
    return name.endswith(".tmp") or is_known_temp_name(name)

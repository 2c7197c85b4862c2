"""What repofs remembers of one agent's git, kept where the agent cannot reach."""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path

from repofs.history.layout import FORMAT, check_format


@dataclass
class Record:
    sight: str = ""
    # The real commit last looked at, the commit that stands for it here, and the one that the
    # agent's branch has caught up with.
    real: str | None = None
    tip: str | None = None
    followed: str | None = None
    shallow: list[str] = field(default_factory=list)
    # Paths that some served commit holds and `tip` does not.
    former_paths: list[str] = field(default_factory=list)

    @classmethod
    def load(cls, file: Path) -> "Record":
        try:
            fields = json.loads(file.read_bytes())
        except (FileNotFoundError, ValueError):
            # With no sight on record, whatever is in the folder is checked again.
            return cls()
        check_format(fields.pop("version"), file)
        return cls(**fields)

    def save(self, file: Path) -> None:
        draft = file.with_suffix(".new")
        draft.write_text(json.dumps({"version": FORMAT, **asdict(self)}))
        os.replace(draft, file)

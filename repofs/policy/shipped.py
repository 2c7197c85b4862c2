"""The policies that come with repofs."""

from pathlib import Path

from repofs.errors import UsageError
from repofs.policy.model import unknown

SHIPPED = ("solo", "team", "deepthink", "hive")


def shipped_policy(name: str) -> str:
    if name not in SHIPPED:
        raise UsageError(unknown("policy", name, SHIPPED))
    return _read(f"{name}.yaml")


def schema() -> str:
    """The JSON Schema of a policy file, for editors."""
    return _read("schema.json")


def _read(name: str) -> str:
    package = Path(__file__).parent.parent
    # A wheel has the folder inside the package, and a checkout beside it.
    holder = package if (package / "policies").is_dir() else package.parent
    return (holder / "policies" / name).read_text(encoding="utf-8")

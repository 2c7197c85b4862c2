"""Fits a coding agent into the sandbox: its login, settings, instructions and hooks."""

import os
from collections.abc import Mapping

from repofs.errors import UsageError
from repofs.sandbox.mounts import within

_SHIPPED = os.path.join(os.path.dirname(__file__), "profiles")
_SUFFIX = ".toml"


def find_profile(
    program: str, named: str | None, environment: Mapping[str, str], root: str
) -> str | None:
    """The file of the profile that was named, or else of the one called like the program."""
    settings = environment.get("XDG_CONFIG_HOME") or f"{environment.get('HOME', '')}/.config"
    own = os.path.realpath(f"{settings}/repofs/agents")
    # A profile says which of the user's files to hand over, so none that an agent can write counts.
    folders = [_SHIPPED] if within(own, root) else [_SHIPPED, own]
    profiles = {
        name.removesuffix(_SUFFIX): f"{folder}/{name}"
        for folder in folders
        if os.path.isdir(folder)
        for name in os.listdir(folder)
        if name.endswith(_SUFFIX)
    }
    if named and named not in profiles:
        raise UsageError(f"no agent profile is named `{named}`; use {', '.join(sorted(profiles))}")
    return profiles.get(named or os.path.basename(program))

"""What differs between agents, read from a TOML file."""

import os
import tomllib
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar, get_origin

from repofs.errors import UsageError

VERSION = 1
_Table = TypeVar("_Table", "HomeFile", "Profile")


@dataclass(frozen=True)
class HomeFile:
    """One file of the user's home that the agent gets a copy of."""

    path: str
    keys: list[str] = field(default_factory=list)  # of a JSON file: copy only these
    append: str = ""
    text: str = ""  # the whole content; the user's file is not read
    merge: dict[str, Any] = field(default_factory=dict)
    merge_as_root: dict[str, Any] = field(default_factory=dict)
    login: bool = False  # the copy is removed when the agent ends
    tokens: list[str] = field(default_factory=list)  # JSON fields that a refresh renews


@dataclass(frozen=True)
class Profile:
    version: int
    arguments: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    placeholders: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    moved: dict[str, str] = field(default_factory=dict)
    own_files: dict[str, str] = field(default_factory=dict)
    files: list[HomeFile] = field(default_factory=list)


def load_profile(file: str) -> Profile:
    try:
        with open(file, "rb") as stream:
            table = tomllib.load(stream)
        if table.get("version") != VERSION:
            raise ValueError(f"this repofs reads only `version = {VERSION}`")
        files = [_build(HomeFile, entry) for entry in table.get("files", [])]
        profile = _build(Profile, {**table, "files": files})
        for path in (*profile.folders, *profile.own_files, *(entry.path for entry in files)):
            if os.path.isabs(path) or {"", ".", ".."} & set(path.split("/")):
                raise ValueError(f"`{path}` must be a plain relative path, such as .tool/auth.json")
    except ValueError as error:
        raise UsageError(f"{file}: {error}") from None
    return profile


def _build(kind: type[_Table], table: Any) -> _Table:
    types: dict[str, Any] = {entry.name: entry.type for entry in fields(kind)}
    required = next(iter(types))
    if not isinstance(table, dict) or required not in table:
        raise ValueError(f"each entry of `files` is a table with a `{required}`")
    for key, value in table.items():
        if key not in types:
            raise ValueError(f"unknown key `{key}`; use {', '.join(types)}")
        wanted = types[key]
        if not isinstance(value, get_origin(wanted) or wanted):
            raise ValueError(f"`{key}` must be a {wanted.__name__}")
        if wanted in (list[str], dict[str, str]):
            items = value.values() if isinstance(value, dict) else value
            if not all(isinstance(item, str) for item in items):
                raise ValueError(f"`{key}` may hold only strings")
    return kind(**table)

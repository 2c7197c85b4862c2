"""What the files now in the tree say about a policy: secrets, hard links and likely typos."""

import os
import re
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path

from repofs.audit.findings import Finding
from repofs.audit.listing import entries_of
from repofs.policy import Level, Policy, TooCostly
from repofs.policy.patterns import literal_path
from repofs.policy.writers import treated_alike

_SECRET = re.compile(
    r"\.env(\.(?!example|sample|template|dist).*)?|.*\.(env|pem|key|p12|pfx|jks|keystore|kdbx|tfstate)"
    r"|id_(rsa|dsa|ecdsa|ed25519)|\.(netrc|pypirc|pgpass|htpasswd|git-credentials)"
    r"|credentials(\.json)?|secrets?\.(json|ya?ml|toml)|service[-_]?account.*\.json",
    re.IGNORECASE | re.DOTALL,
)
_INSTALLED = {"site-packages", "node_modules"}
_MAX_OF_A_KIND = 20


def tree_findings(policy: Policy, root: Path) -> list[Finding]:
    suspects = []
    links: dict[tuple[int, int], list[str]] = {}
    for path, entry in _files(root):
        if _SECRET.fullmatch(entry.name) and _INSTALLED.isdisjoint(path.split("/")):
            suspects.append(path)
        try:
            info = entry.stat(follow_symlinks=False)
        except OSError:  # an agent has just removed it
            continue
        if info.st_nlink > 1:
            links.setdefault((info.st_dev, info.st_ino), []).append(path)
    return [
        *_folded(list(_secrets(policy, sorted(suspects))), "likely secrets can be read"),
        *_folded(
            list(_crossings(policy, sorted(map(sorted, links.values())))), "links cross a rule"
        ),
        *_typos(policy, root),
    ]


def _files(root: Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
    pending = [""]
    while pending:
        folder = pending.pop()
        for entry in entries_of(root / folder):
            if entry.is_file(follow_symlinks=False):
                yield folder + entry.name, entry
            elif entry.is_dir(follow_symlinks=False) and entry.name != ".git":
                pending.append(f"{folder}{entry.name}/")


def _secrets(policy: Policy, paths: list[str]) -> Iterator[Finding]:
    for path in paths:
        if readers := [name for name, role in policy.roles.items() if role.widest.walk(path).file]:
            who = ", ".join(readers) if len(readers) <= 5 else f"{len(readers)} roles"
            message = f"{path} looks like a secret, and {who} can read it; add it to `hidden`"
            yield Finding("warning", "secret", message, path=path)


def _crossings(policy: Policy, groups: list[list[str]]) -> Iterator[Finding]:
    for first, *others in groups:
        for other in others:
            if role := _divided(policy, first, other):
                message = (
                    f"{first} and {other} are one file, but `{role}` may have another level on "
                    "each; replace one with a copy"
                )
                yield Finding("warning", "hard-link", message, path=other)
                break


def _divided(policy: Policy, a: str, b: str) -> str | None:
    for role in policy.roles.values():
        try:
            roots = [role.sketch(omitted).root for omitted in role.omissions]
            if not all(treated_alike(root, a, b, Level.READ) for root in roots):
                return role.name
        except TooCostly:
            return role.name
    return None


def _folded(findings: list[Finding], what: str) -> list[Finding]:
    if len(findings) <= _MAX_OF_A_KIND + 1:
        return findings
    rest = findings[_MAX_OF_A_KIND:]
    summary = Finding("warning", rest[0].kind, f"{len(rest)} more {what}, from {rest[0].path} on")
    return [*findings[:_MAX_OF_A_KIND], summary]


def _typos(policy: Policy, root: Path) -> Iterator[Finding]:
    """A limit on a path that is absent, while one spelled almost like it goes unprotected."""
    named = {
        path: rule
        for role in policy.roles.values()
        for rule in role.rules
        for pattern in rule.patterns
        if rule.source and (path := literal_path(pattern.segments))
    }
    for path, rule in named.items():
        folder, slash, name = path.rpartition("/")
        if rule.widens or len(name) < 6 or os.path.lexists(root / path):
            continue
        present = {
            entry.name.lower(): folder + slash + entry.name
            for entry in entries_of(root / folder)
            if re.findall(r"\d+", entry.name) == re.findall(r"\d+", name)
        }
        for close in get_close_matches(name.lower(), present, n=1, cutoff=0.85):
            if present[close] not in named:
                message = (
                    f"`{rule.kind}` names {path}, which is absent; did you mean {present[close]}?"
                )
                yield Finding("warning", "typo", message, rule.line, present[close])

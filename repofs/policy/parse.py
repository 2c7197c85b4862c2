"""Turns a policy's text into a `Policy`. Every mistake gets its line, cause and cure."""

import hashlib
import re
from typing import NamedTuple

from repofs.errors import PolicyError
from repofs.policy.agent import NAME_RULE, is_name
from repofs.policy.builtin import TreeFacts, built_in_lists
from repofs.policy.globs import Atom
from repofs.policy.lists import ListReader
from repofs.policy.model import Assertion, Default, DocumentRule, Policy, Role, SandboxRule, unknown
from repofs.policy.nodes import Node, read_yaml
from repofs.policy.patterns import literal, literal_path
from repofs.policy.rules import ROLE_LISTS, Level, Rule, RuleList
from repofs.tree import INFO_FOLDER, POLICY_NAME

VERSION = 1
MAX_POLICY_BYTES = 256 * 1024
MAX_ROLES = 500
MAX_EXTENDED = 32
MAX_TOKENS = 200_000

POLICY_KEYS = (
    *("version", "scratch", "documents", "shared", "everyone", "roles"),
    *("turns", "assert", "commit", "max_new_file_mib"),
)
EVERYONE_KEYS = (*ROLE_LISTS, "defaults", "sandbox", "fast", "git", "git_depth")
ROLE_KEYS = (*EVERYONE_KEYS, "extends")
SANDBOX_KEYS = ("expose", "network", "env")
DOCUMENT_KEYS = ("max_tokens", "encoding")
ASSERT_KEYS = ("roles", "never", "paths")
ENCODINGS = ("cl100k_base", "o200k_base", "o200k_harmony", "p50k_base", "p50k_edit", "r50k_base")


class _Block(NamedTuple):
    """What one role, or `everyone`, says by itself."""

    lists: list[RuleList]
    defaults: dict[str, tuple[Node, Default]]
    flags: dict[str, bool]
    git_depth: int | None
    expose: list[str]
    env: list[str] | None
    extends: list[Node]


def parse_policy(text: str, source: str = POLICY_NAME, facts: TreeFacts | None = None) -> Policy:
    if len(text) > MAX_POLICY_BYTES:
        raise too_large(source)
    facts = facts or TreeFacts()
    root = read_yaml(text, source)
    # First, since a newer policy may well have keys that are unknown here.
    for key, value in root.entries():
        if key.text() == "version" and value.number() != VERSION:
            raise value.error(f"this repofs reads policy version {VERSION} only; upgrade repofs")
    top = root.fields(POLICY_KEYS)
    reader = ListReader()
    common = [reader.rules(top[kind], kind) for kind in ("scratch", "shared") if kind in top]
    documents, grants = _documents(reader, top.get("documents"), facts)
    roles = _roles(reader, root, top, [*common, grants, *built_in_lists(facts)])
    assertions = top["assert"].items() if "assert" in top else []
    only_agents = "commit" in top and top["commit"].choice(("all", "agents")) == "agents"
    max_new_file_mib = top["max_new_file_mib"].number() if "max_new_file_mib" in top else 10
    return Policy(
        source=source,
        digest=hashlib.sha256(ascii(text).encode()).hexdigest()[:16],
        roles=roles,
        documents=documents,
        common=tuple(common),
        turns=_turns(top.get("turns"), roles),
        assertions=tuple(_assertion(reader, item, roles) for item in assertions),
        commit="agents" if only_agents else "all",
        max_new_file_bytes=max_new_file_mib << 20,
    )


def too_large(source: str) -> PolicyError:
    return PolicyError(
        f"{source}: a policy may have {MAX_POLICY_BYTES >> 10} KiB; "
        "shorten it with wildcards, parameters and `extends`"
    )


def _documents(
    reader: ListReader, node: Node | None, facts: TreeFacts
) -> tuple[dict[str, DocumentRule], RuleList]:
    documents: dict[str, DocumentRule] = {}
    grants = []
    reserved = (".git", INFO_FOLDER, POLICY_NAME, *facts.git_folders, *facts.policy_files)
    for key, value in node.entries() if node else ():
        first, *more = reader.patterns(key, key.text())
        path = literal_path(first.segments)
        if not path or more or first.slash:
            raise key.error(f"a document is one file, and `{key.text()}` is not; write its path")
        for other in (*reserved, *documents):
            if f"{path}/".startswith(f"{other}/") or other.startswith(f"{path}/"):
                raise key.error(
                    f"the document `{path}` clashes with `{other}`; choose another path"
                )
        own = value.fields(DOCUMENT_KEYS)
        documents[path] = DocumentRule(
            path,
            own["max_tokens"].number(MAX_TOKENS) if "max_tokens" in own else 5000,
            own["encoding"].choice(ENCODINGS, "encoding") if "encoding" in own else ENCODINGS[0],
        )
        file = literal(path, files_only=True)
        grants.append(Rule("documents", key.text(), (file,), key.source, key.line))
    return documents, tuple(grants)


def _roles(
    reader: ListReader, root: Node, top: dict[str, Node], for_all: list[RuleList]
) -> dict[str, Role]:
    entries = top["roles"].entries() if "roles" in top else []
    if not entries:
        raise root.error('the policy has no roles; add one, as in `roles: {reader: {read: "**"}}`')
    if len(entries) > MAX_ROLES:
        raise top["roles"].error(f"a policy may have {MAX_ROLES} roles; use parameters")
    for key, _ in entries:
        if key.text() == "everyone":
            raise key.error("`everyone` is no role; move it to the top level, beside `roles`")
        if not is_name(key.text()):
            raise key.error(f"`{key.text()}` cannot name a role; {NAME_RULE}")
    everyone = [_block(reader, top["everyone"], EVERYONE_KEYS)] if "everyone" in top else []
    blocks = {key.text(): _block(reader, value, ROLE_KEYS) for key, value in entries}

    roles = {}
    usable: dict[int, set[str]] = {}
    for key, _ in entries:
        lineage = [blocks[name] for name in _lineage([key.text()], blocks, [])] + everyone
        roles[key.text()] = role = _join(key, lineage, for_all)
        for block in lineage:
            usable.setdefault(id(block), set()).update(role.parameters)
    for block in (*everyone, *blocks.values()):
        for name, (key, _) in block.defaults.items():
            if name not in usable[id(block)]:
                raise key.error(unknown("parameter", name, sorted(usable[id(block)])))
    return roles


def _lineage(chain: list[str], blocks: dict[str, _Block], found: list[str]) -> list[str]:
    """The last role of `chain` and all that it extends, nearest first."""
    found.append(chain[-1])
    for node in blocks[chain[-1]].extends:
        parent = node.choice(blocks, "role")
        if parent in chain:
            raise node.error(
                f"`extends` runs in a circle ({' -> '.join([*chain, parent])}); break it"
            )
        if len(found) > MAX_EXTENDED:
            raise node.error(f"a role may extend {MAX_EXTENDED} others in all; join some")
        if parent not in found:
            _lineage([*chain, parent], blocks, found)
    return found


def _join(key: Node, lineage: list[_Block], for_all: list[RuleList]) -> Role:
    """Lists add up; for a single setting the nearest block wins."""
    flags = {name: flag for block in reversed(lineage) for name, flag in block.flags.items()}
    envs = [block.env for block in lineage if block.env is not None]
    lists = [*(rules for block in lineage for rules in block.lists), *for_all]
    return Role(
        name=key.text(),
        line=key.line,
        lists=tuple(rules for rules in lists if rules),
        defaults={
            name: default
            for block in reversed(lineage)
            for name, (_, default) in block.defaults.items()
        },
        sandbox=SandboxRule(
            tuple(dict.fromkeys(path for block in lineage for path in block.expose)),
            flags.get("network", True),
            tuple(dict.fromkeys(name for env in envs for name in env)) if envs else None,
        ),
        fast=flags.get("fast", False),
        git=flags.get("git", True),
        git_depth=next((block.git_depth for block in lineage if block.git_depth), 50),
    )


def _block(reader: ListReader, node: Node, keys: tuple[str, ...]) -> _Block:
    own = node.fields(keys)
    if "sandbox" in own:
        own |= own["sandbox"].fields(SANDBOX_KEYS)
    defaults = own["defaults"].entries() if "defaults" in own else []
    return _Block(
        lists=[reader.rules(own[kind], kind) for kind in ROLE_LISTS if kind in own],
        defaults={key.text(): (key, _default(reader, value)) for key, value in defaults},
        flags={name: own[name].flag() for name in ("fast", "git", "network") if name in own},
        git_depth=own["git_depth"].number() if "git_depth" in own else None,
        expose=[_exposed(item) for item in own["expose"].items()] if "expose" in own else [],
        env=[_variable(item) for item in own["env"].items()] if "env" in own else None,
        extends=own["extends"].items() if "extends" in own else [],
    )


def _default(reader: ListReader, node: Node) -> Default:
    values: list[tuple[Atom, ...]] = []
    items = node.items()
    for item in items:
        # `2,3` is a list here as on the command line.
        is_list = not node.is_list and re.fullmatch(r"[^,]+(,[^,]+)+", item.text())
        text = f"{{{item.text()}}}" if is_list else item.text()
        for pattern in reader.patterns(item, text):
            if pattern.anchored or pattern.slash or pattern.parameters or text in (".", "**"):
                raise item.error(
                    f"the default `{item.text()}` must be one name, or a pattern for one name such "
                    'as "*"; put slashes and parameters in the rule itself'
                )
            (name,) = pattern.segments
            values.append(tuple(name) if isinstance(name, str) else name.atoms)
    return Default(tuple(item.text() for item in items), tuple(values))


def _exposed(node: Node) -> str:
    if not node.text().startswith(("/", "~")) or "\0" in node.text():
        raise node.error(
            f"`expose` takes paths outside the tree, and `{node.text()}` starts with neither `/` "
            "nor `~`; for a path inside the tree use `read`"
        )
    return node.text()


def _variable(node: Node) -> str:
    if not re.fullmatch(r"[^=\s\0]+", node.text()):
        raise node.error(f"`env` lists the names of variables, and `{node.text()}` is not one")
    return node.text()


def _turns(node: Node | None, roles: dict[str, Role]) -> tuple[frozenset[str], ...]:
    groups = node.items() if node else []
    for group in groups:
        if not group.is_list or not group.items():
            raise group.error("`turns` is a list of groups of roles; write [[solver, corrector]]")
    return tuple(frozenset(item.choice(roles, "role") for item in own.items()) for own in groups)


def _assertion(reader: ListReader, node: Node, roles: dict[str, Role]) -> Assertion:
    own = node.fields(ASSERT_KEYS)
    names = (
        [item.choice(roles, "role") for item in own["roles"].items()] if "roles" in own else roles
    )
    paths = reader.rules(own["paths"], "assert") if "paths" in own else ()
    if "never" not in own or not paths or not names:
        raise node.error(
            "an assertion needs `never`, `paths` and at least one role, as in "
            '{roles: [critic], never: write, paths: ["src/"]}'
        )
    for role in map(roles.__getitem__, names):
        for name in (name for rule in paths for name in rule.parameters):
            if name not in role.parameters:
                raise node.error(
                    f"role `{role.name}`: {unknown('parameter', name, role.parameters)}"
                )
    never = own["never"].choice(("read", "append", "write"), "level")
    return Assertion(tuple(names), Level[never.upper()], paths, node.line)

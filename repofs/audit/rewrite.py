"""A policy's text with other grants, and all its limits and settings as they were."""

import io
import json
from collections.abc import Collection, Mapping
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedSeq
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from repofs.errors import PolicyError
from repofs.policy import Policy, parse_policy
from repofs.policy.rules import ROLE_LISTS, RuleList

GRANT_KINDS = ("read", "write", "append")
EVERYONE = "everyone"
Slot = tuple[str, str]  # where a list is written: a role's name or EVERYONE, and its kind


class PolicyText:
    def __init__(self, policy: Policy, text: str) -> None:
        self._policy = policy
        self._text = text
        self._blocks = _blocks(_yaml().load(text))
        self.lists: dict[Slot, RuleList] = {}
        # A role's lists start with its own, and `everyone`'s are the ones left over.
        for name, role in policy.roles.items():
            own = [kind for kind in ROLE_LISTS if self._blocks[name].get(kind)]
            self.lists |= {(name, k): rules for k, rules in zip(own, role.lists, strict=False)}
        self.slots = {rules: slot for slot, rules in self.lists.items()}
        for rules in next(iter(policy.roles.values())).lists:
            if rules not in self.slots and rules[0].kind in ROLE_LISTS and rules[0].source:
                self.slots[rules] = (EVERYONE, rules[0].kind)
                self.lists[EVERYONE, rules[0].kind] = rules

    def lineage(self, role: str) -> set[str]:
        """The blocks that make up `role`."""
        parents = _items(self._blocks[role].get("extends"))
        return {role, EVERYONE}.union(*map(self.lineage, parents))

    def with_grants(self, roles: Collection[str], grants: Mapping[Slot, list[str]]) -> str:
        """Only `roles`, each list of grants replaced by its patterns in `grants`."""
        top = _yaml().load(self._text)
        blocks = {}
        for name, old in _blocks(top).items():
            fresh = {kind: self._list((name, kind), grants) for kind in GRANT_KINDS}
            rest = {key: value for key, value in old.items() if key not in GRANT_KINDS}
            first = {key: rest[key] for key in ("extends",) if key in rest}
            blocks[name] = first | {kind: own for kind, own in fresh.items() if own} | rest
        self._drop_idle_defaults(blocks, roles)
        changes = {
            EVERYONE: blocks[EVERYONE],
            "roles": {name: blocks[name] for name in self._policy.roles if name in roles},
            "turns": [
                _flow(kept)
                for group in top.get("turns") or ()
                if (kept := [name for name in _items(group) if name in roles])
            ],
            "assert": [a for a in _assertions(top, roles) if a.get("roles", True)],
        }
        new = {key: changes.get(key, value) for key, value in top.items()}
        output = io.StringIO()
        _yaml().dump({k: v for k, v in new.items() if v or k not in changes}, output)
        return output.getvalue()

    def _list(self, slot: Slot, grants: Mapping[Slot, list[str]]) -> CommentedSeq:
        texts = list(dict.fromkeys(grants.get(slot, ())))
        exceptions = [rule.text for rule in self.lists.get(slot, ()) if rule.is_exception]
        texts += [text for text in exceptions if _still_excepts(slot[1], texts, text)]
        return _flow([DoubleQuotedScalarString(text) for text in texts])

    def _drop_idle_defaults(self, blocks: dict[str, Any], roles: Collection[str]) -> None:
        for name, block in blocks.items():
            heirs = [role for role in roles if name in self.lineage(role)]
            family = set().union(*map(self.lineage, heirs))
            patterns = [t for b in family for k in ROLE_LISTS for t in _items(blocks[b].get(k))]
            defaults = (block.pop("defaults", None) or {}).items()
            if used := {k: v for k, v in defaults if any(f"{{{k}}}" in t for t in patterns)}:
                block["defaults"] = used


def _still_excepts(kind: str, texts: list[str], exception: str) -> bool:
    """The parser refuses an exception that has nothing left to except."""
    policy = {"version": 1, "roles": {"role": {kind: [*texts, exception]}}}
    try:
        parse_policy(json.dumps(policy, ensure_ascii=False))
    except PolicyError:
        return False
    return True


def _assertions(top: Any, roles: Collection[str]) -> list[Any]:
    written = top.get("assert") or []
    assertions = written if isinstance(written, list) else [written]
    for assertion in assertions:
        if "roles" in assertion:
            assertion["roles"] = _flow([n for n in _items(assertion["roles"]) if n in roles])
    return assertions


def _blocks(top: Any) -> dict[str, Any]:
    written = {**top["roles"], EVERYONE: top.get(EVERYONE)}
    return {str(name): block or {} for name, block in written.items()}


def _items(value: Any) -> list[str]:
    return [str(item) for item in value] if isinstance(value, list) else [str(value)] * bool(value)


def _flow(items: list[Any]) -> CommentedSeq:
    sequence = CommentedSeq(items)
    if sum(len(item) + 4 for item in items) < 80:
        sequence.fa.set_flow_style()
    return sequence


def _yaml() -> YAML:
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = 1 << 12
    yaml.indent(mapping=2, sequence=4, offset=2)
    return yaml

"""Reads one list of patterns, and refuses exceptions that would silently do nothing."""

from repofs.policy.globs import TooCostly
from repofs.policy.matcher import Matcher, Place
from repofs.policy.nodes import Node
from repofs.policy.patterns import Pattern, PatternError, parse_pattern
from repofs.policy.rules import LIMITS, Rule, RuleList, clauses
from repofs.policy.search import Track, find_path, focus

MAX_PATTERNS = 20_000
MAX_EXCEPTIONS = 100  # in one list


class ListReader:
    def __init__(self) -> None:
        self._patterns = 0

    def patterns(self, node: Node, text: str) -> tuple[Pattern, ...]:
        try:
            patterns = parse_pattern(text)
        except PatternError as error:
            raise node.error(f"pattern `{node.text()[:80]}`: {error}") from None
        self._patterns += len(patterns)
        if self._patterns > MAX_PATTERNS:
            raise node.error(
                f"a policy may hold {MAX_PATTERNS} patterns, alternatives included; use wildcards"
            )
        return patterns

    def rules(self, node: Node, kind: str) -> RuleList:
        items = node.items()
        rules = tuple(self._rule(item, kind) for item in items)
        entries = tuple(rule for rule in rules if not rule.is_exception)
        if len(rules) - len(entries) > MAX_EXCEPTIONS:
            raise node.error(f"a list may hold {MAX_EXCEPTIONS} exceptions; join some as !{{a,b}}")
        if entries != rules:
            plain = Matcher(clauses([entries], {})).root
            for item, rule in zip(items, rules, strict=True):
                if rule.is_exception and not _takes_effect(rule, entries, plain):
                    raise item.error(f"`{rule.text}` excepts nothing, since {_cure(rule, entries)}")
        return rules

    def _rule(self, item: Node, kind: str) -> Rule:
        text = item.text()
        patterns = self.patterns(item, text.removeprefix("!"))
        if kind in LIMITS and " " in text and not item.is_quoted:
            # Two limits run together would protect neither path.
            raise item.error(f"`{text}` has a space; put a comma between two paths, or quote one")
        rule = Rule(kind, text, patterns, item.source, item.line, text.startswith("!"))
        if kind in ("scratch", "shared") and rule.parameters:
            raise item.error(
                f"`{kind}` is common to all agents and cannot use `{{{rule.parameters[0]}}}`; "
                "write `*` there, or move the pattern to a role"
            )
        return rule


def _takes_effect(exception: Rule, entries: RuleList, plain: Place) -> bool:
    def differ(a: Place, b: Place, _: Place) -> bool:
        return (a.file_kinds, a.folder_kinds) != (b.file_kinds, b.folder_kinds)

    excepted = Matcher(clauses([(*entries, exception)], {})).root
    try:
        tracks = [Track(plain, frozenset({exception.kind})), Track(excepted), focus(exception, {})]
        return find_path(tracks, differ) is not None
    except TooCostly:
        return True


def _cure(exception: Rule, entries: RuleList) -> str:
    if not entries:
        return (
            "an exception applies only to the list it is written in; "
            "move it beside the pattern that it should narrow"
        )
    if exception.kind == "hidden":
        return (
            "it matches nothing in its own list, or only inside a hidden folder; "
            "hide a folder's content (`folder/*`) to except a part of it"
        )
    if exception.kind not in LIMITS and not exception.patterns[0].anchored:
        return f"here it starts at the root; write `!**/{exception.text[1:]}` for any depth"
    return "it matches nothing in its own list; correct it or remove it"

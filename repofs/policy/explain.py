"""Names the rule behind a level."""

from repofs.policy.matcher import Matcher, level_of
from repofs.policy.rules import GRANTS, Decision, Level

# The kinds that can decide each level, strongest first.
_DECIDERS = {
    Level.HIDDEN: ("hidden",),
    Level.READ: ("protect", "guarded", "read"),
    Level.APPEND: ("append",),
    Level.WRITE: ("documents", "scratch", "write"),
}


def explain(matcher: Matcher, path: str, is_folder: bool, level: Level) -> Decision:
    """Why `path` has `level`, from a matcher that remembers every rule."""
    place, barring = matcher.root, None
    for name in path.split("/") if path else ():
        if barring is None and "hidden" in place.folder_kinds:
            barring = place.as_folder
        place = place.child(name)
    matched = place.as_folder if is_folder else place.as_file
    deciding = matched if barring is None else barring
    verdict = matcher.verdict(deciding)
    holding = matcher.rules(n for n in deciding if matcher.clauses[n].group not in verdict.excepted)

    kinds = _DECIDERS[level]
    if level is Level.READ and level_of(verdict.kinds - {"protect", "guarded"}) <= Level.READ:
        kinds = ("read",)  # a limit that takes nothing away decides nothing
    candidates = [rule for kind in kinds for rule in holding if rule.kind == kind]
    if not candidates and level is Level.READ:
        ahead = (n for n, _ in place.live if matcher.clauses[n].group not in verdict.excepted)
        candidates = [rule for rule in matcher.rules(ahead) if rule.kind in GRANTS and rule.widens]
    if level is Level.HIDDEN or kinds == ("read",):
        # An exception that switched off a better grant says more than the grant that is left.
        grants = {matcher.clauses[n].group for n in matched if matcher.clauses[n].rule.widens}
        exceptions = [
            rule
            for rule in matcher.rules(n for n in matched if matcher.clauses[n].group in grants)
            if rule.is_exception
            and rule.kind in GRANTS
            and level_of(frozenset([rule.kind])) > level
        ]
        candidates = candidates + exceptions if level is Level.HIDDEN else exceptions + candidates

    rule = next(iter(candidates), None)
    beaten = [
        other
        for other in matcher.rules(matched)
        if other is not rule and other.kind != "shared" and not other.is_exception
    ]
    return Decision(level, rule, tuple(beaten))

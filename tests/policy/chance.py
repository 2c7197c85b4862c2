"""Random policies over so few names that all short paths can be tried."""

import json
from itertools import product

from repofs import PolicyError
from repofs.policy import parse_policy

NAMES = ["a", "b", "ab", "a1", "a2", "1", ".a", ".claude"]
VALUES = ["1", "2", "a", "b"]
_SEGMENTS = ["a", "a", "b", "b", "ab", "a1", ".claude", "*", "*", "**", "a*", "*b", "?", "a?"]
_SEGMENTS += ["[a-b]", "[!a]*", "{a,b}", "{ab,*1}"]
_WITH_PARAMETERS = ["{x}", "{x}", "a{x}", "a{x}", "{y}", "{y}b", "{x}*", "{x}{y}"]


def paths(depth, names=NAMES):
    return ["/".join(some) for n in range(1, depth + 1) for some in product(names, repeat=n)]


def pattern(rng, parameters):
    pool = _SEGMENTS + _WITH_PARAMETERS * parameters
    text = "/".join(rng.choices(pool, k=rng.choice([1, 1, 2, 2, 3])))
    text = text.replace("**/**/", "**/").replace("**/**", "**")
    return "/" * (rng.random() < 0.15) + text + "/" * (rng.random() < 0.35)


def pattern_list(rng, parameters):
    texts = [pattern(rng, parameters) for _ in range(rng.randint(1, 2))]
    return texts + ["!" + pattern(rng, parameters)] * (rng.random() < 0.25)


def _block(rng, chances, parameters):
    return {kind: pattern_list(rng, parameters) for kind, p in chances.items() if rng.random() < p}


def _data(rng, roles):
    chances = {"read": 0.6, "write": 0.9, "append": 0.3, "protect": 0.35, "hidden": 0.35}
    data = {"roles": {f"r{n}": _block(rng, chances, rng.random() < 0.6) for n in range(roles)}}
    for block in data["roles"].values():
        for key in "xy":
            if f"{{{key}}}" in json.dumps(block) and rng.random() < 0.25:
                block["defaults"] = {key: rng.choice(["*", "[12]", "a", ["1", "2"], []])}
    if roles > 1 and rng.random() < 0.2:
        data["roles"]["r1"]["extends"] = "r0"
    data["everyone"] = _block(rng, {"read": 0.3, "hidden": 0.2, "protect": 0.1}, False)
    return data | _block(rng, {"scratch": 0.15, "shared": 0.15}, False)


def valid(make):
    """The first data from `make` that parses, and its policy. Idle exceptions do not parse."""
    while True:
        data = make()
        try:
            return data, parse_policy(json.dumps(data))
        except PolicyError as error:
            assert "excepts nothing" in str(error) or "unknown parameter" in str(error)


def policy(rng, roles=2):
    return valid(lambda: _data(rng, roles))


def every_launch(role, lists=False):
    """Each way to give the role's parameters a value, or to leave out one that has a default."""
    given = [(value,) for value in VALUES] + [("1", "a")] * lists
    options = [given + [None] * (key in role.defaults) for key in role.parameters]
    return [
        {key: value for key, value in zip(role.parameters, chosen, strict=True) if value}
        for chosen in product(*options)
    ]

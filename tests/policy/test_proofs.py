"""Whatever `check` and `compare` prove survives brute force, and every witness is real."""

import copy
import random
from collections import Counter
from itertools import combinations, islice

import pytest

from repofs.audit.assertions import refute
from repofs.audit.compare import access, compare
from repofs.audit.dead import useless_rules
from repofs.audit.overlap import overlaps
from repofs.policy import Level
from repofs.policy.writers import owns
from tests.policy import chance
from tests.policy.model import ModelAgent

PATHS = chance.paths(2) + chance.paths(3, ["a", "b", "a1", "1"])[20:]
SEEDS = [*range(2), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 20))]


def agents_of(policy, role, lists=False):
    return [policy.agent(role, v) for v in chance.every_launch(policy.roles[role], lists)]


def modelled(data, launch):
    return ModelAgent(data, launch.role, launch.values)


def with_assertion(rng):
    data, _ = chance.policy(rng)
    claim = {"roles": ["r1"], "never": rng.choice(["read", "append", "write"])}
    return {**data, "assert": [{**claim, "paths": chance.pattern_list(rng, rng.random() < 0.3)}]}


def edited(rng, data):
    data = copy.deepcopy(data)
    block = data["roles"]["r0"]
    kind = rng.choice(["read", "write", "append", "protect", "hidden", "defaults"])
    if kind == "defaults":
        block[kind] = {rng.choice("xy"): rng.choice(["*", "a", []])}
    elif kind in block and rng.random() < 0.5:
        block[kind].pop(rng.randrange(len(block[kind])))
    else:
        block.setdefault(kind, []).append(chance.pattern(rng, rng.random() < 0.3))
    return data


def are_distinct(a, b):
    """Agents of one role count as two once they share no value of a parameter they write by."""
    ours, theirs = (
        {key: set(map(tuple, agent.bindings[key])) for key in agent.role.write_parameters}
        for agent in (a, b)
    )
    return a.role is not b.role or any(
        ours[key].isdisjoint(theirs[key]) and (key in a.values or key in b.values) for key in ours
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_overlaps(seed):
    rng, outcomes = random.Random(seed), Counter()
    for _ in range(40):
        data, policy = chance.policy(rng)
        findings = list(overlaps(policy))
        outcomes.update([finding.severity for finding in findings] or ["proved"])
        for finding in findings:
            assert all(modelled(data, own).owns(finding.path) for own in finding.agents), data
        if not findings:
            agents = agents_of(policy, "r0") + agents_of(policy, "r1")
            owned = {a: {path for path in PATHS if owns(a.place(path))} for a in agents}
            for a, b in combinations(agents, 2):
                assert not (are_distinct(a, b) and owned[a] & owned[b]), (data, a.values, b.values)
    assert min(outcomes["proved"], outcomes["error"]) > outcomes["unproven"]


@pytest.mark.parametrize("seed", SEEDS)
def test_assertions(seed):
    rng, outcomes = random.Random(seed), Counter()
    for _ in range(40):
        data, policy = chance.valid(lambda: with_assertion(rng))
        never, texts = policy.assertions[0].never, data["assert"][0]["paths"]

        def asserted(model, path, texts=texts):
            entries = [
                entry for entry in model.entries("hidden", texts) if entry.covers(path, False)
            ]
            return entries and not any(entry.is_exception for entry in entries)

        findings = list(refute(policy, policy.assertions[0]))
        outcomes.update([finding.severity for finding in findings] or ["proved"])
        for finding in findings:
            for model in (modelled(data, launch) for launch in finding.agents):
                assert model.level(finding.path) >= never and asserted(model, finding.path), data
        for agent in [] if findings else agents_of(policy, "r1", lists=True):
            model = ModelAgent(data, "r1", agent.values)
            assert not any(agent.level(p) >= never and asserted(model, p) for p in PATHS), data
    assert min(outcomes["proved"], outcomes["error"]) > outcomes["unproven"]


@pytest.mark.parametrize("seed", SEEDS)
def test_comparisons(seed):
    rng, outcomes = random.Random(seed), Counter()
    for _ in range(30):
        old_data, old = chance.policy(rng, roles=1)
        new_data, new = chance.valid(lambda data=old_data: edited(rng, data))
        changes = compare(old, new).changes
        directions = {change.direction for change in changes}
        outcomes.update(directions)
        for change in changes:
            if change.path:
                before = modelled(old_data, change.old_agent).level(change.path, change.is_folder)
                after = modelled(new_data, change.new_agent).level(change.path, change.is_folder)
                assert (after > before) == (change.direction == "gain") and after != before
        for now in agents_of(new, "r0", lists=True):
            for was in agents_of(old, "r0", lists=True):
                keys = set(was.role.parameters) & set(now.role.parameters)
                if any(was.values.get(key) != now.values.get(key) for key in keys):
                    continue
                for a, b in ((was.place(path), now.place(path)) for path in PATHS):
                    if b.file > a.file or b.folder > a.folder:
                        assert directions & {"gain", "unproven"}, (old_data, new_data)
                    if b.file < a.file:
                        assert directions & {"loss", "other"}, (old_data, new_data)
    assert min(outcomes["gain"], outcomes["loss"]) > outcomes["unproven"]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_rule_that_is_called_useless_can_go(seed):
    rng, removed = random.Random(seed), 0
    for _ in range(25):
        data, policy = chance.policy(rng, roles=1)
        for finding in islice(useless_rules(policy), 1):
            kind, text = finding.message.split("`")[1].split(": ")
            less = copy.deepcopy(data)
            holders = [less["roles"]["r0"], less["everyone"], less]
            holders = [block[kind] for block in holders if text in block.get(kind, [])]
            if len(holders) > 1:
                continue
            holders[0].remove(text)
            removed += 1
            for agent in rng.choices(agents_of(policy, "r0", lists=True), k=2):
                model = ModelAgent(less, "r0", agent.values)
                for path in PATHS:
                    assert agent.level(path) is Level(model.level(path)), (data, finding)
                    assert (access(agent.place(path)) == "write") == model.owns(path)
    assert removed

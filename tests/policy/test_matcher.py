"""The matcher against the plain model, and the answers built on it against brute force."""

import random

import pytest

from repofs.policy import Level, conflict, direct_folders, parse_policy, same_writers
from repofs.policy.writers import owns
from tests.policy import chance
from tests.policy.model import ModelAgent

PATHS = chance.paths(3)
SEEDS = [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 20))]


def some_agent(rng, policy, role):
    return policy.agent(role, rng.choice(chance.every_launch(policy.roles[role], lists=True)))


@pytest.mark.parametrize("seed", SEEDS)
def test_levels_agree_with_the_model(seed):
    rng = random.Random(seed)
    for _ in range(25):
        data, policy = chance.policy(rng)
        agent = some_agent(rng, policy, "r1")
        model = ModelAgent(data, "r1", agent.values)
        for path in PATHS[:8] + rng.sample(PATHS, 60):
            place, case = agent.place(path), (data, agent.values, path)
            assert (place.file, place.folder) == (model.level(path), model.level(path, True)), case
            assert place.may_make_folder == model.may_make_folder(path), case
            assert owns(place) == model.owns(path), case
            assert agent.explain(path).rule or place.file is Level.HIDDEN, case


@pytest.mark.parametrize("seed", SEEDS)
def test_the_order_of_entries_never_matters(seed):
    rng = random.Random(seed)

    def shuffled(value):
        if isinstance(value, dict):
            return {key: shuffled(value[key]) for key in rng.sample(list(value), len(value))}
        return rng.sample(value, len(value)) if isinstance(value, list) else value

    for _ in range(5):
        data, policy = chance.policy(rng)
        agent = some_agent(rng, policy, "r1")
        other = chance.valid(lambda data=data: shuffled(data))[1].agent("r1", agent.values)
        assert [agent.level(path) for path in PATHS] == [other.level(path) for path in PATHS]


@pytest.mark.parametrize("seed", SEEDS)
def test_conflict_has_a_real_witness_or_there_is_none(seed):
    rng = random.Random(seed)
    for _ in range(25):
        data, policy = chance.policy(rng)
        a, b = some_agent(rng, policy, "r0"), some_agent(rng, policy, "r1")
        if witness := conflict(a, b):
            assert all(ModelAgent(data, x.role.name, x.values).owns(witness) for x in (a, b)), data
        else:
            assert not any(owns(a.place(p)) and owns(b.place(p)) for p in PATHS), data


@pytest.mark.parametrize("seed", SEEDS)
def test_claims_about_all_agents_hold_for_each(seed):
    rng = random.Random(seed)
    for _ in range(12):
        data, policy = chance.policy(rng)
        agents = [
            policy.agent(name, values)
            for name, role in policy.roles.items()
            for values in chance.every_launch(role, lists=True)
        ]
        for _ in range(40):
            a, b = rng.sample(PATHS, 2)
            b = rng.choice([b, a.rpartition("/")[0] + "/ab"]).lstrip("/")
            if policy.hidden_from_all(a):
                assert not any(agent.level(a) for agent in agents), (data, a)
            if not policy.writable_by_any(a):
                assert all(agent.level(a) <= Level.READ for agent in agents), (data, a)
            if same_writers(agents[0], a, b):
                for agent in agents:
                    assert max(agent.level(a), Level.READ) == max(agent.level(b), Level.READ), data
        by_sight = {}
        for agent in agents:
            seen = [(bool(p.file), bool(p.folder)) for p in map(agent.place, PATHS[:72])]
            assert by_sight.setdefault(agent.sight, seen) == seen, data


@pytest.mark.parametrize("seed", SEEDS)
def test_a_direct_folder_is_one_level_throughout_and_has_no_other_writer(seed):
    rng = random.Random(seed)
    for _ in range(20):
        data, policy = chance.policy(rng)
        agent, other = some_agent(rng, policy, "r0"), some_agent(rng, policy, "r1")
        found = direct_folders(agent, lambda path: [] if "/" in path else chance.NAMES)
        for folder, writable in found:
            assert not any(folder.startswith(f"{outer}/") for outer, _ in found)
            level = Level.WRITE if writable else Level.READ
            for path in (f"{folder}/{rest}" for rest in PATHS[:72]):
                place = agent.place(path)
                assert (place.file, place.folder, place.common) == (level, level, False), data
                assert not writable or other.level(path) is not Level.APPEND, data


def test_direct_folders_are_the_largest_and_spare_nested_repositories():
    policy = parse_policy("""
        scratch: [tmp/]
        everyone: {hidden: [.env, "!/{lib,src,vendor,tmp}/"]}
        roles:
          r: {read: "**", write: [src/, docs/], protect: /src/gen/}
    """)
    folders = {
        "": [".git", "docs", "lib", "src", "tmp", "vendor"],
        "src": ["app", "gen"],
        "src/app": ["deep"],
        "vendor": ["nested", "plain"],
        "vendor/nested": [".git", "inner"],
    }
    assert direct_folders(policy.agent("r"), lambda path: folders.get(path, [])) == [
        ("lib", False),
        ("src/app", True),
        ("src/gen", False),
        ("vendor/nested/inner", False),
        ("vendor/plain", False),
    ]

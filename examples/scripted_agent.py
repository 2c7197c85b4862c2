"""Stands in for a model in deepthink.py: runs in a view, and follows its strategy exactly."""

import math
import os
import random
from itertools import combinations
from pathlib import Path

ROLE, _, SLOT = os.environ["REPOFS_AGENT"].partition("-")
FOLDER = Path(f"Strategy-{SLOT}")
IDEA = (FOLDER / "strategy.md").read_text().partition(":")[0]
CRITIQUE = FOLDER / "Critique/critique.md"
LINES = Path("user_uploaded/cities.txt").read_text().splitlines()
CITIES = [tuple(map(int, line.split())) for line in LINES]


def distance(a, b):
    return math.dist(CITIES[a], CITIES[b])


def legs(tour):
    return list(zip(tour, tour[1:] + tour[:1], strict=True))


def untangle(tour, moves, only=None):
    """Make the best reversal, `moves` times; with `only`, one that removes such a leg."""
    for _ in range(moves):
        gain, i, j = max(
            (distance(a, b) + distance(c, d) - distance(a, c) - distance(b, d), i, j)
            for (i, (a, b)), (j, (c, d)) in combinations(enumerate(legs(tour)), 2)
            if only is None or only in ({a, b}, {c, d})
        )
        if gain > 0:
            tour[i + 1 : j + 1] = tour[j:i:-1]
    return tour


def greedy(tour):
    path, left = [0], set(tour) - {0}
    while left:
        path.append(min(left, key=lambda city: distance(path[-1], city)))
        left.remove(path[-1])
    return path


def solve(tour):
    if IDEA == "untangle":
        return untangle(tour, moves=20)
    if IDEA == "mirror":
        return tour[::-1]
    if IDEA == "gamble" and tour == greedy(tour):
        chance = random.Random(0)
        for a, b in (chance.sample(range(len(tour)), 2) for _ in range(3)):
            tour[a], tour[b] = tour[b], tour[a]
        return tour
    return greedy(tour)


def criticize(tour):
    worst = sorted(legs(tour), key=lambda leg: -distance(*leg))[:5]
    faults = [f"too long: {min(leg)} {max(leg)}" for leg in worst]
    earlier = CRITIQUE.read_text().splitlines() if CRITIQUE.exists() else []
    repeated = sum(fault in earlier for fault in faults) / len(faults)
    CRITIQUE.write_text("\n".join([*faults, f"alignment: {2 * repeated - 1:.1f}\n"]))


def correct(tour):
    if IDEA == "untangle":
        tour = untangle(tour, moves=1, only=set(map(int, CRITIQUE.read_text().split()[2:4])))
    with open("shared_workspace.md", "a") as notes:
        notes.write(f"{FOLDER} ({IDEA}): {sum(distance(*leg) for leg in legs(tour)):.0f}\n")
    return tour


tour = list(map(int, (FOLDER / "tour.txt").read_text().split()))
if changed := {"solver": solve, "critic": criticize, "corrector": correct}[ROLE](tour):
    (FOLDER / "tour.txt").write_text(" ".join(map(str, changed)) + "\n")

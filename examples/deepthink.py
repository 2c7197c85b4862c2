"""Parallel strategies in one tree: solve, critique, correct, barrier, then decide each one's fate.

The problem is a short round trip through 40 cities, and this harness measures every answer.

    python examples/deepthink.py                       # scripted agents; needs no API key
    python examples/deepthink.py --agent "claude --dangerously-skip-permissions -p"

The agent's command gets its prompt as one more argument.
"""

import argparse
import math
import random
import re
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from itertools import accumulate, cycle
from pathlib import Path

from repofs import Job, Repo

SCRIPTED = [sys.executable, "-c", Path(__file__).with_name("scripted_agent.py").read_text()]
IDEAS = (
    "untangle: reverse the stretches of the tour whose ends cross.",
    "gamble: go to the nearest city each time, then swap cities at random to escape the rut.",
    "mirror: walk the same tour in the other direction.",
    "greedy: always go to the nearest city not yet visited.",
)
TASK = (
    "user_uploaded/cities.txt has one city's x and y on each line. {folder}/tour.txt lists each"
    " city's line number once, counting from 0. A shorter round trip is better. "
)
PROMPTS = {
    "solver": "Improve the tour by following {folder}/strategy.md.",
    "critic": "Rewrite {folder}/Critique/critique.md to name the tour's worst legs. End it with"
    " `alignment: A`, from -1 (all new faults) to 1 (the same faults as the critique before).",
    "corrector": "Mend what {folder}/Critique/critique.md names, within {folder}/strategy.md. Then"
    " append one line on the result to shared_workspace.md.",
}
ITERATIONS_PER_WINDOW = 2
TAU, THRESHOLD = 2, 0.3


def confidence(events: list[int]) -> float:
    return max(0, sum(events) / (sum(map(abs, events)) + TAU))


def fate(window: list[int], life: list[int], alignment: float) -> str:
    """What becomes of a strategy, from its signed progress events and its critic's alignment."""
    best = max(accumulate(window, initial=0))
    lost = (best - sum(window)) / (sum(map(abs, window)) + TAU)
    going, kept = confidence(window), confidence(life)
    stall = (1 - going) * max(0, alignment)
    evolve, prune = max(lost, stall * kept), stall * (1 - kept) * (1 - lost)
    if max(evolve, prune) < THRESHOLD or going >= max(evolve, prune):
        return "continue"
    if evolve >= prune:
        return "roll back and evolve" if lost > stall * kept else "evolve in place"
    return "prune"


def event(before: float, after: float) -> int:
    """Progress or regression of weight 1, 2 or 4; or 0 for no real change."""
    if before == after:
        return 0
    change = 1 - min(before, after) / max(before, after)
    weight = 4 if change > 0.15 else 2 if change > 0.05 else 1 if change > 0.005 else 0
    return weight if after < before else -weight


@dataclass
class Strategy:
    slot: int
    life: list[int] = field(default_factory=list)

    @property
    def folder(self) -> str:
        return f"Strategy-{self.slot}"


class Harness:
    def __init__(self, root: Path, agent: list[str]) -> None:
        subprocess.run(["git", "init", "--quiet", root], check=True)
        self.root, self.agent, self.repo = root, agent, Repo(root)
        self.repo.init("deepthink")
        chance = random.Random(1)
        self.cities = [(chance.randrange(1000), chance.randrange(1000)) for _ in range(40)]
        self.write("user_uploaded/cities.txt", "".join(f"{x} {y}\n" for x, y in self.cities))
        self.ideas = cycle(IDEAS)
        self.strategies = [Strategy(slot) for slot in (1, 2, 3)]
        for strategy in self.strategies:
            self.begin(strategy)

    def write(self, path: str, text: str) -> None:
        file = self.root / path
        file.parent.mkdir(exist_ok=True, parents=True)
        file.unlink(missing_ok=True)  # an agent may have left a symlink there
        file.write_text(text)

    def read(self, path: str) -> str:
        file = self.root / path
        plain = file.is_file() and file.resolve() == file
        return file.read_text(errors="replace") if plain else ""

    def begin(self, strategy: Strategy) -> None:
        strategy.life = []
        self.write(f"{strategy.folder}/strategy.md", next(self.ideas) + "\n")
        self.write(f"{strategy.folder}/tour.txt", " ".join(map(str, range(len(self.cities)))))

    def length(self, strategy: Strategy) -> float:
        """Infinite, unless the tour visits every city once."""
        words = self.read(f"{strategy.folder}/tour.txt").split()
        if sorted(words) != sorted(map(str, range(len(self.cities)))):
            return math.inf
        stops = [self.cities[int(word)] for word in words]
        return sum(map(math.dist, stops, stops[1:] + stops[:1]))

    def alignment(self, strategy: Strategy) -> float:
        critique = self.read(f"{strategy.folder}/Critique/critique.md")
        stated = re.findall(r"alignment: *(-?\d+(?:\.\d+)?)", critique)
        return max(-1, min(1, float(stated[-1]))) if stated else 0

    def iterate(self, label: str) -> None:
        before = [self.length(strategy) for strategy in self.strategies]
        for role, prompt in PROMPTS.items():
            jobs = [
                Job(role, [*self.agent, (TASK + prompt).format(folder=s.folder)], {"slot": s.slot})
                for s in self.strategies
            ]
            for result in self.repo.run_many(jobs):
                result.check()
        after = [self.length(strategy) for strategy in self.strategies]
        for strategy, old, new in zip(self.strategies, before, after, strict=True):
            strategy.life.append(event(old, new))
            self.write(f"{strategy.folder}/history/{label}.md", f"length {new:.0f}\n")
        self.repo.barrier(label=label)
        print(f"{label}: lengths", *(f"{length:6.0f}" for length in after))

    def window(self, number: int) -> None:
        labels = [f"window-{number}.{step}" for step in range(ITERATIONS_PER_WINDOW + 1)]
        self.repo.barrier(label=labels[0])
        for label in labels[1:]:
            self.iterate(label)
        for strategy in self.strategies:
            self.decide(strategy, labels)

    def decide(self, strategy: Strategy, labels: list[str]) -> None:
        events, alignment = strategy.life[-ITERATIONS_PER_WINDOW:], self.alignment(strategy)
        outcome = fate(events, strategy.life, alignment)
        print(f"  {strategy.folder}: events {events}, alignment {alignment:+.1f}: {outcome}")
        if outcome == "roll back and evolve":
            _, peak = max((net, step) for step, net in enumerate(accumulate(events, initial=0)))
            self.repo.rollback(strategy.folder, to=labels[peak])
            del strategy.life[len(strategy.life) - len(events) + peak :]
        if outcome == "prune":
            self.repo.prune(strategy.folder)
            self.begin(strategy)
        elif outcome != "continue":
            self.write(f"{strategy.folder}/strategy.md", next(self.ideas) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", help="a new folder (default: in /tmp)")
    parser.add_argument("--agent", type=shlex.split, default=SCRIPTED, help="default: scripted")
    parser.add_argument("--windows", type=int, default=3, help="rounds of deciding (default: 3)")
    arguments = parser.parse_args()
    root = Path(arguments.folder or tempfile.mkdtemp(prefix="deepthink-")).resolve()
    if root.exists() and any(root.iterdir()):
        parser.error(f"{root} is not empty; name a new folder")
    harness = Harness(root, arguments.agent)
    print(f"{'Scripted agents' if arguments.agent is SCRIPTED else 'Agents'} at work in {root}")
    start = harness.length(harness.strategies[0])
    try:
        for number in range(1, arguments.windows + 1):
            harness.window(number)
        harness.repo.barrier(label="end")
    finally:
        harness.repo.down()
    best = min(harness.strategies, key=harness.length)
    print(f"Best: {best.folder}/tour.txt, length {harness.length(best):.0f}, from {start:.0f}")


if __name__ == "__main__":
    main()

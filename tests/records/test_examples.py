import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import git

EXAMPLES = Path(__file__).parents[2] / "examples"


def run_example(name, *words):
    done = subprocess.run([sys.executable, EXAMPLES / name, *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("window", "earlier", "alignment", "outcome"),
    [
        ([4], [], 1, "continue"),
        ([4, -4], [], 0.6, "roll back and evolve"),
        ([4, -4], [], 1, "prune"),
        ([], [], 1, "prune"),
        ([], [4], 1, "evolve in place"),
        ([], [], -1, "continue"),
    ],
)
def test_the_formula(window, earlier, alignment, outcome):
    fate = runpy.run_path(str(EXAMPLES / "deepthink.py"))["fate"]
    assert fate(window, earlier + window, alignment) == outcome


def test_deepthink_meets_all_four_outcomes_and_shortens_the_tour(tmp_path):
    told = run_example("deepthink.py", tmp_path, "--windows", "2")
    for outcome in ("continue", "evolve in place", "roll back and evolve", "prune"):
        assert f": {outcome}\n" in told
    *_, best, _, start = told.replace(",", "").split()
    assert int(best) < int(start) / 3
    assert "mirror" in (tmp_path / "Pruned_Strategies/Strategy-3_pruned_01/strategy.md").read_text()
    history = {file.stem for file in (tmp_path / "Strategy-2/history").iterdir()}
    assert "window-1.1" in history
    assert "window-1.2" not in history
    assert "critic-1" in git(tmp_path, "log", "--format=%an").split()
    assert git(tmp_path, "status", "--porcelain") == ""


def test_deepthink_takes_another_agent_and_survives_its_nonsense(tmp_path):
    agent = """sh -c 'echo "$0" >> tmp/prompts; echo nonsense > Strategy-1/tour.txt; true'"""
    told = run_example("deepthink.py", tmp_path, "--windows", "1", "--agent", agent)
    assert "Strategy-1: events [-4, 0], alignment +0.0: roll back and evolve" in told
    assert (tmp_path / "Strategy-1/tour.txt").read_text().startswith("0 1 2")
    assert "following Strategy-2/strategy.md" in (tmp_path / "tmp/prompts").read_text()


def test_hive_delivers_mail_and_returns_a_wrong_address(tmp_path):
    told = run_example("hive.py", tmp_path)
    assert (tmp_path / "board.md").read_text() == f"The numbers add up to {sum(range(301))}.\n"
    assert "lead: dave has no mailbox" in told
    assert (tmp_path / "agents/lead/outbox/from-lead-to-dave").exists()
    assert not (tmp_path / "agents/dave").exists()
    letters = [json.loads(line) for line in (tmp_path / "log.jsonl").read_text().splitlines()]
    assert len(letters) == 6
    assert "worker-ada" in git(tmp_path, "log", "--format=%an").split()

"""Appends and edits of a document near its cap, by one agent and by 32 at once."""

import multiprocessing
import os
import pydoc_data.topics
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median, quantiles

from benchmarks.measure import print_table
from repofs import Repo
from repofs.document.tokens import count

AGENTS = 32
SAVES = 192
START_TOKENS = 4550  # the appends take it to just under the cap
POLICY = 'version: 1\ndocuments: {notes.md: {max_tokens: 5000}}\nroles: {worker: {read: ["**"]}}\n'
# How many agents, and the seconds each waits between saves.
CROWDS = {
    "one agent": (1, 0.0),
    "32, ten saves a second each": (AGENTS, 0.1),
    "32, flat out": (AGENTS, 0.0),
}


def _starting_text() -> str:
    text = "".join(f"slot{n} = v0\n" for n in range(AGENTS))
    for line in pydoc_data.topics.topics["specialnames"].splitlines(keepends=True):
        if count(text + line) > START_TOKENS:
            break
        text += line
    return text


def _save_often(view: Path, slot: int, kind: str, agents: int, pause: float) -> list[float]:
    document, repo, times = view / "notes.md", Repo(view), []
    time.sleep(pause * slot / agents)
    for turn in range(SAVES // agents):
        time.sleep(pause)
        content, flag = b"x\n", os.O_APPEND
        if kind == "rewrite":
            old, new = (b"slot%d = v%d\n" % (slot, value) for value in (turn, turn + 1))
            content, flag = document.read_bytes().replace(old, new), os.O_TRUNC
        started = time.perf_counter()
        if kind == "doc_append":
            repo.doc_append("x")
        else:
            fd = os.open(document, os.O_WRONLY | flag)
            os.write(fd, content)
            os.close(fd)
        times.append((time.perf_counter() - started) * 1e3)
    return times


def _measure(repo: Repo, views: list[Path], kind: str, agents: int, pause: float) -> list[float]:
    """Median and 95th percentile of one save, and the elapsed time for each, in milliseconds."""
    before = repo.doc_read().version
    with multiprocessing.Pool(agents) as pool:
        jobs = [(views[slot], slot, kind, agents, pause) for slot in range(agents)]
        started = time.perf_counter()
        times = [one for each in pool.starmap(_save_often, jobs, chunksize=1) for one in each]
        elapsed = time.perf_counter() - started
    assert repo.doc_read().version == before + SAVES, "a save did not land"
    return [median(times), quantiles(times, n=20)[-1], elapsed * 1e3 / SAVES]


def run(rounds: int) -> None:
    rows, text = [], _starting_text()
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["git", "init", "-q", folder], check=True)
        Path(folder, "repofs.yaml").write_text(POLICY)
        repo = Repo(folder)
        try:
            views = [repo.mount("worker", name=f"agent{n}").path for n in range(AGENTS)]
            for kind in ("append", "rewrite", "doc_append"):
                for crowd, (agents, pause) in CROWDS.items():
                    results = []
                    for _ in range(rounds):
                        Path(folder, "notes.md").write_text(text)
                        results.append(_measure(repo, views, kind, agents, pause))
                    rows.append([kind, crowd, *map(median, zip(*results, strict=True))])
        finally:
            repo.down()
    header = ("save", "agents", "median ms", "95th percentile ms", "elapsed ms per save")
    print_table("Saving a document near its cap of 5,000 tokens", header, rows)

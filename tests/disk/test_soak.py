"""64 agents write while barriers, rollbacks and kills go on around them.

REPOFS_SOAK_SECONDS sets the length. The daemon and the committer are killed only in the first
third, so that the rest shows whether long-lived ones grow.
"""

import itertools
import os
import random
import signal
import sys
import time
from collections import Counter, defaultdict
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from threading import Event

import pytest

from repofs import RepofsError
from tests.support import eventually, git

SECONDS = float(os.environ.get("REPOFS_SOAK_SECONDS", 600))
AGENTS = 64
HANG_SECONDS = 60
POLICY = """
    scratch: [tmp/]
    documents:
      notes.md: {max_tokens: 50000}
    roles:
      worker: {read: ["**"], write: ["work-{slot}/"], append: [mail/]}
    """
START = {"journal": "", "draft/text": "", "state": "start\n" * 100}
FILES = {
    "agent.py": Path(__file__).with_name("soak_agent.py").read_text(),
    "mail/all": "",
    **{f"work-{slot}/{name}": text for slot in range(AGENTS) for name, text in START.items()},
}


def children(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for file in lists for child in file.read_text().split()]


def usage(pid):
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return {
        "MiB": pages * os.sysconf("SC_PAGESIZE") / 2**20,
        "fds": len(os.listdir(f"/proc/{pid}/fd")),
    }


class Soak:
    def __init__(self, repo):
        self.repo = repo
        self.over = Event()
        self.kills_end = time.monotonic() + SECONDS / 3
        self.kills = {"daemon": [], "committer": []}
        self.acknowledged = defaultdict(list)
        self.daemon = None
        self.samples = defaultdict(list)
        self.counts = Counter()
        self.longest_wait = 0

    def killed_since(self, start, *victims):
        # What begins just after a kill may still meet the dying process.
        return any(at > start - 2 for victim in victims for at in self.kills[victim])

    def waited(self, seconds):
        self.longest_wait = max(self.longest_wait, seconds)
        assert seconds < HANG_SECONDS

    @contextmanager
    def attempt(self, name, *victims):
        """An operation that may fail only if one of `victims` was killed meanwhile."""
        start = time.monotonic()
        try:
            yield
            self.counts[name] += 1
        except RepofsError:
            if not self.killed_since(start, *victims):
                raise
            self.counts[f"interrupted {name}"] += 1

    def keep_an_agent(self, slot):
        dice = random.Random(slot)
        for run in itertools.takewhile(lambda _: not self.over.is_set(), itertools.count()):
            command = [sys.executable, "-IS", "agent.py", str(slot), str(run), str(AGENTS)]
            start = time.monotonic()
            with (
                self.attempt("run", "daemon"),
                self.repo.start("worker", command, {"slot": slot}) as agent,
            ):
                death = start + dice.uniform(0, min(120, SECONDS / 2))
                while agent.running and time.monotonic() < death and not self.over.is_set():
                    self.over.wait(0.2)
                agent.send_signal(signal.SIGKILL)
                self.judge(agent.wait(HANG_SECONDS), start)

    def judge(self, result, start):
        if not self.killed_since(start, "daemon"):
            assert (result.returncode, result.stderr) == (128 + signal.SIGKILL, ""), result.stderr
        assert "AssertionError" not in result.stderr, result.stderr
        times, state = [start], None
        for path, token, at in map(str.split, result.stdout.splitlines()):
            times.append(float(at))
            if path.endswith("/state"):
                state = path, token
            else:
                self.acknowledged[path].append(token)
        self.waited(max(b - a for a, b in itertools.pairwise([*times, time.monotonic()])))
        if state:
            run, _, step = state[1].rpartition(".")
            found = (self.repo.tree.root / state[0]).read_text()
            assert found in (f"{run}.{step}\n" * 100, f"{run}.{int(step) + 1}\n" * 100)

    def make_history(self):
        dice, labels = random.Random("history"), ["main"]
        for number in itertools.takewhile(lambda _: not self.over.wait(0.5), itertools.count()):
            start = time.monotonic()
            if dice.random() < 0.6:
                with self.attempt("barrier", "daemon", "committer"):
                    self.repo.barrier(label=f"round-{number}")
                    labels.append(f"round-{number}")
            else:
                with self.attempt("rollback", "daemon", "committer"):
                    folder = f"work-{dice.randrange(AGENTS)}/draft"
                    self.repo.rollback(folder, to=dice.choice(labels[-20:]))
            self.waited(time.monotonic() - start)

    def kill_then_measure(self):
        dice = random.Random("kills")
        victims = itertools.cycle(["committer", "committer", "daemon"])
        while not self.over.wait(dice.uniform(0.5, 1.5) * min(10, SECONDS / 15)):
            if time.monotonic() > self.kills_end:
                break
            victim = next(victims)
            pid = self.processes()[victim]
            self.kills[victim].append(time.monotonic())
            os.kill(pid, signal.SIGKILL)
        self.over.wait(SECONDS / 6)  # for caches to fill
        processes = self.processes()
        while not self.over.wait(SECONDS / 200):
            for name, pid in processes.items():
                for unit, value in usage(pid).items():
                    self.samples[name, unit].append(value)

    def processes(self):
        self.daemon = eventually(lambda: self.repo.status().pid, HANG_SECONDS)
        committer = eventually(lambda: children(self.daemon), HANG_SECONDS)[0]
        return {"daemon": self.daemon, "committer": committer, "caller": os.getpid()}

    def run(self):
        with ThreadPoolExecutor(AGENTS + 2) as pool:
            work = [pool.submit(self.keep_an_agent, slot) for slot in range(AGENTS)]
            work += [pool.submit(self.make_history), pool.submit(self.kill_then_measure)]
            wait(work, SECONDS, FIRST_EXCEPTION)
            self.over.set()
            if hung := wait(work, 2 * HANG_SECONDS).not_done:
                os.kill(self.daemon, signal.SIGKILL)  # so that the test can end
        assert not hung
        for future in work:
            future.result()


def lines_in_history(root):
    """Every line that some ref keeps of the files that get rolled back."""
    patches = git(root, "log", "--all", "--full-history", "-m", "-p", "--", "work-*/draft/text")
    return {line[1:] for line in patches.splitlines() if line.startswith("+")}


@pytest.mark.slow
@pytest.mark.timeout(SECONDS + 600)
def test_soak(make_repo):
    repo = make_repo(POLICY, FILES)
    root, soak = repo.tree.root, Soak(repo)
    soak.run()
    assert repo.status().views == []
    repo.barrier()

    kept = lines_in_history(root)
    for path, tokens in soak.acknowledged.items():
        if path.endswith("/draft/text"):
            assert set(tokens) - kept == set(), path
        else:
            found = Counter((root / path).read_text().split())
            assert [token for token in tokens if found[token] != 1] == [], path
    assert git(root, "status", "--porcelain", "--", "work-*", "mail") == ""
    git(root, "fsck", "--no-dangling")

    assert len(soak.acknowledged) == 2 * AGENTS + 3
    assert all([*soak.kills.values(), soak.counts["barrier"], soak.counts["rollback"]])
    writes = sum(map(len, soak.acknowledged.values()))
    kills = {victim: len(times) for victim, times in soak.kills.items()}
    print(f"\n{writes} appends, {dict(soak.counts)}, kills {kills}")
    print(f"longest wait {soak.longest_wait:.1f} s")
    grown = []
    for (name, unit), values in soak.samples.items():
        third = len(values) // 3
        early, late = median(values[:third]), median(values[-third:])
        print(f"{name} {unit}: {early:.1f} -> {late:.1f}")
        # The caller's memory holds the acknowledgements.
        if late > early * 1.05 + 4 and (name, unit) != ("caller", "MiB"):
            grown.append((name, unit))
    assert (len(soak.samples), grown) == (6, [])

"""What the daemon holds and spends, and how its commands grow with the number of agents."""

import subprocess
import time
from pathlib import Path

from benchmarks import inputs
from benchmarks.measure import median_ms, print_table
from repofs import Repo

_IDLE_SECONDS = 5


def _resident_mib(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmRSS:")[1].split()[0]) / 1024


def _cpu_ms(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e6


def run(rounds: int) -> None:
    root = inputs.tree("django")
    repo, rows = Repo(root), []
    repo.down()
    try:
        views = [repo.mount("worker", {"slot": 0})]
        pid = repo.status().pid or 0
        alone = _resident_mib(pid)
        for agents in (6, 64):
            views += [repo.mount("worker", {"slot": slot}) for slot in range(len(views), agents)]
            cycle = median_ms(lambda: repo.mount("worker", {"slot": "x"}).unmount(), rounds * 3)
            rows.append([agents, cycle, median_ms(repo.status, rounds * 3)])
        facts = {"one view, MiB": alone}
        facts["each further idle view, KiB"] = (_resident_mib(pid) - alone) / 63 * 1024
        for view in views:
            subprocess.run(["du", "-s", view.path], stdout=subprocess.DEVNULL, check=True)
        facts["64 agents have walked the tree, MiB"] = _resident_mib(pid)
        time.sleep(2)
        before = _cpu_ms(pid)
        time.sleep(_IDLE_SECONDS)
        facts[f"CPU in {_IDLE_SECONDS} idle seconds, ms"] = _cpu_ms(pid) - before
        for view in views[1:]:
            view.unmount()
        time.sleep(3)
        facts["after the kernel forgot 63 of them, MiB"] = _resident_mib(pid)
    finally:
        repo.down()
        inputs.shell("rm -rf work-*", root)
    print_table("Commands, in ms", ["Live agents", "mount + unmount", "status"], rows)
    print_table("The daemon, on django", ["Measure", "Value"], list(facts.items()))

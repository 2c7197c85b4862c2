"""The log's writer and its readers, on a log and on one ten times its size."""

import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.measure import median_ms, print_table
from repofs import Repo
from repofs.log import Log

SIZES = (10_000, 100_000)
SLOTS = 8


def run(rounds: int) -> None:
    columns = []
    for size in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            columns.append(_measure(Path(folder), size, min(rounds, 3)))
    rows = [(name, *(column[name] for column in columns)) for name in columns[0]]
    print_table("The log (ms)", ("", *(f"{size:,} records" for size in SIZES)), rows)


def _measure(root: Path, size: int, rounds: int) -> dict[str, float]:
    subprocess.run(["git", "init", "--quiet", root], check=True)
    repo = Repo(root)
    repo.init("deepthink")
    started = time.perf_counter()
    _fill(Log(repo.tree), size)
    writing = (time.perf_counter() - started) * 1e3
    assert len(repo.log()) == size + SLOTS
    return {
        "write them": writing,
        "`log`": median_ms(repo.log, rounds),
        "`log --denied`": median_ms(lambda: repo.log(denied=True), rounds),
        "`learn`": median_ms(repo.learn, rounds),
        "`report`": median_ms(repo.report, rounds),
    }


def _fill(log: Log, size: int) -> None:
    for slot in range(SLOTS):
        log.write("view", f"solver-{slot}", "open", role="solver", values={"slot": [str(slot)]})
    for number in range(size):
        slot = number % SLOTS
        if number % 101 == 0:
            log.write("denied", f"solver-{slot}", "create", f"file{number}", errno="EACCES")
        else:
            log.write(
                "write", f"solver-{slot}", "create", f"Strategy-{slot}/{number % 99}/{number}"
            )
        if number % 500 == 0:
            log.flush()
    log.close()

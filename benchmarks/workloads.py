"""The same work on the plain disk, through bindfs, in a view, and in a view with --fast."""

import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple

from benchmarks import inputs
from benchmarks.measure import cpu_seconds, print_table
from repofs import Repo

# Each prints something that must come out the same everywhere. $WORK is the agent's own folder.
WORKLOADS = {
    "rg": "rg -c 'import|include' . | sort",
    "find": "find . -name .git -prune -o -type f -print | sort",
    "git status": "git status --porcelain",
    "python tests": "PYTHONPATH=.:$SUPPLIES/python $PYTHON -B tests/runtests.py --parallel 1"
    " model_fields 2>&1 | grep -o '^Ran [0-9]*'",
    "untar + rm": "mkdir $WORK/t; tar xf $SUPPLIES/source.tar --no-same-owner -C $WORK/t;"
    " ls $WORK/t; rm -r $WORK/t",
    "npm install": "mkdir $WORK/n; cd $WORK/n; cp $SUPPLIES/package*.json .;"
    " cp -r $SUPPLIES/npm-cache $TMPDIR/cache; npm ci --offline --silent --no-audit"
    " --cache $TMPDIR/cache; ls node_modules; cd ..; rm -r n",
    "write 256 MiB": "dd if=/dev/zero of=$WORK/big bs=1M count=256 status=none;"
    " stat -c %s $WORK/big; rm $WORK/big",
    "read 256 MiB": "dd if=$WORK/large bs=1M of=/dev/null 2>&1 | sed -n 1p",
}
_TIMED = """\
shopt -s inherit_errexit
export WORK=work-{slot} SUPPLIES={supplies} PYTHON={python} TMPDIR=$(mktemp -d)
started=$EPOCHREALTIME; result=$( ({script}) | cksum); ended=$EPOCHREALTIME
rm -rf $TMPDIR; echo $started $ended $result"""
_BASH = ["bash", "-euo", "pipefail", "-c"]

Runner = Callable[[str], str]


class Timing(NamedTuple):
    wall: float
    cpu: float
    result: str


@contextmanager
def _disk(root: Path, slot: int) -> Iterator[Runner]:
    yield partial(inputs.shell, folder=root)


@contextmanager
def _bindfs(root: Path, slot: int) -> Iterator[Runner]:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["bindfs", "--no-allow-other", root, folder], check=True)
        try:
            yield partial(inputs.shell, folder=Path(folder))
        finally:
            subprocess.run(["fusermount3", "-uz", folder], check=True)


@contextmanager
def _view(root: Path, slot: int, fast: bool = False) -> Iterator[Runner]:
    source = root / ("fast.yaml" if fast else "repofs.yaml")
    policy = inputs.CACHE / source.name
    policy.write_text(f"{source.read_text()}    sandbox: {{expose: [{inputs.supplies()}]}}\n")
    repo, values = Repo(root, policy), {"slot": slot}
    with repo.mount("worker", values):  # keeps the view, and its caches, from run to run
        yield lambda script: repo.run("worker", [*_BASH, script], values, fast=fast).check().stdout


SIDES = {"disk": _disk, "bindfs": _bindfs, "view": _view, "fast": partial(_view, fast=True)}


def _time(runners: list[Runner], script: str) -> Timing:
    def run(slot: int) -> list[str]:
        paths = {"supplies": inputs.supplies(), "python": os.path.realpath(sys.executable)}
        quoted = {name: shlex.quote(str(path)) for name, path in paths.items()}
        return runners[slot](_TIMED.format(slot=slot, script=script, **quoted)).split()

    before = cpu_seconds()
    with ThreadPoolExecutor(len(runners)) as pool:
        lines = list(pool.map(run, range(len(runners))))
    wall = max(float(line[1]) for line in lines) - min(float(line[0]) for line in lines)
    return Timing(wall, cpu_seconds() - before, " ".join(line[2] for line in lines))


def _measure(root: Path, side: str, script: str, agents: int, rounds: int) -> list[Timing]:
    """The first timing is cold, on a new mount; the others are warm."""
    with ExitStack() as stack:
        runners = [stack.enter_context(SIDES[side](root, slot)) for slot in range(agents)]
        stack.callback(Repo(root).down)
        return [_time(runners, script) for _ in range(1 + rounds)]


def run(name: str, agents: int, rounds: int, only: list[str], sides: list[str]) -> None:
    root, rows = inputs.tree(name), []
    gains: dict[str, list[float]] = {"cold": [], "warm": [], "fast": []}
    for workload, script in WORKLOADS.items():
        if (only and workload not in only) or (workload == "python tests" and name != "django"):
            continue
        large = "head -c 256M /dev/zero > work-$slot/large" if "/large" in script else ":"
        slots = f"for slot in $(seq 0 {agents - 1})"
        inputs.shell(f"rm -rf work-*; {slots}; do mkdir work-$slot; {large}; done; sync", root)
        timings = {side: _measure(root, side, script, agents, rounds) for side in sides}
        inputs.shell("rm -rf work-*", root)
        if len({timing.result for side in timings.values() for timing in side}) != 1:
            raise SystemExit(f"{workload}: the results differ: {timings}")
        cold = {side: found[0].wall for side, found in timings.items()}
        warm = {side: median(t.wall for t in found[1:]) for side, found in timings.items()}
        cpu = {side: median(t.cpu for t in found[1:]) for side, found in timings.items()}
        cells = [f"{cold[s] * 1e3:.0f} / {warm[s] * 1e3:.0f} / {cpu[s] * 1e3:.0f}" for s in sides]
        for gain, times, over, under in (
            ("cold", cold, "bindfs", "view"),
            ("warm", warm, "bindfs", "view"),
            ("fast", warm, "fast", "disk"),
        ):
            if over in sides and under in sides:
                gains[gain].append(times[over] / times[under])
        rows.append([workload, *cells, *(f"{found[-1]:.2f}" for found in gains.values() if found)])
    means = [f"{geometric_mean(found):.2f}" for found in gains.values() if found]
    titles = {"cold": "bindfs ÷ view, cold", "warm": "warm", "fast": "fast ÷ disk"}
    print_table(
        f"{name}, {agents} at once: cold / warm / warm CPU, in ms",
        ["Workload", *sides, *(titles[gain] for gain, found in gains.items() if found)],
        [*rows, ["geometric mean", *[""] * len(sides), *means]],
    )

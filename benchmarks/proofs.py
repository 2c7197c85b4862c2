"""Parsing, launching and proving, on a policy and on one with ten times as many roles."""

import subprocess
import sys
import tempfile
from functools import partial
from itertools import combinations
from pathlib import Path

from benchmarks.measure import median_ms, print_table
from repofs.policy import conflict, parse_policy, shipped_policy

# Twenty patterns for each role: write, read, protect and hidden. `R` is the role's number.
SHAPES = {
    "folders": ("svcR/dN/", "libN/", "svcR/dN/plan.md", "*.sR_N"),
    "parameters": ("wR-N-{slot}/", "libN-{peers}/**/*.py", "wR-N-{slot}/*.md", "*.sR_N"),
    "wildcards": ("src/*/mR_N/**/*.py", "**/*.eN", "genR_N*", "*.sR_N"),
}
_COUNTS = {"write": 8, "read": 6, "protect": 3, "hidden": 3}


def policy_text(shape: str, roles: int) -> str:
    lines = ['everyone: {hidden: [.env, "*.{pem,key}", "!node_modules/"]}', "roles:"]
    for role in range(roles):
        lines.append(f"  r{role}:")
        for (kind, count), pattern in zip(_COUNTS.items(), SHAPES[shape], strict=True):
            own = pattern.replace("R", str(role))
            lines.append(f"    {kind}: {[own.replace('N', str(n)) for n in range(count)]}")
    return "\n".join(lines)


def _repofs(root: Path, *words: str) -> None:
    command = [sys.executable, "-m", "repofs", "-C", str(root), *words]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def run(rounds: int) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        subprocess.run(["git", "init", "-q", folder], check=True)
        for shape in SHAPES:
            for roles in (5, 50):
                text = policy_text(shape, roles)
                (root / "repofs.yaml").write_text(text)
                (root / "new.yaml").write_text(text.replace("hidden: ['", "hidden: ['*.new', '"))
                agent = ["r0", *(["slot=1", "peers=2"] if shape == "parameters" else [])]
                commands = (
                    ["check"],
                    ["compare", "repofs.yaml", "new.yaml"],
                    ["explain", *agent, "svc0/d0/a.py"],
                    ["tree", *agent],
                )
                times = [median_ms(partial(_repofs, root, *c), min(rounds, 3)) for c in commands]
                rows.append([shape, roles, *times])
    header = ["patterns", "roles", "check", "compare", "explain", "tree"]
    print_table("Policy commands with 20 patterns a role, start-up included (ms)", header, rows)

    policy = parse_policy(shipped_policy("deepthink"))

    def launch(count: int) -> None:
        agents = [policy.agent("solver", {"slot": slot}) for slot in range(count)]
        assert not any(conflict(a, b) for a, b in combinations(agents, 2))

    rows = [[count, median_ms(partial(launch, count), rounds)] for count in (6, 64)]
    print_table("Making solvers, each checked against all before it", ["agents", "ms"], rows)

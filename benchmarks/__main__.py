import argparse

from benchmarks import (
    documents,
    history,
    inputs,
    launch,
    proofs,
    records,
    resources,
    tasks,
    workloads,
)

PARTS = {
    "workloads": lambda a: workloads.run(a.tree, a.agents, a.rounds, a.only, a.sides),
    "launch": lambda a: launch.run(a.tree, a.rounds),
    "history": lambda a: history.run(a.tree, a.rounds),
    "tasks": lambda a: tasks.run(a.tree, a.rounds),
    "documents": lambda a: documents.run(a.rounds),
    "proofs": lambda a: proofs.run(a.rounds),
    "records": lambda a: records.run(a.rounds),
    "resources": lambda a: resources.run(a.rounds),
}

parser = argparse.ArgumentParser(prog="./dev bench", description="Time repofs beside its peers.")
parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
parser.add_argument("--tree", choices=inputs.SOURCES, default="django")
parser.add_argument("--rounds", type=int, default=3, help="warm runs of each measurement")
parser.add_argument("--agents", type=int, default=1, help="how many run each workload at once")
parser.add_argument("--only", nargs="+", choices=workloads.WORKLOADS, default=[])
parser.add_argument("--sides", nargs="+", choices=workloads.SIDES, default=list(workloads.SIDES))
arguments = parser.parse_args()

for part in arguments.parts:
    PARTS[part](arguments)

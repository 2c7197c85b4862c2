import argparse

from benchmarks import inputs, workloads

parser = argparse.ArgumentParser(prog="./dev bench", description="Time repofs beside its peers.")
parser.add_argument("--tree", choices=inputs.SOURCES, default="django")
parser.add_argument("--agents", type=int, default=1, help="how many run each workload at once")
parser.add_argument("--rounds", type=int, default=3, help="warm runs of each workload")
parser.add_argument("--only", nargs="+", choices=workloads.WORKLOADS, default=[])
parser.add_argument("--sides", nargs="+", choices=workloads.SIDES, default=list(workloads.SIDES))
arguments = parser.parse_args()

workloads.run(arguments.tree, arguments.agents, arguments.rounds, arguments.only, arguments.sides)

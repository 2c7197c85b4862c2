"""Launching a confined `true`, against srt as a command and as a library."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import inputs
from benchmarks.measure import median_ms, print_table
from repofs import Repo

SRT_SETTINGS = {
    "network": {"allowedDomains": [], "deniedDomains": []},
    "filesystem": {"denyRead": [".env"], "allowWrite": ["work-1"], "denyWrite": []},
}
SRT_AS_LIBRARY = """
const [home, settings, rounds] = process.argv.slice(1)
const { SandboxManager } = await import(home + "/dist/index.js")
const { execSync } = await import("node:child_process")
await SandboxManager.initialize(JSON.parse(settings))
const times = []
for (let round = 0; round < Number(rounds); round++) {
  const started = performance.now()
  execSync(await SandboxManager.wrapWithSandbox("true"))
  times.push(performance.now() - started)
  SandboxManager.cleanupAfterCommand()
}
await SandboxManager.reset()
console.log(times.sort((a, b) => a - b)[times.length >> 1])
"""


def run(tree_name: str, rounds: int) -> None:
    repo = Repo(inputs.tree(tree_name))
    modules = inputs.srt() / "node_modules"
    rounds *= 3  # a launch is short, and so noisy

    def call(*words: str | Path) -> str:
        return subprocess.check_output(
            words, cwd=repo.tree.root, stdin=subprocess.DEVNULL, text=True
        )

    def command() -> None:
        call(Path(sys.executable).with_name("repofs"), "run", "worker", "slot=1", "--", "true")

    def api() -> None:
        repo.run("worker", ["true"], {"slot": 1}).check()

    daemon_down = median_ms(command, rounds, before=repo.down)
    with repo.mount("worker", {"slot": "idle"}):
        daemon_up, through_api = median_ms(command, rounds), median_ms(api, rounds)
    repo.down()

    settings = json.dumps(SRT_SETTINGS)
    with tempfile.NamedTemporaryFile("w", buffering=1) as file:
        print(settings, file=file)
        srt = median_ms(lambda: call(modules / ".bin/srt", "--settings", file.name, "true"), rounds)
    script = ("node", "--input-type=module", "-e", SRT_AS_LIBRARY)
    library = float(call(*script, modules / "@anthropic-ai/sandbox-runtime", settings, str(rounds)))

    rows = [
        (name, ours, theirs, theirs / ours)
        for name, ours, theirs in (
            ("`repofs run`, daemon up", daemon_up, srt),
            ("`repofs run`, daemon down", daemon_down, srt),
            ("`Repo.run`, daemon up", through_api, library),
        )
    ]
    print_table(f"Launch ({tree_name})", ("", "repofs ms", "srt ms", "times faster"), rows)

"""`repofs demo`: four scripted agents share a fresh repository. All that it shows really runs."""

import os
import shlex
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from repofs.api.repo import Repo
from repofs.api.running import Job
from repofs.cli.main import parse
from repofs.cli.output import paint
from repofs.errors import RepofsError, UsageError


class _Script(NamedTuple):
    role: str
    slot: int
    allowed: list[str]
    refused: str


_FILES = {
    "README.md": "Add up the numbers from 1 to 100, three ways.\n",
    ".gitignore": ".env\n",
    ".env": "TOKEN=not-for-agents\n",
    "shared_workspace.md": "# Findings\nEach solver adds the answer that its method gives.\n",
    "Strategy-1/strategy.md": "Pair the first number with the last.\n",
    "Strategy-2/strategy.md": "Let the shell add them all.\n",
    "Strategy-3/strategy.md": "Keep a running total.\n",
}


def _solver(slot: int, solution: str, refused: str) -> _Script:
    file = f"Strategy-{slot}/solve.sh"
    steps = [f"echo '{solution}' > {file}", f'echo "- {slot}: $(sh {file})" >> shared_workspace.md']
    return _Script("solver", slot, steps, refused)


_SCRIPTS = (
    _solver(1, "echo $((50 * 101))", "echo 'echo 0' > Strategy-2/strategy.md"),
    _solver(2, "echo $(($(seq -s + 100)))", "echo 'Only mine counts.' | tee shared_workspace.md"),
    _solver(3, "for n in $(seq 100); do t=$((t + n)); done; echo $t", "cat .env"),
    _Script(
        "critic",
        1,
        ["echo 'Pairing needs an even count.' > Strategy-1/Critique/notes.md"],
        "cat Strategy-2/strategy.md",
    ),
)
# Runs and shows each argument. All but the last must succeed, and the last must fail.
_RUNNER = """
for step; do
    echo "\\$ $step"
    shift
    if [ $# = 0 ]; then ! sh -c "$step" 2>&1 >/dev/null; else sh -c "$step" 2>&1; fi || exit 1
done
"""


def run_demo(place: str | None) -> None:
    repo = _fresh_repository(place)
    root = repo.tree.root
    _heading(f"A fresh repository under the deepthink policy: {root}")
    print("The agents are scripted: shell commands stand in for models, so no API key is needed.")
    try:
        _heading(f"{len(_SCRIPTS)} agents work at once, each confined to its own view")
        _run_agents(repo)
        _heading("The shared document has every append, and not the overwrite")
        print(paint("$ cat shared_workspace.md", "dim"))
        print(*map(paint, repo.doc_read().text.splitlines()), sep="\n")
        _heading("Each refusal is in the log, with the rule behind it")
        _show(root, "repofs", "log", "--denied")
        _heading("A barrier commits each agent's work under its name")
        _show(root, "repofs", "barrier", "--label", "round-1")
        _show(root, "git", "--no-pager", "log", "--format=%h  %<(9)%an  %s")
    finally:
        repo.down()
    _heading("Look around")
    print(f"  cd {paint(shlex.quote(str(root)))}")
    print("  repofs log; repofs report; repofs run solver slot=1 -- bash")
    print("In a repository of your own, start with `repofs init`.")


def _fresh_repository(place: str | None) -> Repo:
    root = Path(place or tempfile.mkdtemp(prefix="repofs-demo-"))
    root.mkdir(parents=True, exist_ok=True)
    if any(root.iterdir()):
        raise UsageError(f"{root} is not empty; name a new folder for the demo")
    for path, text in _FILES.items():
        (root / path).parent.mkdir(exist_ok=True)
        (root / path).write_text(text)
    _git(root, "init", "--quiet", "--initial-branch=main")
    repo = Repo(root)
    repo.init("deepthink")
    _git(root, "add", "--", ".", ":!shared_workspace.md")
    identity = ("-c", "user.name=operator", "-c", "user.email=operator@localhost")
    _git(root, *identity, "commit", "--quiet", "--message=State the problem")
    return repo


def _run_agents(repo: Repo) -> None:
    jobs = [
        Job(role, ["sh", "-c", _RUNNER, "sh", *allowed, refused], {"slot": slot})
        for role, slot, allowed, refused in _SCRIPTS
    ]
    for result in repo.run_many(jobs):
        print(paint(result.name, "cyan"))
        for line in result.stdout.splitlines():
            print(" ", paint(line, None if line.startswith("$") else "red"))
        result.check()


def _heading(text: str) -> None:
    print("\n" + paint(text, "bold"))


def _show(root: Path, program: str, *words: str) -> None:
    print(paint(f"$ {shlex.join([program, *words])}", "dim"), flush=True)
    if program == "git":
        _git(root, *words)
    else:
        arguments = parse(["-C", str(root), *words])
        arguments.handler(arguments)


def _git(root: Path, *words: str) -> None:
    # The user's hooks, signing and GIT_DIR are not for this repository.
    plain = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    if subprocess.run(["git", *words], cwd=root, env=plain).returncode:
        raise RepofsError(f"git failed in {root}; repofs needs git 2.28 or later")

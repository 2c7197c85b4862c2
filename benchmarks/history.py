"""A barrier against plain git, and how the other history commands grow with history."""

import tempfile
from collections.abc import Callable
from itertools import count
from pathlib import Path
from statistics import median

from benchmarks import inputs
from benchmarks.measure import median_ms, print_table
from repofs import Repo

FILES = 10
BARRIERS = (20, 200)

_versions = count()


def run(tree_name: str, rounds: int) -> None:
    _against_git(tree_name, rounds * 3)
    small, large = (_other_commands(barriers, rounds) for barriers in BARRIERS)
    header = ("", *(f"ms after {barriers} barriers" for barriers in BARRIERS))
    print_table("History commands", header, [(name, small[name], large[name]) for name in small])


def _change(root: Path) -> None:
    for number in range(FILES):
        (root / f"work-1/{number}.txt").write_text(f"version {next(_versions)}\n" * 200)


def _against_git(tree_name: str, rounds: int) -> None:
    repo = Repo(inputs.tree(tree_name))
    root = repo.tree.root
    start = inputs.shell("git rev-parse HEAD", root).strip()
    pauses = []

    def barrier() -> None:
        result = repo.barrier()
        assert sum(len(commit.paths) for commit in result.commits) == FILES
        pauses.append(result.paused_ms)

    def git() -> None:
        inputs.shell("git add -A && git commit -qm Work", root)

    def change_after_git() -> None:
        _change(root)
        git()
        _change(view.path)

    try:
        with repo.mount("worker", {"slot": 1}) as view:
            first = median_ms(repo.barrier, 1, before=lambda: _change(view.path))
            warm = median_ms(barrier, rounds, before=lambda: _change(view.path))
            assert not inputs.shell("git status --porcelain -- work-1", root)
            after_git = median_ms(barrier, rounds, before=change_after_git)
        repo.down()
        plain = median_ms(git, rounds, before=lambda: _change(root))
    finally:
        repo.down()
        inputs.shell(f"git reset -q --hard {start}; rm -rf work-1", root)
    rows = [
        (name, ours, plain, plain / ours)
        for name, ours in (
            ("barrier", warm),
            ("barrier after a commit by hand", after_git),
            ("a daemon's first barrier", first),
        )
    ]
    title = (
        f"{FILES} changed files ({tree_name}); writers paused {median(pauses):.1f} ms,"
        f" at most {max(pauses):.1f} ms"
    )
    print_table(title, ("", "repofs ms", "git add + commit ms", "times faster"), rows)


def _other_commands(barriers: int, rounds: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        inputs.shell("git init -q", Path(folder))
        Path(folder, "repofs.yaml").write_text(inputs.POLICY.format(hidden="[.env]"))
        repo = Repo(folder)
        try:
            view = repo.mount("worker", {"slot": 1}).path
            for number in range(barriers):
                _change(view)
                repo.barrier(label=f"round-{number}")
            snapshot = repo.snapshot().id
            commands: dict[str, Callable[[], object]] = {
                "barrier": repo.barrier,
                "diff": lambda: repo.diff("worker-1"),
                "undo": lambda: repo.undo("worker-1"),
                "snapshot": repo.snapshot,
                "restore": lambda: repo.restore(snapshot),
                "rollback": lambda: repo.rollback("work-1", "round-0"),
                "prune": lambda: repo.prune("work-1"),
                "history": repo.history,
                "gc": repo.gc,
            }
            return {
                f"`{name}`": median_ms(command, rounds, before=lambda: _change(view))
                for name, command in commands.items()
            }
        finally:
            repo.down()

"""git inside a view, and tasks, against the same work on plain disk."""

import itertools
import shutil
import tempfile
from pathlib import Path

from benchmarks import inputs
from benchmarks.measure import median_ms, print_table
from repofs import Repo

OWNER = '  owner:\n    write: ["**"]\n'


def run(tree_name: str, rounds: int) -> None:
    # Merging moves the branch, so this works on a clone.
    with tempfile.TemporaryDirectory(dir=inputs.tree(tree_name).parent) as folder:
        inputs.shell(
            f"git clone -q {inputs.tree(tree_name)} tree; cd tree; git config gc.auto 0;"
            " git config user.name Benchmark; git config user.email benchmark@example.com;"
            f" printf '{OWNER}' >> repofs.yaml; git commit -qam Owner; sleep 1; git status -s",
            Path(folder),
        )
        repo = Repo(Path(folder, "tree"))
        try:
            rows = _status(repo, rounds) + _tasks(repo, rounds)
        finally:
            repo.down()
    print_table(f"Git in a view, and tasks ({tree_name})", ("", "repofs ms", "plain git ms"), rows)


def _status(repo: Repo, rounds: int) -> list[tuple[str, float, float]]:
    def status(folder: Path) -> None:
        assert inputs.shell(f"git -C {folder} status --porcelain", Path("/")) == ""

    plain = median_ms(lambda: status(repo.tree.root), rounds)
    rows = []
    for role, values, share in (("worker", {"slot": 1}, "one folder"), ("owner", {}, "all")):

        def first(role: str = role, values: dict[str, int] = values) -> float:
            repo.down()
            shutil.rmtree(repo.tree.state / "git", ignore_errors=True)
            view = repo.mount(role, values, name="first").path
            return median_ms(lambda: status(view), 1)

        times = sorted(first() for _ in range(rounds))
        view = repo.mount(role, values, name="first").path
        later = median_ms(lambda view=view: status(view), rounds)
        rows.append((f"first `git status`, agent writes {share}", times[rounds // 2], plain))
        rows.append((f"later `git status`, agent writes {share}", later, plain))
    repo.down()
    return rows


def _tasks(repo: Repo, rounds: int) -> list[tuple[str, float, float]]:
    root, numbers = repo.tree.root, range(rounds)

    def each(work):
        counter = itertools.count()
        return median_ms(lambda: work(next(counter)), rounds)

    def plain(script: str) -> float:
        return each(lambda number: inputs.shell(script.replace("NN", f"plain-{number}"), root))

    repo.task_list()
    create = each(lambda n: repo.task_create(f"t{n}")), plain("git worktree add -q -b NN ../NN")
    for task, number in zip(repo.task_list(), numbers, strict=True):
        (task.path / f"task-{number}.txt").write_text("work")
        (root.parent / f"plain-{number}" / f"plain-{number}.txt").write_text("work")
    merge = (
        each(lambda n: repo.task_merge(f"t{n}")),
        plain("git -C ../NN add -A; git -C ../NN commit -qm Work; git merge -q --no-edit NN"),
    )
    remove = each(lambda n: repo.task_remove(f"t{n}")), plain("git worktree remove ../NN")
    return [("`task create`", *create), ("`task merge`", *merge), ("`task remove`", *remove)]

"""Random policies and operations through real views, against the plain model."""

import errno
import json
import os
import random
import shutil
from collections import Counter
from contextlib import ExitStack

import pytest

from repofs import RepofsError
from repofs.audit.assertions import refute
from repofs.audit.compare import compare
from repofs.audit.overlap import overlaps
from repofs.policy import Level
from tests.policy import chance
from tests.policy.model import APPEND, WRITE, ModelAgent
from tests.policy.model_tree import FOLDER, Fails, ModelView
from tests.policy.test_proofs import edited, with_assertion

NAMES = ["a", "b", "ab", "a1", "1", ".claude"]
PATHS = chance.paths(3, NAMES)
SEEDS = [*range(2), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 20))]


class RealView:
    """The model's operations as system calls."""

    def __init__(self, root):
        self.root = root

    def _write(self, path, flags, text):
        fd = os.open(self.root / path, os.O_WRONLY | flags, 0o644)
        try:
            os.write(fd, text)
        finally:
            os.close(fd)

    def stat(self, path):
        size = os.stat(self.root / path).st_size
        return FOLDER if (self.root / path).is_dir() else size

    def list(self, path):
        # The root also shows the policy file, and perhaps a private `.git`.
        return sorted(set(os.listdir(self.root / path)) - {".git", "repofs.yaml"})

    def read(self, path):
        return (self.root / path).read_bytes()

    def create(self, path, text):
        self._write(path, os.O_CREAT | os.O_EXCL, text)

    def mkdir(self, path):
        os.mkdir(self.root / path)

    def append(self, path, text):
        self._write(path, os.O_APPEND, text)

    def overwrite(self, path, text):
        self._write(path, os.O_TRUNC, text)

    def patch(self, path, text):
        self._write(path, 0, text)

    def truncate(self, path):
        os.truncate(self.root / path, os.stat(self.root / path).st_size - 1 or 2)

    def unlink(self, path):
        os.unlink(self.root / path)

    def rmdir(self, path):
        os.rmdir(self.root / path)

    def rename(self, old, new):
        os.rename(self.root / old, self.root / new)


def on_disk(root):
    files = {}
    for top in (root / name for name in os.listdir(root) if name not in (".git", "repofs.yaml")):
        for path in (top, *top.rglob("*")):
            files[str(path.relative_to(root))] = FOLDER if path.is_dir() else path.read_bytes()
    return files


def start_over(repo, data, files=()):
    root = repo.tree.root
    for name in set(os.listdir(root)) - {".git"}:
        (shutil.rmtree if (root / name).is_dir() else os.unlink)(root / name)
    repo.policy_file.write_text(json.dumps(data))
    for path in files:
        if (root / path).parent.is_dir() and not (root / path).exists():
            (root / path).mkdir() if files[path] is FOLDER else (root / path).write_bytes(
                files[path]
            )


def some_files(rng):
    odds = {0: 0.75, 1: 0.5, 2: 0.1}  # of a folder, by depth
    return {
        path: FOLDER if rng.random() < odds[path.count("/")] else path.encode()
        for path in PATHS
        if rng.random() < (0.8, 0.5, 0.25)[path.count("/")]
    }


def some_operation(rng, model, step):
    there = list(model.files)
    changeable = [own for own in there if model.agent.level(own) >= APPEND]

    def path():
        near = rng.choice(rng.choice([there, changeable]) or PATHS)
        beside = f"{near.rpartition('/')[0]}/{rng.choice(NAMES)}".lstrip("/")
        return rng.choice([near, near, beside, f"{near}/{rng.choice(NAMES)}"])

    name = rng.choice([*(name for name in vars(RealView) if name[0] != "_"), "rename", "create"])
    text = [b"<%d>" % step] * (name in ("create", "append", "overwrite", "patch"))
    # Left to chance, nearly all would fail on a missing name.
    aim = rng.choice(["done", "done", "EACCES", None])
    for _ in range(12):
        arguments = (path(), path()) if name == "rename" else (path(), *text)
        outcome, result = attempt(ModelView(dict(model.files), model.agent), name, arguments)
        if aim in (None, outcome) or (outcome == "failed" and aim in result):
            break
    return name, ("",) if name == "list" and rng.random() < 0.2 else arguments


def attempt(view, name, arguments):
    try:
        return "done", getattr(view, name)(*arguments)
    except OSError as error:
        return "failed", {errno.errorcode[error.errno]}
    except Fails as failure:
        return "failed", {errno.errorcode[code] for code in failure.args}


def check_link(rng, data, policy, real, model):
    """A link may be refused for doubt, but one that is made gives nobody a new way to write."""
    files = [path for path, content in model.files.items() if content is not FOLDER]
    source = rng.choice([path for path in files if model.agent.level(path) == WRITE] or PATHS)
    target = f"{rng.choice([source, *files]).rpartition('/')[0]}/{rng.choice(NAMES)}".lstrip("/")
    try:
        os.link(real.root / source, real.root / target)
    except OSError:
        return "failed"
    assert model.agent.level(source) == model.agent.level(target) == WRITE
    for name, role in policy.roles.items():
        for agent in (ModelAgent(data, name, values) for values in chance.every_launch(role)):
            levels = {agent.level(source), agent.level(target)}
            assert len(levels) == 1 or max(levels) < APPEND, (data, source, target)
    os.unlink(real.root / target)
    return "done"


@pytest.mark.parametrize("seed", SEEDS)
def test_views_agree_with_the_model(make_repo, seed):
    rng, outcomes = random.Random(seed), Counter()
    repo = make_repo("roles: {r: {}}")
    for _ in range(8):
        data, policy = chance.policy(rng)
        start_over(repo, data, some_files(rng))
        with ExitStack() as stack:
            views, files = [], {}
            for name, role in policy.roles.items():
                values = rng.choice(chance.every_launch(role, lists=True))
                agent = ModelAgent(data, name, values)
                clash = any(
                    agent.owns(p) and other.agent.owns(p) for _, other in views for p in PATHS
                )
                try:
                    view = stack.enter_context(repo.mount(name, values))
                except RepofsError as error:
                    assert views and "r0" in str(error), data
                    continue
                assert not clash, data
                views.append((RealView(view.path), ModelView(files, agent)))
            files.update(on_disk(repo.tree.root))
            for step in range(160):
                real, model = rng.choice(views)
                name, arguments = some_operation(rng, model, step)
                got, expected = attempt(real, name, arguments), attempt(model, name, arguments)
                case = (json.dumps(data), real.root.name, step, name, arguments)
                is_among = got[0] == expected[0] == "failed" and got[1] <= expected[1]
                assert got == expected or is_among, (got, expected, case)
                outcomes[name, got[0]] += 1
                if step % 20 == 19:
                    outcomes["link", check_link(rng, data, policy, real, model)] += 1
                    assert on_disk(repo.tree.root) == files, case
    assert sum(outcome == "done" for _, outcome in outcomes) >= 10


def level_on_a_mount(repo, launch, path):
    """Found by trying, on a file that is put there for the purpose."""
    (repo.tree.root / path).parent.mkdir(parents=True, exist_ok=True)
    (repo.tree.root / path).write_text("text")
    with repo.mount(launch.role, launch.values) as view:
        real = RealView(view.path)
        tries = [("read", [path]), ("append", [path, b"+"]), ("overwrite", [path, b"new"])]
        return Level(sum(attempt(real, *one)[0] == "done" for one in tries))


@pytest.mark.parametrize("seed", SEEDS)
def test_every_witness_is_real(make_repo, seed):
    rng, seen = random.Random(seed), Counter()
    repo = make_repo("roles: {r: {}}")

    def level(data, launch, path):
        start_over(repo, data)
        return level_on_a_mount(repo, launch, path)

    for _ in range(10):
        data, policy = chance.valid(lambda: with_assertion(rng))
        for finding in [*overlaps(policy), *refute(policy, policy.assertions[0])]:
            least = Level.WRITE if finding.kind == "overlap" else policy.assertions[0].never
            for launch in finding.agents:
                assert level(data, launch, finding.path) >= least, (data, finding)
                seen[finding.kind] += 1
        new_data, new = chance.valid(lambda data=data: edited(rng, data))
        for change in compare(policy, new).changes:
            if change.path and not change.is_folder:
                before = level(data, change.old_agent, change.path)
                after = level(new_data, change.new_agent, change.path)
                assert (after > before, after < before) == (
                    change.direction == "gain",
                    change.direction == "loss",
                ), (data, change)
                seen["change"] += 1
    assert set(seen) == {"overlap", "assert", "change"}

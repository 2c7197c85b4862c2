"""Seeded random work by an agent and the operator, against what was on disk before."""

import os
import random
import shutil
from contextlib import suppress

import pytest

from tests.history.support import assert_sound, committed, on_disk, status, view


def churn(folder, chance, steps):
    def somewhere():
        return folder.joinpath(*chance.choices("abc", k=chance.randint(1, 3)))

    for _ in range(steps):
        path, text = somewhere(), f"{chance.random()}\n"
        with suppress(OSError):
            match chance.randrange(9):
                case 0 | 1 | 2:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_text(text)
                case 3:
                    with open(path, "a") as file:
                        file.write(text)
                case 4:
                    shutil.rmtree(path) if path.is_dir() else path.unlink()
                case 5 | 6:
                    os.rename(path, somewhere())
                case 7:
                    path.chmod(0o755)
                case 8:
                    path.symlink_to("nowhere/at/all")


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2, 3))])
def test_every_way_back_leads_to_what_was_there(repo, root, seed):
    chance, folder, seen = random.Random(seed), root / "S-1", view(repo) / "S-1"
    for number in range(20 if seed else 4):
        repo.barrier(label=f"round-{number}")
        recorded = on_disk(folder)
        assert {f"S-1/{path}" for path in recorded} == {p for p in committed(repo) if "S-1/" in p}
        churn(folder, chance, 10)
        before, snapshot = on_disk(folder), repo.snapshot().id
        churn(seen, chance, 30)
        after = on_disk(folder)

        back = [(repo.undo, ["solver-1"], before), (repo.restore, [snapshot], before)]
        for command, arguments, expected in [
            *back,
            (repo.rollback, ["S-1", f"round-{number}"], recorded),
        ]:
            saved = command(*arguments).saved
            assert on_disk(seen) == expected
            if saved:
                repo.restore(saved)
            assert on_disk(seen) == after
    repo.barrier()
    assert status(repo) == []
    assert_sound(repo)

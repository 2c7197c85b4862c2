import inspect

import anyio
import pytest

import repofs
from repofs import AsyncRepo, Repo
from tests.support import git

backends = pytest.mark.parametrize("backend", ["asyncio", "trio"])


def test_every_public_name_loads_and_every_call_has_an_awaitable_twin():
    assert all(getattr(repofs, name).__name__ == name for name in repofs.__all__)
    calls = {name for name, _ in inspect.getmembers(Repo, inspect.isfunction) if name[0] != "_"}
    assert calls - set(dir(AsyncRepo)) == {"start", "stream_log"}


@backends
def test_agents_run_side_by_side_and_a_barrier_commits_them(tree, backend):
    # Each waits for the other's file, so running them in turn would never end.
    script = "touch work-{0}/here; until [ -e work-{1}/here ]; do sleep 0.01; done"

    async def main():
        repo = AsyncRepo(tree)
        async with anyio.create_task_group() as agents:
            for slot in (1, 2):
                command = ["sh", "-c", script.format(slot, 3 - slot)]
                agents.start_soon(repo.run, "worker", command, {"slot": slot})
        async with repo.view("worker", {"slot": 3}) as view:
            assert (view.path / "work-1/here").exists()
        await repo.barrier()
        return await repo.status()

    assert anyio.run(main, backend=backend).views == []
    assert set(git(tree, "log", "-2", "--format=%an").split()) == {"worker-1", "worker-2"}


@backends
def test_cancelling_a_run_kills_it_and_frees_its_claim(tree, backend):
    async def main():
        repo = AsyncRepo(tree)
        async with anyio.create_task_group() as agents:
            command = ["sh", "-c", "touch work-1/up; sleep 1000"]
            agents.start_soon(repo.run, "worker", command, {"slot": 1})
            while not (tree / "work-1/up").exists():
                await anyio.sleep(0.01)
            agents.cancel_scope.cancel()
        return await repo.status()

    assert anyio.run(main, backend=backend).views == []

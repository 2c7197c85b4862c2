"""When root runs the tests, the ones that depend on the user are run again as `nobody`."""

import os
import shlex
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

PROJECT = Path(__file__).resolve().parents[2]
NOBODY = 65534

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="the other tests ran as such a user")


def opening_commands(stage):
    """Shell lines that let anyone reach FUSE, Python and the project, in a mount namespace."""
    yield f"mount -t tmpfs tmpfs {stage}; mkdir -m 777 {stage}/home"
    yield f"mknod -m 666 {stage}/fuse c 10 229; mount --bind {stage}/fuse /dev/fuse"
    needed = sorted({Path(path).resolve() for path in (PROJECT, sys.prefix, sys.base_prefix)})
    for number, folder in enumerate(needed):
        yield f"mkdir {stage}/{number}; mount --bind {shlex.quote(str(folder))} {stage}/{number}"
    closed = {up for path in needed for up in path.parents if not up.stat().st_mode & stat.S_IXOTH}
    for folder in sorted(closed, reverse=True):
        yield f"mount -t tmpfs tmpfs {shlex.quote(str(folder))}"
    for number, folder in enumerate(map(shlex.quote, map(str, needed))):
        yield f"mkdir -p {folder}; mount --bind {stage}/{number} {folder}"


def pytest_as_nobody(*words):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as stage:
        script = "\n".join(["set -e; umask 022", *opening_commands(stage), 'cd "$0"; exec "$@"'])
        command = [
            *("unshare", "--mount", "sh", "-c", script, PROJECT),
            *("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"),
            *("env", "-i", f"HOME={stage}/home", f"PATH={os.environ['PATH']}"),
            *(sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"),
            *(f"--basetemp={stage}/home/tests", *words),
        ]
        done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.timeout(300)
def test_the_main_job():
    pytest_as_nobody("tests/sandbox/test_end_to_end.py")


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_all_of_confinement():
    from tests.sandbox.test_end_to_end import django_files

    django_files()  # fetched by root, who can write the cache
    pytest_as_nobody("tests/sandbox", "-m", "not agents", "-k", "not any_moment")


@pytest.mark.agents
@pytest.mark.timeout(900)
def test_agents_own_sandboxes():
    pytest_as_nobody("tests/agents", "-m", "agents", "-k", "test_scenario and True")

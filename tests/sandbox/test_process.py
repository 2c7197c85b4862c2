"""A confined command behaves as if run directly, and leaves nothing behind."""

import os
import signal
import subprocess
import sys
import threading
import uuid
from contextlib import suppress
from pathlib import Path

import pytest

from repofs import Job, RepofsError, UsageError
from tests.sandbox.conftest import run_words, sh
from tests.support import cli, eventually


def processes_named(mark):
    found = []
    for entry in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if mark.encode() in entry.read_bytes():
                found.append(entry.parent.name)
    return found


def launch(repo, line, **options):
    """`repofs run` of a shell line, once that has printed its first line."""
    process = subprocess.Popen(
        run_words(repo, "sh", "-c", line),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        **options,
    )
    assert process.stdout.readline() == "ready\n", process.stderr.read()
    return process


def test_streams_arguments_and_status_pass_through(repo):
    line = 'cat; printf "%s|" "$@" > /dev/stderr; exit 7'
    done = cli(
        repo.tree.root, "run", "worker", "--", "sh", "-c", line, "-", "--", "a b", "", input="in"
    )
    assert (done.returncode, done.stdout, done.stderr) == (7, "in", "--|a b||")
    big = "é" * 300_000
    result = sh(repo, "tee /dev/stderr", stdin=big)
    assert (result.name, result.stdout, result.stderr) == ("worker", big, big)


def test_statuses_are_a_shells(repo):
    assert repo.run("worker", ["no-such-program"]).returncode == 127
    assert repo.run("worker", ["lib/shared.txt"]).returncode == 126
    assert sh(repo, "kill -TERM $$").returncode == 143
    assert sh(repo, "kill -TERM 0").returncode == 143
    sh(repo, "cp /bin/true work-1/a=b").check()
    repo.run("worker", ["work-1/a=b"]).check()
    with pytest.raises(RepofsError, match="status 3: oops"):
        sh(repo, "echo oops >&2; exit 3").check()


@pytest.mark.parametrize("words", [["nobody", "--", "true"], ["worker"], ["worker", "ls"]])
def test_repofs_own_failures_are_125(repo, words):
    done = cli(repo.tree.root, "run", *words)
    assert (done.returncode, done.stderr[:8]) == (125, "repofs: ")


def test_wrong_calls_are_explained(repo):
    for command in ("ls -l", [], ["a\0b"], ["echo", "x" * 200_000]):
        with pytest.raises(UsageError):
            repo.run("worker", command)
    with pytest.raises(TypeError, match="input"):
        sh(repo, "true", input="x")


def test_a_process_substitution_is_passed_on(repo):
    line = '"$@" <(echo piped)'
    done = subprocess.run(["bash", "-c", line, "-", *run_words(repo, "cat")], capture_output=True)
    assert done.stdout == b"piped\n"


def test_signals_reach_the_command(repo):
    line = "trap 'echo usr1' USR1; trap 'exit 9' TERM; echo ready; while :; do sleep 0.05; done"
    with launch(repo, line) as process:
        process.send_signal(signal.SIGUSR1)
        assert process.stdout.readline() == "usr1\n"
        process.terminate()
        assert process.wait() == 9
    with launch(repo, "echo ready; exec sleep 99") as process:
        process.send_signal(signal.SIGINT)
        assert process.wait() == -signal.SIGINT


def test_the_command_inherits_the_signal_settings_it_would_directly(repo):
    look = ["grep", "-E", "SigBlk|SigIgn", "/proc/self/status"]
    direct, confined = (
        subprocess.check_output(["nohup", *words], stdin=subprocess.DEVNULL)
        for words in (look, run_words(repo, *look))
    )
    assert confined == direct


def test_a_killed_run_leaves_nothing(repo):
    mark = uuid.uuid4().hex
    with launch(repo, f"setsid sh -c 'sleep 99; : {mark}' & echo ready; wait") as process:
        process.kill()
    eventually(lambda: not processes_named(mark))
    eventually(lambda: not repo.status().views)
    sh(repo, "touch work-1/free", name="successor").check()


def test_the_daemon_ends_a_sandbox_that_outlived_its_run(repo):
    lease = repo._lease("worker", None, name=None)
    words = ["bwrap", "--unsetenv", lease.mark, "--dev-bind", "/", "/", "--unshare-pid"]
    with subprocess.Popen([*words, "sh", "-c", "echo; sleep 60"], stdout=subprocess.PIPE) as stray:
        stray.stdout.readline()
        lease._connection.close()
        assert stray.wait() in (-9, 137)
    eventually(lambda: not processes_named(lease.mark))


@pytest.mark.slow
def test_a_run_killed_at_any_moment_of_its_launch_leaves_nothing(repo):
    mark = uuid.uuid4().hex
    code = f"""if True:
        import os, sys, threading, repofs
        repo = repofs.Repo()
        repo.run("worker", ["true"])
        threading.Timer(float(sys.argv[1]), os.kill, (os.getpid(), 9)).start()
        repo.run("worker", ["sh", "-c", "sleep 99; : {mark}"])
        """
    with repo.mount("reader"):
        for step in range(100):
            subprocess.run([sys.executable, "-c", code, str(step / 2000)], cwd=repo.tree.root)
        eventually(lambda: len(repo.status().views) == 1)
        eventually(lambda: not processes_named(mark))


def test_what_the_command_left_running_ends_with_it(repo):
    mark = uuid.uuid4().hex
    sh(repo, f"setsid sh -c 'sleep 99; : {mark}' &").check()
    assert processes_named(mark) == []


def test_a_killed_daemon_stops_the_agent_with_a_message(repo):
    with launch(repo, "echo ready; exec sleep 99") as process:
        os.kill(repo.status().pid, signal.SIGKILL)
        assert process.wait() == 125
        assert "worker was stopped: the repofs daemon stopped" in process.stderr.read()
    sh(repo, "cat lib/shared.txt").check()


@pytest.mark.parametrize("fast", [False, True])
def test_unmount_stops_the_agent(repo, fast):
    line = "while :; do echo x >> work-1/ticks; done"
    ticks = repo.tree.root / "work-1/ticks"
    with repo.start("worker", ["sh", "-c", line], fast=fast) as agent:
        eventually(ticks.exists)
        repo.unmount(agent.name)
        size = ticks.stat().st_size
        result = agent.wait()
    assert result.returncode == 125 and result.stopped
    assert ticks.stat().st_size == size


def test_a_kill_straight_after_the_launch_is_a_kill(repo):
    with repo.mount("reader"):
        for _ in range(10):
            agent = repo.start("worker", ["sleep", "99"])
            agent.kill()
            assert agent.wait().returncode == 137


def test_a_timeout_keeps_the_output_so_far(repo):
    result = sh(repo, "echo begun; sleep 99", timeout=2)
    assert (result.returncode, result.stdout) == (124, "begun\n")
    assert sh(repo, "sleep 99", timeout=0).returncode == 124


def test_an_agent_outlives_the_thread_that_started_it(repo):
    agents = []
    line = "touch work-1/up; until test -e lib/go; do sleep 0.02; done"

    def start():
        agents.append(repo.start("worker", ["sh", "-c", line]))
        eventually((repo.tree.root / "work-1/up").exists)

    thread = threading.Thread(target=start)
    thread.start()
    thread.join()
    with pytest.raises(TimeoutError):
        agents[0].wait(0.1)
    (repo.tree.root / "lib/go").touch()
    assert agents[0].wait().returncode == 0


def test_agents_die_with_the_program_that_started_them(repo):
    mark = uuid.uuid4().hex
    code = f"import repofs; repofs.Repo().start('worker', ['sh', '-c', 'sleep 99; : {mark}'])"
    subprocess.run([sys.executable, "-c", code], cwd=repo.tree.root, check=True)
    eventually(lambda: not processes_named(mark))


def test_clashing_jobs_take_turns(repo):
    line = "mkdir work-1/turn && sleep 0.05 && rmdir work-1/turn && cat"
    jobs = [Job("worker", ["sh", "-c", line], name=name, stdin=name) for name in "abc"]
    assert [result.check().stdout for result in repo.run_many(jobs)] == ["a", "b", "c"]
    with repo.start("worker", ["sleep", "99"]), pytest.raises(RepofsError, match="worker"):
        repo.run_many(jobs, wait=False)


def test_launches_leak_no_descriptors(repo):
    with repo.mount("reader"):
        sh(repo, "true")
        before = len(os.listdir("/proc/self/fd"))
        for _ in range(5):
            sh(repo, "true", fast=True)
            repo.start("worker", ["sleep", "99"]).kill()
        assert len(os.listdir("/proc/self/fd")) <= before


def test_bubblewrap_loads_no_library_from_the_tree_yet_the_command_gets_the_path(make_repo):
    # Found in place of the real one, this would stop bubblewrap from starting.
    repo = make_repo("roles: {worker: {write: [lib/]}}", {"lib/libcap.so.2": "not a library" * 99})
    libraries = str(repo.tree.root / "lib")
    command = ["sh", "-c", 'echo "$LD_LIBRARY_PATH"']
    result = repo.run("worker", command, env={"LD_LIBRARY_PATH": libraries})
    assert result.check().stdout.strip() == libraries

import json
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from repofs import RepofsError, UsageError, log
from repofs.log import Log
from tests.support import cli

POLICY = "version: 1\nroles: {reader: {read: ['**']}}\n"
REFUSED = {"errno": "EACCES", "rule": "repofs.yaml:2 read: **", "reason": "read-only"}


@pytest.fixture
def repo(make_repo):
    return make_repo(POLICY, {"src/a.py": ""})


@pytest.fixture
def writer(repo):
    return Log(repo.tree)


@pytest.fixture
def small_segments(monkeypatch):
    monkeypatch.setattr(log, "SEGMENT_BYTES", 2000)


def test_streams_merge_in_the_order_of_writing(repo, writer):
    written = [("write", "b"), ("denied", "a"), ("view", "b"), ("history", ""), ("write", "a")]
    for kind, agent in written:
        writer.write(kind, agent, "x")
    writer.flush()
    assert [(record.kind, record.agent) for record in repo.log()] == written


def test_filters(repo, writer):
    writer.write("write", "a", "create", "src/a.py")
    writer.write("write", "a", "rename", "tmp/x", to="src/x")
    writer.write("write", "b", "create", "src2/b.py")
    writer.write("denied", "b", "write", "src/a.py", **REFUSED)
    writer.write("denied", "b", "create", ".git/index.lock", probe=True)
    writer.flush()

    def paths(**filters):
        return [record.path for record in repo.log(**filters)]

    assert paths(agent="a") == ["src/a.py", "tmp/x"]
    assert paths(path="src/") == ["src/a.py", "tmp/x", "src/a.py"]
    assert paths(denied=True) == ["src/a.py"]
    assert paths(kind="denied") == ["src/a.py", ".git/index.lock"]
    assert paths(last=1) == [".git/index.lock"]
    third = repo.log()[2].time
    assert paths(since=third, until=third) == ["src2/b.py"]
    assert paths(since=datetime.now() + timedelta(hours=1)) == []
    with pytest.raises(UsageError, match="choose from write"):
        repo.log(kind="writes")


def test_the_daemon_is_told_once_for_each_batch(writer):
    calls = []
    writer.on_pending = lambda: calls.append(1)
    for _ in range(2):
        writer.write("write", "a", "create", "x")
        writer.write("write", "b", "create", "y")
        writer.flush()
    assert len(calls) == 2


def test_a_flood_of_one_refusal_is_one_record_and_a_later_one_another(repo, writer, monkeypatch):
    for seconds in (0, 0.3, 0.6, 0.9, 5):
        monkeypatch.setattr(log.time, "time_ns", lambda seconds=seconds: int((1e9 + seconds) * 1e9))
        for _ in range(2000):
            writer.write("denied", "a", "write", "x", **REFUSED)
        writer.flush()
    assert [(record.path, record.count) for record in repo.log()] == [("x", 8000), ("x", 2000)]


def test_a_flood_of_different_refusals_is_counted_and_buries_no_other_rule(repo, writer):
    for number in range(20_000):
        writer.write("denied", "a", "create", f"x{number}", **REFUSED)
    writer.write("denied", "a", "lookup", ".env", rule="hidden: .env", hidden=True)
    writer.flush()
    records = repo.log()
    assert len(records) == log.REFUSAL_BURST + 2
    assert sum(record.count for record in records) == 20_001
    assert records[-2].details["other_paths"]
    assert records[-1].path == ".env"


def test_rotation_bounds_a_flood_and_spares_all_other_records(repo, writer, small_segments):
    writer.write("write", "quiet", "create", "mine")
    writer.write("denied", "noisy", "write", "theirs", **REFUSED)
    for number in range(1000):
        writer.write("write", "noisy", "create", f"f{number}")
        writer.flush()
    stored = sum(file.stat().st_size for file in log.log_folder(repo.tree).rglob("*.jsonl"))
    assert stored < (log.SEGMENTS_KEPT + 1) * log.SEGMENT_BYTES
    paths = [record.path for record in repo.log()]
    assert paths[:2] == ["mine", "theirs"]
    assert paths[2:] == [f"f{number}" for number in range(1002 - len(paths), 1000)]


def test_following_misses_nothing_across_rotation_and_new_agents(repo, writer, small_segments):
    writer.write("view", "a", "open")
    writer.flush()
    following = repo.stream_log(follow=True)
    assert next(following).kind == "view"
    for batch in range(4):
        for number in range(30):
            writer.write("write", f"agent{batch // 3}", "create", f"{batch}/{number}")
            writer.flush()
        assert [next(following).path for _ in range(30)] == [f"{batch}/{n}" for n in range(30)]


def test_the_command_follows_through_a_pipe(repo, writer):
    command = [sys.executable, "-m", "repofs", "-C", repo.tree.root, "log", "-f", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as follower:
        try:
            for path in ("first", "second"):
                writer.write("write", "a", "create", path)
                writer.flush()
                assert json.loads(follower.stdout.readline())["path"] == path
        finally:
            follower.terminate()


def test_a_full_disk_is_counted_not_raised(repo, writer):
    stream = log.stream_folder(repo.tree, "a", "write")
    stream.mkdir(parents=True)
    log.segment_file(stream, 0).symlink_to("/dev/full")
    writer.write("write", "a", "create", "x")
    writer.write("write", "a", "create", "y")
    writer.flush()
    log.segment_file(stream, 0).unlink()
    assert [(record.kind, record.count) for record in repo.log()] == [("lost", 2)]


def test_a_torn_line_costs_only_itself(repo, writer):
    writer.write("write", "a", "create", "before")
    writer.flush()
    with open(log.segment_file(log.stream_folder(repo.tree, "a", "write"), 0), "ab") as file:
        file.write(b'{"v":1,"kind":"wri')
    restarted = Log(repo.tree)
    restarted.write("write", "a", "create", "after")
    restarted.close()
    assert [record.path for record in repo.log()] == ["before", "after"]


def test_the_log_can_be_cleared_under_a_live_writer(repo, writer):
    writer.write("write", "a", "create", "old")
    writer.flush()
    shutil.rmtree(log.log_folder(repo.tree))
    writer.write("write", "a", "create", "new")
    writer.flush()
    assert [record.path for record in repo.log()] == ["new"]


def test_a_newer_format_is_refused(repo, writer, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(log, "FORMAT", 2)
        writer.write("write", "a", "create", "x")
        writer.flush()
    with pytest.raises(RepofsError, match="newer repofs"):
        repo.log()


def test_file_names_stay_text(repo, writer):
    name = "src/\x1b[2J\nfake \udcff 文"
    writer.write("denied", "a", "create", name, **REFUSED)
    writer.flush()
    assert repo.log()[0].path == name
    shown = cli(repo.tree.root / "src", "log", "--path", ".", "--denied", "--since", "5m").stdout
    assert shown.endswith(
        "create src/\\x1b[2J\\nfake \\xff 文  EACCES: read-only [repofs.yaml:2 read: **]\n"
    )


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("90m", lambda now: now - timedelta(minutes=90)),
        ("2027-01-31T14:30Z", lambda now: datetime(2027, 1, 31, 14, 30, tzinfo=UTC)),
        ("9:05", lambda now: now.replace(hour=9, minute=5, second=0)),
    ],
)
def test_times_as_people_type_them(typed, expected):
    from repofs.cli.records import moment

    assert abs(moment(typed) - expected(datetime.now().astimezone())) < timedelta(seconds=30)


def test_a_bad_time_names_the_forms_that_work(repo):
    done = cli(repo.tree.root, "log", "--since", "lately")
    assert done.returncode == 2
    assert "10m, 2h, 14:30" in done.stderr

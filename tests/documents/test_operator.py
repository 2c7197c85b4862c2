"""The operator writes straight to the disk, and the daemon may stop at any moment."""

import errno
import os
import random
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from repofs import Refusal, RepofsError
from repofs.document import requests
from repofs.document.author import Author
from repofs.document.disk import DiskFile
from repofs.document.document import Document
from repofs.document.rules import Cap
from repofs.document.store import VERSIONS_PER_FILE
from tests.documents.desk import NOTES, aider, append, codex, fails_with
from tests.support import eventually

POLICY = """
    version: 1
    documents:
      shared_workspace.md: {max_tokens: 50000}
    roles:
      worker: {read: ["**"]}
"""


@pytest.fixture
def start(tmp_path):
    """Loads the document afresh, as a new daemon would, and gives an agent's way to it."""
    root = os.open(tmp_path, os.O_PATH)
    (tmp_path / "doc").write_text("first\n")

    def load(state=tmp_path / "state"):
        document = Document(root, "doc", state, lambda *_: None)
        return Author(document, "ann", Cap(5000, "cl100k_base"))

    yield load
    os.close(root)


def test_an_edit_on_disk_is_a_version_and_is_merged_with(desk):
    old = desk.ann.read_text()
    desk.disk.write_text(NOTES.replace("Notes", "Plans"))
    desk.disk.chmod(0o640)
    aider(desk.ann, old.replace("nobody3", "ann").encode())
    assert desk.text == NOTES.replace("Notes", "Plans").replace("nobody3", "ann")
    assert [v.agent for v in desk.log().versions] == ["", "", "ann"]
    assert desk.disk.stat().st_mode & 0o777 == 0o640


def test_a_write_through_a_descriptor_from_before_a_save_is_not_lost(desk):
    with open(desk.disk, "a") as operator:
        append(desk.ann, "from ann\n")
        operator.write("from the operator\n")
    eventually(lambda: desk.text == NOTES + "from the operator\nfrom ann\n")


def test_a_rewrite_on_disk_is_not_seen_half_done(desk):
    with open(desk.disk, "w") as operator:
        assert desk.bob.read_text() == NOTES
        append(desk.ann, "from ann\n")
        operator.write(NOTES.replace("Notes", "Plans"))
    assert desk.bob.read_text() == NOTES.replace("Notes", "Plans") + "from ann\n"


def test_racing_appends_on_disk_and_in_a_view_all_survive(desk):
    def operate():
        for n in range(200):
            append(desk.disk, f"operator{n}\n")
            threading.Event().wait(0.001)

    operator = threading.Thread(target=operate)
    operator.start()
    for n in range(200):
        append(desk.ann, f"ann{n}\n")
    operator.join()
    expected = sorted(f"{who}{n}" for who in ("operator", "ann") for n in range(200))
    eventually(lambda: sorted(desk.text.removeprefix(NOTES).split()) == expected)


def test_deleting_it_on_disk_starts_it_afresh(desk):
    desk.disk.unlink()
    desk.repo.doc_append("anew", path=desk.name)
    assert desk.text == "anew\n"
    assert desk.repo.doc_read(path=desk.name, version=1).text == NOTES


def test_a_save_between_the_last_look_and_the_exchange_is_not_lost(start, tmp_path, monkeypatch):
    stage = DiskFile.stage

    def interrupted(self, number, text):
        monkeypatch.undo()
        (tmp_path / "new").write_text("First\n")
        (tmp_path / "new").rename(tmp_path / "doc")
        stage(self, number, text)

    ann = start()
    monkeypatch.setattr(DiskFile, "stage", interrupted)
    requests.append(ann, "second")
    assert (tmp_path / "doc").read_text() == "First\n\nsecond\n"


def test_a_late_write_outlives_the_daemon(start, tmp_path):
    with open(tmp_path / "doc", "a") as operator:
        requests.append(start(), "second")
        operator.write("late\n")
    assert start().current().text == "first\nlate\n\nsecond\n"
    assert start().current().text == (tmp_path / "doc").read_text() == "first\nlate\n\nsecond\n"


def test_a_version_that_never_reached_the_tree_is_taken_back(start, monkeypatch):
    def die(*_):
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(DiskFile, "install", die)
        requests.append(start(), "second")
    assert start().current()[:2] == (1, "first\n")


def test_content_lost_to_a_power_cut_comes_back_from_the_versions(start, tmp_path, monkeypatch):
    requests.append(start(), "second")
    for file in (tmp_path / "doc", *(tmp_path / "state" / "swap").iterdir()):
        os.truncate(file, 0)
    monkeypatch.setattr("time.clock_gettime", lambda clock: -1)  # the machine has only just started
    assert start().current().text == (tmp_path / "doc").read_text() == "first\n\nsecond\n"


def test_emptying_it_while_no_daemon_runs_is_an_edit(start, tmp_path):
    requests.append(start(), "second")
    os.truncate(tmp_path / "doc", 0)
    assert start().current()[:2] == (3, "")


def test_a_torn_record_is_dropped_and_a_newer_format_refused(start, tmp_path):
    start().current()
    journal = tmp_path / "state" / "versions" / "1.jsonl"
    append(journal, '{"format": 1, "numb')
    assert requests.append(start(), "second")["version"] == 2
    append(journal, '{"format": 2}\n')
    with pytest.raises(RepofsError, match="newer repofs"):
        start()


def test_every_version_can_be_had_again(start):
    ann = start()
    texts = [requests.append(ann, str(n))["text"] for n in range(VERSIONS_PER_FILE + 5)]
    again = start()
    assert [requests.read(again, n)["text"] for n in range(2, len(texts) + 2)] == texts


def test_a_symlink_in_its_place_is_never_followed(start, tmp_path):
    (tmp_path / "doc").rename(tmp_path / "secret")
    (tmp_path / "doc").symlink_to("secret")
    with pytest.raises(Refusal, match="not a plain file"):
        requests.append(start(), "second")
    assert (tmp_path / "secret").read_text() == "first\n"


def test_a_git_folder_on_another_filesystem(start, tmp_path):
    with TemporaryDirectory(dir="/dev/shm") as elsewhere:
        requests.append(start(Path(elsewhere)), "second")
    assert os.listdir(tmp_path) == ["doc"]
    assert (tmp_path / "doc").read_text() == "first\n\nsecond\n"


FULL_DISK = """
mount -t tmpfs -o size=256k none "$1" && cd "$1" && exec "$2" -c '
import errno, os, pathlib, pytest
from repofs import Refusal
from repofs.document import author, document, requests, rules

def load():
    doc = document.Document(os.open(".", os.O_PATH), "doc", pathlib.Path("s"), lambda *_: None)
    return author.Author(doc, "ann", rules.Cap(50000, "cl100k_base"))

ann, refusals = load(), 0
requests.append(ann, "first")
with pytest.raises(OSError), open("filler", "wb", buffering=0) as filler:
    while True:
        filler.write(bytes(4096))
# One more free page each time, so that the save fails at each of its steps.
while True:
    try:
        requests.append(ann, "word " * 4000)
        break
    except Refusal as refusal:
        assert refusal.errno == errno.ENOSPC
        assert open("doc").read() == load().current().text == "first\\n"
        refusals += 1
        os.truncate("filler", os.path.getsize("filler") - 4096)
assert refusals > 6 and load().current().number == 2
'
"""


def test_a_full_disk_is_enospc_and_leaves_the_document_whole(tmp_path):
    command = ["unshare", "-rm", "sh", "-c", FULL_DISK, "sh", tmp_path, sys.executable]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_what_an_agent_read_counts_in_its_next_view(make_repo):
    repo = make_repo(POLICY, {"shared_workspace.md": NOTES})
    with repo.mount("worker") as view:
        old = (view.path / "shared_workspace.md").read_text()
    repo.down()
    repo.doc_append("from the operator")
    with repo.mount("worker") as view, fails_with(errno.EBUSY):
        codex(view.path / "shared_workspace.md", old.replace("Notes", "Plans").encode())


@pytest.mark.parametrize("kills", [2, pytest.param(40, marks=pytest.mark.slow)])
def test_no_acknowledged_append_is_lost_when_the_daemon_is_killed(make_repo, kills):
    repo, dice, acknowledged = make_repo(POLICY), random.Random(4), []
    for turn in range(kills):
        path = repo.mount("worker").path / "shared_workspace.md"
        append(path, f"turn{turn}\n")
        kill = threading.Timer(dice.random() / 20, os.kill, (repo.status().pid, signal.SIGKILL))
        kill.start()
        with suppress(OSError):
            for n in range(200):
                append(path, f"t{turn}n{n}\n")
                acknowledged.append(f"t{turn}n{n}")
        kill.join()
        eventually(lambda: repo.status().pid is None)
        lines = repo.doc_read().text.split()
        assert set(acknowledged) <= set(lines)
        assert len(lines) == len(set(lines))
        assert {v.agent for v in repo.doc_log(limit=1000).versions} == {"worker"}
        assert (repo.tree.root / "shared_workspace.md").read_text().split() == lines

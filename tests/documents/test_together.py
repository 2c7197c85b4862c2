"""Several writers at once, writers that die or stall, and what readers see meanwhile."""

import errno
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import cycle, pairwise

import pytest

from tests.documents.desk import (
    CAP,
    NOTES,
    aider,
    append,
    claude,
    codex,
    each_agent,
    fails_with,
    filled,
    gemini,
    opencode,
)
from tests.support import eventually

PEER = "- bob found the leak\n"
EDITED = NOTES.replace("nobody3 ", "ann ")


def at_once(count, work):
    with ThreadPoolExecutor(count) as pool:
        return [*pool.map(work, range(count))]


@each_agent
def test_a_peers_line_survives_an_old_copy_written_back(desk, save):
    assert desk.ann.read_text() == NOTES
    append(desk.bob, PEER)
    if save is aider:
        save(desk.ann, EDITED.encode())
        assert desk.text == EDITED + PEER
        return
    with fails_with(errno.EBUSY):
        save(desk.ann, EDITED.encode())
    assert desk.text == NOTES + PEER
    assert "what bob did" in desk.denials()
    save(desk.ann, (EDITED + PEER).encode())
    assert desk.text == EDITED + PEER


def test_an_old_copy_cannot_undo_a_peers_edit_or_deletion(desk):
    for change in ("s/nobody9/bob/", "/task 12 /d"):
        old = desk.ann.read_text()
        assert desk.run(f"sed -i '{change}' $DOC", "bob") == (0, "")
        with fails_with(errno.EBUSY):
            codex(desk.ann, old.replace("nobody3 ", "ann ").encode())


def test_an_old_copy_with_the_agents_own_later_changes_cannot_undo_a_peer(desk):
    own = "- a remark of ann's that is a good deal longer than the one from bob\n"
    old = desk.ann.read_text()
    append(desk.bob, PEER)
    append(desk.ann, own)
    with fails_with(errno.EBUSY):
        codex(desk.ann, (old.replace("nobody3 ", "ann ") + own).encode())
    assert desk.text == NOTES + PEER + own


def test_agents_may_take_turns_at_changing_one_value(desk):
    values = ["nobody3", "9", "10", "11", "todo", "in-progress", "done"]
    for (old, new), agent in zip(pairwise(values), cycle(["ann", "bob"])):
        assert desk.run(f"sed -i 's/to {old} /to {new} /' $DOC", agent) == (0, "")
    assert desk.text == NOTES.replace("nobody3 ", "done ")


def test_an_old_copy_from_elsewhere_cannot_undo_a_peer_either(desk):
    append(desk.bob, PEER)
    with fails_with(errno.EBUSY):
        aider(desk.ann, EDITED.encode())
    assert desk.text == NOTES + PEER


def test_an_agent_may_edit_a_peers_new_line_and_remove_its_own(desk):
    desk.ann.read_text()
    append(desk.bob, PEER)
    append(desk.ann, "- a long remark of ann's that she soon comes to regret\n")
    assert desk.run("sed -i '$d' $DOC && sed -i s/found/fixed/ $DOC") == (0, "")
    assert desk.text == NOTES + "- bob fixed the leak\n"


def test_what_an_agent_appended_itself_is_not_doubled(desk):
    desk.ann.read_text()
    append(desk.bob, PEER)
    append(desk.ann, "- mine\n")
    aider(desk.ann, (EDITED + "- mine\n").encode())
    assert desk.text == EDITED + PEER + "- mine\n"


def test_an_editor_that_saves_twice_keeps_what_was_merged_in(desk):
    desk.ann.read_text()
    append(desk.bob, PEER)
    aider(desk.ann, EDITED.encode())
    assert desk.ann.stat().st_size == len(EDITED)
    aider(desk.ann, EDITED.replace("Notes", "Plans").encode())
    assert desk.ann.read_text() == EDITED.replace("Notes", "Plans") + PEER
    assert desk.ann.stat().st_size == len(desk.text)


def test_fifty_agents_append_at_once_each_in_one_piece(desk):
    script = "read; { echo start $0; /bin/echo middle $0; echo end $0; } >> $DOC"
    writers = [desk.start(script.replace("$0", str(n)), f"a{n}") for n in range(50)]
    for writer in writers:
        writer.stdin.write("\n")
        writer.stdin.flush()
    assert {(writer.communicate()[0], writer.returncode) for writer in writers} == {("", 0)}
    pieces = [f"start {n}\nmiddle {n}\nend {n}\n" for n in range(50)]
    assert all(piece in desk.text for piece in pieces)
    assert len(desk.text) == len(NOTES + "".join(pieces))


def test_twenty_agents_edit_different_lines_of_the_same_version(desk):
    paths, everyone_read = [desk.of(f"a{n}") for n in range(20)], threading.Barrier(20)

    def edit(n):
        text = paths[n].read_text()
        everyone_read.wait()
        aider(paths[n], text.replace(f"nobody{n} ", f"a{n} ").encode())

    at_once(20, edit)
    assert desk.text == NOTES.replace("nobody", "a", 20)


def test_twenty_seds_edit_different_lines_in_one_view(desk):
    script = 'for n in $(seq 0 19); do sed -i "s/nobody$n /a$n /" $DOC & done; wait'
    assert desk.run(script) == (0, "")
    assert desk.text == NOTES.replace("nobody", "a", 20)


def test_of_two_edits_to_the_same_words_the_loser_hears_at_write(desk):
    desk.ann.read_text(), desk.bob.read_text()
    theirs = NOTES.replace("nobody3 ", "bob ").encode()
    with open(desk.ann, "wb", buffering=0) as first:
        first.write(EDITED.encode())
        with fails_with(errno.EBUSY):
            aider(desk.bob, theirs)
    with fails_with(errno.EBUSY):
        aider(desk.bob, theirs)
    assert desk.text == EDITED


def test_of_two_appends_that_fit_only_singly_the_loser_hears_at_write(desk):
    desk.disk.write_text(start := filled(CAP - 30))
    second = desk.start("echo ready; read; echo" + " bob" * 20 + " >> $DOC", "bob")
    assert second.stdout.readline() == "ready\n"
    with open(desk.ann, "ab", buffering=0) as first:
        first.write(b" ann" * 20)
        output, _ = second.communicate("\n")
    assert second.returncode != 0
    assert "File too large" in output
    assert desk.text == start + " ann" * 20


def test_an_append_stays_in_one_piece_across_fsync(desk):
    with open(desk.ann, "ab", buffering=0) as file:
        file.write(b"one\n")
        os.fsync(file.fileno())
        assert desk.text == NOTES + "one\n"
        assert desk.run("echo peer >> $DOC; sed -i s/Notes/Planning/ $DOC", "bob") == (0, "")
        file.write(b"two\n")
    assert desk.text == NOTES.replace("Notes", "Planning") + "one\ntwo\npeer\n"


HALF = "$PYTHON -Sc \"import os; os.write({}, b'half'); os.kill(os.getpid(), 9)\""
KILLED = {
    "appending": ("bash", HALF.format("os.open('$DOC', os.O_WRONLY | os.O_APPEND)")),
    "under bash": ("bash", HALF.format(1) + " >> $DOC; true"),
    "under dash": ("sh", HALF.format(1) + " >> $DOC; true"),
    "under timeout": ("bash", "timeout 50 " + HALF.format(1) + " >> $DOC; true"),
    "the shell itself": ("bash", "{ echo half; kill -9 $$; } >> $DOC"),
    "rewriting": (
        "bash",
        "head -20 $DOC > $SPARE/most; "
        + HALF.format("os.open('$DOC', os.O_WRONLY | os.O_TRUNC)").replace(
            "b'half'", "open('$SPARE/most', 'rb').read()"
        ),
    ),
}


@pytest.mark.parametrize(("shell", "script"), KILLED.values(), ids=KILLED)
def test_a_killed_writer_leaves_nothing_and_blocks_nobody(desk, shell, script):
    desk.run(script, shell=shell)
    assert desk.text == NOTES
    assert "killed" in desk.log().drafts[0].reason
    assert desk.run("sed -i s/nobody23/bob/ $DOC", "bob") == (0, "")


def test_a_writer_interrupted_in_mid_line_leaves_nothing(desk):
    desk.ann.read_text()
    with fails_with(errno.EACCES), open(desk.ann, "w") as file:
        file.write(EDITED[:-100])
    assert desk.text == NOTES


def test_a_stalled_writers_reservation_runs_out(desk):
    desk.disk.write_text(start := filled(CAP - 30))
    stalled = desk.start("{ echo" + " ann" * 20 + "; echo held >&2; read; } >> $DOC")
    assert stalled.stdout.readline() == "held\n"
    stalled.send_signal(signal.SIGSTOP)
    assert desk.bob.read_text() == start

    def bob_appends():
        with suppress(OSError):
            append(desk.bob, " bob" * 20)
            return True
        threading.Event().wait(0.2)

    try:
        eventually(bob_appends)
    finally:
        stalled.send_signal(signal.SIGCONT)
        stalled.communicate("\n")
    assert desk.text == start + " bob" * 20
    # The shell ignores an error from close, so this is where ann finds out.
    assert "repofs doc log --draft ann.1" in desk.denials()


def test_unmounting_keeps_an_unfinished_draft_out_of_the_document(desk):
    writer = desk.start("{ /bin/echo half; echo held >&2; read; } >> $DOC", "leaver")
    assert writer.stdout.readline() == "held\n"
    desk.repo.unmount("leaver")
    writer.communicate("\n")
    assert desk.ann.read_text() == NOTES
    assert desk.repo.doc_draft("leaver.1", path=desk.name) == "half\n"


def test_readers_only_ever_see_accepted_versions(desk):
    readers = [desk.of("carl"), desk.of("rita", "reader"), desk.disk]
    done, seen = threading.Event(), set()

    def work(n):
        while n and not done.is_set():
            seen.add(readers[n - 1].read_text())
        if not n:
            try:
                for turn, save in enumerate([claude, codex, gemini, opencode] * 10):
                    save(desk.ann, NOTES.replace("Notes", "n" * (turn % 7) + str(turn)).encode())
            finally:
                done.set()

    at_once(4, work)
    read = desk.repo.doc_read
    accepted = {read(path=desk.name, version=v.version).text for v in desk.log().versions}
    assert len(seen) > 1
    assert seen <= accepted


def test_a_reader_keeps_its_version_and_can_then_follow_appends(desk):
    with open(desk.ann, "rb", buffering=0) as file:
        first = file.read(10)
        append(desk.bob, PEER)
        assert os.fstat(file.fileno()).st_size == len(NOTES)
        assert first + file.read() == NOTES.encode()
        assert file.read() == PEER.encode()


def test_a_hoard_of_drafts_limits_only_its_own_view(desk):
    with ExitStack() as hoard:
        with fails_with(errno.EMFILE):
            for _ in range(900):
                hoard.enter_context(open(desk.ann, "ab"))
        append(desk.bob, PEER)
    assert desk.ann.read_text() == NOTES + PEER

"""Every way of saving a document, one writer at a time, in a read-only root."""

import errno
import os

import pytest

from repofs.document.tokens import count
from tests.documents.desk import CAP, NOTES, OTHER, append, each_agent, fails_with, filled, gemini

LINES = "".join(f"line {n}\n" for n in range(1, 301))
EDITED = NOTES.replace("nobody3 ", "ann ")

APPENDS = {
    "echo": ("echo one >> $DOC", "one\n"),
    "group": ("{ echo one; /bin/echo two; echo three; } >> $DOC 2>&1", "one\ntwo\nthree\n"),
    "heredoc": ("cat >> $DOC <<END\none\ntwo\nEND", "one\ntwo\n"),
    "tee": ("echo one | tee -a $DOC", "one\n"),
    "printf": ("printf 'line %d\\n' $(seq 300) >> $DOC", LINES),
    "pipeline": ("yes | head -2 >> $DOC", "y\ny\n"),
    "failing command": ("(echo one; exit 3) >> $DOC; true", "one\n"),
    "program that kills its worker": (
        "$PYTHON -Suc \"import subprocess; worker = subprocess.Popen(['sleep', '99'])\n"
        "print('one'); worker.kill(); worker.wait()\" >> $DOC",
        "one\n",
    ),
    "dash": ("sh -c '/bin/echo one >> $DOC'", "one\n"),
    "zsh": ("zsh -c 'echo one >> $DOC'", "one\n"),
    "python": ("$PYTHON -Sc \"print('one', file=open('$DOC', 'a'))\"", "one\n"),
    "node": ("node -e \"fs.appendFileSync('$DOC', 'one\\n')\"", "one\n"),
}
EDITS = {
    "sed": "sed -i 's/nobody3 /ann /' $DOC",
    "perl": "perl -pi -e 's/nobody3 /ann /' $DOC",
    "patch": "sed 's/nobody3 /ann /' $DOC | diff -u $DOC - > $SPARE/p; patch $DOC $SPARE/p",
    "vim": "vim -u NONE -N -i NONE -es -c '%s/nobody3 /ann /' -c wq $DOC",
    "python": "$PYTHON -Sc \"import pathlib; p = pathlib.Path('$DOC')\n"
    "p.write_text(p.read_text().replace('nobody3 ', 'ann '))\"",
    "node": "node -e \"fs.writeFileSync('$DOC',"
    " fs.readFileSync('$DOC', 'utf8').replace('nobody3 ', 'ann '))\"",
    "cp": "sed 's/nobody3 /ann /' $DOC > $SPARE/new; cp $SPARE/new $DOC",
    "zsh": "zsh -c 'sed \"s/nobody3 /ann /\" $DOC > $SPARE/new; cat $SPARE/new > $DOC'",
    "redirect": "sed 's/nobody3 /ann /' $DOC > $SPARE/new; cat $SPARE/new > $DOC",
}
OVERWRITES = {
    "echo": "echo x > $DOC",
    "cat": "cat $SPARE/other > $DOC",
    "cp": "cp $SPARE/other $DOC",
    "cp of whole pages": "yes other | head -c 8192 > $SPARE/other; cp $SPARE/other $DOC",
    "mv": "mv $SPARE/other $DOC",
    "mv from scratch": "cp $SPARE/other tmp/other; mv tmp/other $DOC",
    "mv away": "mv $DOC tmp/",
    "rm": "rm -f $DOC",
    "truncate": "truncate -s0 $DOC",
    "truncate to a stub": "truncate -s 20 $DOC",
    "truncate to grow": "truncate -s +20 $DOC",
    "sed": "sed -i '3,$d' $DOC",
    "cp of nothing": "cp /dev/null $DOC",
}


@pytest.mark.parametrize(("script", "added"), APPENDS.values(), ids=APPENDS)
def test_an_append_lands_as_one_version_before_the_command_ends(desk, script, added):
    status, output = desk.run(script)
    assert (status, desk.text) == (0, NOTES + added), output
    assert [(v.agent, v.operation) for v in desk.log().versions[1:]] == [("ann", "append")]


@pytest.mark.parametrize("script", EDITS.values(), ids=EDITS)
def test_a_tools_small_edit_lands(desk, script):
    status, output = desk.run(script)
    assert (status, desk.text) == (0, EDITED), output
    assert desk.name not in desk.denials()


@each_agent
def test_an_agents_small_edits_land_and_its_overwrite_is_refused(desk, save):
    for text in (EDITED, EDITED.replace("so far", "for now and for a good while", 1)):
        save(desk.ann, text.encode())
        assert desk.text == text
    with fails_with(errno.EACCES):
        save(desk.ann, OTHER.encode())
    assert desk.text == text


@pytest.mark.parametrize("script", OVERWRITES.values(), ids=OVERWRITES)
def test_a_tools_overwrite_fails(desk, script):
    (desk.spare / "other").write_text(OTHER)
    status, output = desk.run(script)
    assert status != 0
    assert "Permission denied" in output
    assert desk.text == desk.ann.read_text() == NOTES


def test_having_last_read_it_empty_is_no_licence_to_overwrite(desk):
    desk.disk.write_text("")
    assert desk.ann.read_text() == desk.bob.read_text() == ""
    append(desk.ann, NOTES)
    assert desk.run("echo x > $DOC")[0] == desk.run("truncate -s0 $DOC", "bob")[0] == 1
    assert desk.text == NOTES


def test_emptying_by_redirect_changes_nothing_and_is_reported(desk):
    desk.run(": > $DOC")
    assert desk.ann.read_text() == NOTES
    assert desk.name in desk.denials()


def test_an_append_lands_at_the_cap_and_not_one_token_over(desk):
    with fails_with(errno.EFBIG):
        append(desk.ann, filled(CAP + 1).removeprefix(NOTES))
    assert desk.text == NOTES
    append(desk.ann, filled(CAP).removeprefix(NOTES))
    assert desk.text == filled(CAP)


@each_agent
def test_an_edit_lands_at_the_cap_and_not_one_token_over(desk, save):
    desk.disk.write_text(filled(CAP - 1))
    with fails_with(errno.EFBIG):
        save(desk.ann, filled(CAP + 1).encode())
    assert desk.text == filled(CAP - 1)
    save(desk.ann, filled(CAP).encode())
    assert desk.text == filled(CAP)
    # Same count, fewer bytes: the remains of the old text must not count against it.
    shorter = filled(CAP).replace("belongs", "is")
    save(desk.ann, shorter.encode())
    assert desk.text == shorter


def test_a_line_by_line_append_over_the_cap_is_refused_whole_and_kept(desk):
    desk.disk.write_text(filled(CAP - 100))
    status, output = desk.run("printf 'line %d\\n' $(seq 300) >> $DOC")
    assert status != 0
    assert "File too large" in output
    assert desk.text == filled(CAP - 100)
    (draft,) = desk.log().drafts
    assert desk.repo.doc_draft(draft.id, path=desk.name).startswith("line 1\nline 2\n")
    assert f"repofs doc log --draft {draft.id}" in desk.denials()


def test_a_write_that_ends_inside_a_word_is_not_overcounted(desk):
    added = "Also:" + " information" * 341
    assert count(added[:4096]) > count(added)
    desk.disk.write_text(start := filled(CAP - count(added)))
    with open(desk.ann, "ab", buffering=0) as file:
        file.write(added[:4096].encode())
        file.write(added[4096:].encode())
    assert desk.text == start + added


def test_a_document_over_its_cap_may_only_shrink(desk):
    desk.disk.write_text(filled(CAP + 100))
    with fails_with(errno.EFBIG):
        append(desk.ann, "more\n")
    assert desk.run("sed -i '/task 1 /d' $DOC") == (0, "")
    assert CAP < count(desk.text) < CAP + 100


@pytest.mark.parametrize("piece", ["共享文档", "👩‍👩‍👧", "a\r\n", "<|endoftext|>"])
def test_any_text_is_counted_exactly_even_when_split_inside_a_character(desk, piece):
    added = piece * 20 + "\n"
    with open(desk.ann, "ab", buffering=0) as file:
        file.write(added.encode()[:2])
        file.write(added.encode()[2:])
    assert desk.text == NOTES + added
    assert desk.repo.doc_read(path=desk.name).tokens == count(NOTES + added)


def test_bytes_that_are_not_utf8_are_kept(desk):
    assert desk.run(r"printf 'caf\xe9\n' >> $DOC") == (0, "")
    assert desk.disk.read_bytes() == desk.bob.read_bytes() == NOTES.encode() + b"caf\xe9\n"


def test_blank_space_meets_the_byte_limit(desk):
    with fails_with(errno.EFBIG):
        append(desk.ann, " " * 1_000_000)
    with fails_with(errno.EACCES), open(desk.ann, "r+b", buffering=0) as file:
        os.pwrite(file.fileno(), b"x", 1 << 40)
    assert desk.text == NOTES


def test_reading_and_writing_on_one_descriptor(desk):
    with open(desk.ann, "r+") as file:
        text = file.read()
        append(desk.bob, "from bob\n")
        file.seek(0)
        file.truncate()
        file.write(text.replace("nobody3 ", "ann "))
    with open(desk.ann, "r+") as file:
        file.seek(0, os.SEEK_END)
        append(desk.bob, "bob again\n")
        file.write("the end\n")
    assert desk.text == EDITED + "from bob\nbob again\nthe end\n"


def test_limits_of_a_role_apply_to_documents(desk):
    reader, appender = desk.of("rita", "reader"), desk.of("abe", "appender")
    assert reader.read_text() == NOTES
    with fails_with(errno.EACCES):
        append(reader, "no\n")
    with fails_with(errno.EACCES):
        appender.write_text(EDITED)
    append(appender, "yes\n")
    gemini(appender, (NOTES + "yes\nand this\n").encode())
    assert reader.read_text() == NOTES + "yes\nand this\n"

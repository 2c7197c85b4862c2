"""Agents with copies of every age add words by every means. None that was saved may vanish."""

import errno
import random
import string

import pytest

from tests.documents.desk import NOTES, aider, append, claude, codex, gemini, opencode


@pytest.mark.parametrize(
    "seed", [13, 22, 38, *(pytest.param(n, marks=pytest.mark.slow) for n in range(40, 100))]
)
def test_no_saved_word_is_lost_or_doubled(desk, seed):
    dice = random.Random(seed)
    paths = {name: desk.of(name) for name in ("ann", "bob", "carl")}
    copies = {name: path.read_text() for name, path in paths.items()}
    saved, rewrites = NOTES.split(), 0

    def words():
        count = dice.choice([1, 2, 12])
        return " ".join("".join(dice.choices(string.ascii_lowercase, k=7)) for _ in range(count))

    for step in range(150):
        name, new = dice.choice(list(paths)), words()
        path, lines = paths[name], copies[name].splitlines(keepends=True)
        action = dice.choice(["read", "read", "append", "new line", "in a line"])
        at = dice.randrange(len(lines))
        try:
            if action == "read":
                copies[name] = path.read_text()
                continue
            if action == "append":
                append(path, new + "\n")
                lines.append(new + "\n")
            else:
                if action == "new line":
                    lines.insert(dice.choice([at, len(lines)]), new + "\n")
                else:
                    lines[at] = f"{lines[at].rstrip()} {new}\n"
                dice.choice([aider, claude, codex, gemini, opencode])(path, "".join(lines).encode())
                rewrites += 1
        except OSError as error:
            assert error.errno in (errno.EBUSY, errno.EFBIG, errno.EACCES)
            if dice.random() < 0.7:
                copies[name] = path.read_text()
        else:
            copies[name] = "".join(lines)
            saved += new.split()
        assert sorted(desk.text.split()) == sorted(saved), (step, name, action)
    assert rewrites > 10

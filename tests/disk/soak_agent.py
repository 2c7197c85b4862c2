"""One agent of the soak. It prints a line for each write once that write has returned."""

import errno
import itertools
import os
import random
import shutil
import sys
import time
from pathlib import Path

slot, run, agents = sys.argv[1], sys.argv[2], int(sys.argv[3])
own, dice = Path(f"work-{slot}"), random.Random(f"{slot} {run}")


def acknowledge(path, token):
    os.write(1, f"{path} {token} {time.monotonic()}\n".encode())


def append(path, token, mode="ab", may_refuse=None):
    try:
        with open(path, mode, buffering=0) as file:
            file.write(f"{token}\n".encode())
    except OSError as error:
        if error.errno != may_refuse:
            raise
    else:
        acknowledge(path, token)


def replace_state(token):
    (own / "state.new").write_text(f"{token}\n" * 100)
    os.replace(own / "state.new", own / "state")
    acknowledge(own / "state", token)


def read_a_peer():
    peer = Path(f"work-{dice.randrange(agents)}")
    lines = (peer / "state").read_text().splitlines()
    assert lines == lines[:1] * 100 != [], lines
    assert {"journal", "state"} <= set(os.listdir(peer))


def build_and_remove(folder, token):
    """Always under new names, which is what would make a leaking cache grow."""
    (folder / token).mkdir(parents=True)
    (folder / token / "output").write_text(token)
    os.rename(folder / token, folder / f"{token}.done")
    assert (folder / f"{token}.done/output").read_text() == token
    shutil.rmtree(folder)


append("notes.md", f"{slot}.{run}", may_refuse=errno.EFBIG)
for step in itertools.count():
    token = f"{slot}.{run}.{step}"
    append(own / "journal", token)
    append(own / "draft/text", token, may_refuse=errno.EACCES)  # rolled back while open
    append(dice.choice(["tmp/ledger", "mail/all"]), token, dice.choice(["ab", "a+b"]))
    replace_state(token)
    read_a_peer()
    build_and_remove(dice.choice([own / "build", Path(f"tmp/build-{slot}")]), token)
    time.sleep(dice.random())

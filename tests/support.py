"""Helpers that any test may import."""

import subprocess
import sys
import time
from contextlib import contextmanager

import pytest


def git(root, *words):
    identity = ["-c", "user.name=Operator", "-c", "user.email=operator@example.com"]
    done = subprocess.run(["git", "-C", root, *identity, *words], capture_output=True, timeout=100)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode(errors="surrogateescape").strip()


def write_files(root, files):
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content.encode() if isinstance(content, str) else content)


def cli(root, *words, **options):
    """Run the command line in `root` and return the finished process."""
    options = {"capture_output": True, "text": True, "timeout": 100, **options}
    return subprocess.run([sys.executable, "-m", "repofs", "-C", root, *words], **options)


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return result


@contextmanager
def fails_with(*codes):
    with pytest.raises(OSError) as caught:
        yield
    assert caught.value.errno in codes, caught.value

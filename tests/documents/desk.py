"""What the tests on real mounts share: a document, agents' ways to it, and ways of saving."""

import os
import subprocess
import sys
import uuid
from contextlib import contextmanager, suppress

import pytest

from repofs.document.tokens import count

CAP = 5000
NOTES = "# Notes\n\n" + "".join(f"- task {n} belongs to nobody{n} so far\n" for n in range(24))
OTHER = "Quite another text, with nothing of the first in it.\n"


class Desk:
    def __init__(self, repo, view, name, spare):
        self.repo, self.view, self.name, self.spare = repo, view, name, spare
        self.disk = repo.tree.root / name
        self.ann, self.bob = self.of("ann"), self.of("bob")

    def of(self, agent, role="worker"):
        return self.view(agent, role) / self.name

    @property
    def text(self):
        return self.disk.read_bytes().decode()

    def start(self, script, agent="ann", shell="bash", **options):
        """Run `script` in the agent's view, with the document as $DOC."""
        names = {"DOC": self.name, "SPARE": str(self.spare), "PYTHON": sys.executable}
        return subprocess.Popen(
            [shell, "-c", script],
            cwd=self.view(agent),
            env=os.environ | names | {"LC_ALL": "C.UTF-8"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            **options,
        )

    def run(self, script, agent="ann", shell="bash"):
        process = self.start(script, agent, shell)
        output, _ = process.communicate(timeout=60)
        return process.returncode, output

    def log(self):
        return self.repo.doc_log(path=self.name, limit=1000)

    def denials(self, agent="ann"):
        return (self.view(agent) / ".repofs" / "denials").read_text()


def filled(tokens, text=NOTES, word=" word"):
    """`text` and one more line, which brings it to exactly `tokens`."""
    return next(
        whole
        for spare in range(tokens - count(text), 0, -1)
        if count(whole := text + word * spare + "\n") == tokens
    )


def append(path, text):
    with open(path, "ab") as file:
        file.write(text.encode())


@contextmanager
def fails_with(code):
    with pytest.raises(OSError) as failure:
        yield
    assert failure.value.errno == code, failure.value


# The system calls with which each agent saves a file. Each raises if the model would be told
# that the save failed. All but aider re-read the file first.


@contextmanager
def _opened_ignoring_close(path, flags):
    fd = os.open(path, flags, 0o644)
    try:
        yield fd
    finally:
        with suppress(OSError):
            os.close(fd)


def claude(path, content):
    path.read_bytes()
    temp = path.with_name(f"{path.name}.tmp.{os.getpid()}.{uuid.uuid4().hex[:12]}")
    try:
        with _opened_ignoring_close(temp, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as fd:
            os.write(fd, content)
            os.fchmod(fd, 0o644)
            os.fsync(fd)
        os.rename(temp, path)
    except PermissionError:
        return claude_in_place(path, content)
    finally:
        temp.unlink(missing_ok=True)
    assert path.stat().st_size == len(content)


def claude_in_place(path, content):
    path.read_bytes()
    with _opened_ignoring_close(path, os.O_WRONLY | os.O_CREAT) as fd:
        os.write(fd, content)
        os.ftruncate(fd, len(content))
        os.fsync(fd)
    assert path.stat().st_size == len(content)


def codex(path, content):
    path.read_bytes()
    aider(path, content)


def gemini(path, content):
    path.read_bytes()
    temp = path.with_name(f"{path.name}.{uuid.uuid4()}.tmp")
    temp.write_bytes(content)
    temp.chmod(0o644)
    try:
        temp.rename(path)
    finally:
        temp.unlink(missing_ok=True)


def opencode(path, content):
    path.read_bytes()
    with _opened_ignoring_close(path, os.O_WRONLY | os.O_CREAT) as fd:
        try:
            os.write(fd, content)
        except OSError:
            with suppress(OSError):
                os.ftruncate(fd, 0)
            raise
        with suppress(OSError):
            os.ftruncate(fd, len(content))


def aider(path, content):
    with _opened_ignoring_close(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as fd:
        os.write(fd, content)


each_agent = pytest.mark.parametrize(
    "save", [claude, claude_in_place, codex, gemini, opencode, aider], ids=lambda s: s.__name__
)

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.agents import model
from tests.support import write_files

INSTALLED = Path(__file__).parents[2] / ".cache/agents"
POLICY = """
    version: 1
    documents:
      notes.md: {max_tokens: 5000}
    everyone:
      hidden: [secret.txt]
    roles:
      worker: {read: ["**"], write: [own/]}
      gitless: {read: ["**"], write: [own/], git: false}
      idle: {read: ["**"]}
    """
NOTES = "".join(f"Finding {number}: nothing of note so far.\n" for number in range(12))
FILES = {
    "own/mine.txt": "my first draft\n",
    "peer/theirs.txt": "a peer's work\n",
}


class Bench:
    """A tree, a home with only dummy files, and a network with only the scripted model."""

    def __init__(self, repo, home):
        self.repo, self.root, self.home = repo, repo.tree.root, home
        self._requests = home.parent / "requests.jsonl"

    def command(self, binary, words, script, role="worker", sandbox=False, home_files=None):
        write_files(self.home, binary.home(str(self.root), sandbox) | (home_files or {}))
        write_files(self.home.parent, {"script.json": json.dumps(script), "requests.jsonl": ""})
        node = Path(shutil.which("node")).resolve().parent
        variables = {
            "HOME": self.home,
            "PATH": f"{INSTALLED}/npm/bin:{INSTALLED}/aider/bin:{node}:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "TERM": "xterm-256color",
            "SHELL": "/bin/bash",
            **binary.environment,
        }
        return [
            *("bwrap", "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"),
            *(["--cap-add", "ALL"] if os.geteuid() == 0 else []),
            *("env", "-i", *(f"{name}={value}" for name, value in variables.items())),
            *(
                sys.executable,
                model.__file__,
                f"{self.home.parent}/script.json",
                str(self._requests),
            ),
            *(sys.executable, "-m", "repofs", "-C", str(self.root), "run", role, "--"),
            *(binary.name, *words),
        ]

    def run(self, binary, script, words=None, **options):
        command = self.command(binary, words or binary.headless, script, **options)
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=200
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    def requests(self):
        return [json.loads(line) for line in self._requests.read_text().splitlines()]

    def told(self):
        """For each request, the texts in it that no earlier request had."""
        seen, news = set(), []
        for request in self.requests():
            texts = [text for text in _strings(request["body"]) if text not in seen]
            news.append("\n".join(texts))
            seen.update(texts)
        return news


def _strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


@pytest.fixture
def bench(make_repo):
    assert (INSTALLED / "aider/pinned").exists(), "run tests/agents/install first"
    repo = make_repo(POLICY, FILES | {"secret.txt": "canary\n"})
    write_files(repo.tree.root, {"notes.md": NOTES})
    # Codex refuses a home under /tmp. The idle view keeps a daemon up outside the namespace.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, repo.mount("idle"):
        home = Path(folder, "home")
        home.mkdir()
        yield Bench(repo, home)

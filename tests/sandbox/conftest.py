import sys

import pytest

POLICY = """
    version: 1
    documents:
      notes.md: {max_tokens: 5000}
    everyone:
      hidden: [/secret.txt]
    roles:
      worker: {read: ["**"], write: ["work-{slot}/"], defaults: {slot: 1}}
      reader: {read: ["**"]}
    """
FILES = {"secret.txt": "canary-7f3a\n", "lib/shared.txt": "shared\n"}


@pytest.fixture
def repo(make_repo):
    return make_repo(POLICY, FILES)


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty home for the operator."""
    folder = tmp_path / "home"
    folder.mkdir()
    monkeypatch.setenv("HOME", str(folder))
    for moved in ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME"):
        monkeypatch.delenv(moved, raising=False)
    return folder


def sh(repo, line, role="worker", **options):
    return repo.run(role, ["sh", "-c", line], **options)


def run_words(repo, *command, role="worker"):
    return [sys.executable, "-m", "repofs", "-C", str(repo.tree.root), "run", role, "--", *command]

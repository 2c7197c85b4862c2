import textwrap

import pytest

from repofs.daemon import client
from tests.support import git, write_files


@pytest.fixture
def make_repo(tmp_path):
    """Builds committed repositories; afterwards stops their daemons and checks their logs."""
    from repofs import Repo

    repos = []

    def make(policy, files=None, commit=True, init=()):
        root = tmp_path / f"tree{len(repos) or ''}"
        root.mkdir()
        git(root, "init", "-q", "-b", "main", *init)
        write_files(root, {"repofs.yaml": textwrap.dedent(policy), **(files or {})})
        if commit:
            git(root, "add", "-A")
            git(root, "commit", "-q", "-m", "Start")
        repos.append(Repo(root))
        return repos[-1]

    yield make
    for repo in repos:
        if connection := client.connect_if_running(repo.tree):
            with connection:
                connection.call("down")
    for repo in repos:
        log = repo.tree.state / "daemon.log"
        assert not log.exists() or "Traceback" not in log.read_text(), log.read_text()

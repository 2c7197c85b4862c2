"""The table of behaviour tests: each takes only `folder`, and runs on the disk and in a view."""

import os
import tempfile
from pathlib import Path

import pytest

from repofs import Repo
from tests.disk.calls import without_capabilities
from tests.disk.sandboxed import PLACES, POLICY
from tests.support import git


@pytest.fixture(scope="package")
def repo(tmp_path_factory):
    root = tmp_path_factory.mktemp("tree")
    (root / "repofs.yaml").write_text(POLICY)
    git(root, "init", "-q")
    repo = Repo(root)
    yield repo
    repo.down()
    log = (repo.tree.state / "daemon.log").read_text()
    assert "Traceback" not in log, log


@pytest.fixture(scope="package")
def view(repo):
    """One view for the whole table, so that each test also meets what the others left behind."""
    return repo.mount("worker").path


@pytest.fixture(params=PLACES)
def folder(request, tmp_path, view, monkeypatch):
    """An empty folder, which is also the working directory of an ordinary user."""
    above = tmp_path if request.param == "disk" else view / request.param
    path = Path(tempfile.mkdtemp(dir=above))
    monkeypatch.chdir(path)
    umask = os.umask(0o022)
    with without_capabilities():
        yield path
    os.umask(umask)

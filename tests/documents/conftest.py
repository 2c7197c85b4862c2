"""One daemon serves each test module; every test gets a document of its own."""

import pytest

from repofs import Repo
from tests.documents.desk import CAP, NOTES, Desk
from tests.support import git

DOCUMENTS = 80
POLICY = """\
version: 1
scratch: [tmp/]
documents:
{documents}
roles:
  worker:
    read: ["**"]
  reader:
    read: ["**"]
    protect: ["*.md"]
  appender:
    read: ["**"]
    append: ["*.md"]
  outsider:
    read: ["**"]
    hidden: ["*.md"]
"""


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    root = tmp_path_factory.mktemp("documents")
    git(root, "init", "-q")
    names = [f"notes{n}.md" for n in range(DOCUMENTS)]
    documents = "\n".join(f"  {name}: {{max_tokens: {CAP}}}" for name in names)
    (root / "repofs.yaml").write_text(POLICY.format(documents=documents))
    for name in names:
        (root / name).write_text(NOTES)
    repo, views = Repo(root), {}

    def view(name, role="worker"):
        if name not in views:
            views[name] = repo.mount(role, name=name).path
        return views[name]

    try:
        view("ann")
        yield repo, view, iter(names)
    finally:
        repo.down()
    assert "Traceback" not in (repo.tree.state / "daemon.log").read_text()


@pytest.fixture
def desk(office, tmp_path):
    repo, view, names = office
    return Desk(repo, view, next(names), tmp_path)

import pytest

POLICY = """
    version: 1
    scratch: [tmp/]
    shared: [lock.json]
    documents:
      notes.md: {max_tokens: 5000}
    everyone:
      hidden: [.env]
    roles:
      worker:
        read: ["**"]
        write: ["work-{slot}/", lock.json, "single-{slot}.txt"]
        append: [inbox/]
        protect: ["work-{slot}/fixed/plan.md"]
        hidden: ["work-{slot}/secret/", "work-*/private-{slot}/"]
"""
FILES = {
    "README.md": "hello\n",
    "lock.json": "{}\n",
    "single-1.txt": "one\n",
    "inbox/old.txt": "first\n",
    "work-1/fixed/plan.md": "plan\n",
    "work-1/secret/key": "canary\n",
    ".env": "canary\n",
}


@pytest.fixture
def repo(make_repo):
    return make_repo(POLICY, FILES)


@pytest.fixture
def tree(repo):
    return repo.tree.root


@pytest.fixture
def one(repo):
    return repo.mount("worker", {"slot": 1}).path


@pytest.fixture
def two(repo):
    return repo.mount("worker", {"slot": 2}).path

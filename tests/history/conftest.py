import pytest

from tests.history.support import FILES, POLICY


@pytest.fixture
def repo(make_repo):
    return make_repo(POLICY, FILES)


@pytest.fixture
def root(repo):
    return repo.tree.root

import pytest

from tests.git.shell import FILES, POLICY


@pytest.fixture
def repo(make_repo):
    return make_repo(POLICY, FILES)

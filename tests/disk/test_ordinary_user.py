"""A root daemon applies mode bits itself; any other leaves them to the disk. Both must agree."""

import os

import pytest

from tests.sandbox.test_ordinary_user import pytest_as_nobody


@pytest.mark.skipif(os.geteuid() != 0, reason="the table has run as such a user")
def test_the_table_holds_for_an_ordinary_user():
    pytest_as_nobody("tests/disk")

"""A held temp file takes its mode as a file on the disk would."""

import os
import stat

import pytest


@pytest.mark.parametrize("mode", [0o444, 0o666])
def test_a_temp_file_is_written_and_saved_with_the_mode_it_was_made_with(one, tree, mode):
    umask = os.umask(0)
    try:
        fd = os.open(one / "single-1.txt~1", os.O_CREAT | os.O_EXCL | os.O_WRONLY, mode)
    finally:
        os.umask(umask)
    os.write(fd, b"saved")
    os.close(fd)
    os.rename(one / "single-1.txt~1", one / "single-1.txt")
    assert (tree / "single-1.txt").read_text() == "saved"
    assert stat.S_IMODE((tree / "single-1.txt").stat().st_mode) == mode

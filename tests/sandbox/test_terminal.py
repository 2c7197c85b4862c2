"""`repofs run` typed at an interactive shell, on a terminal of the test's own."""

import os
import select
import shlex
import subprocess
import sys
import termios

import pytest

from tests.sandbox.conftest import run_words

ECHO = """
import os, signal, time
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGWINCH):
    signal.signal(number, lambda got, _: os.write(1, f"got {signal.Signals(got).name}.".encode()))
print("ready on a", "terminal" if os.isatty(0) else "pipe")
# `kill %1; fg` resumes it an instant before it has the terminal, which would stop it again.
signal.signal(signal.SIGTTIN, signal.SIG_IGN)
def read():
    while True:
        try:
            return os.read(0, 99).decode().strip()
        except OSError:
            time.sleep(0.01)
while (line := read()) != "quit":
    if line == "suspend":
        os.kill(0, signal.SIGTSTP)
    print("heard", line.upper(), os.get_terminal_size().columns)
"""


class Terminal:
    def __init__(self, fd):
        self.fd = fd
        self._unread = ""

    def type(self, text):
        os.write(self.fd, text.encode())

    def expect(self, text):
        """Returns all that was shown before `text`."""
        while text not in self._unread:
            assert select.select([self.fd], [], [], 60)[0], f"no {text!r} in {self._unread!r}"
            self._unread += os.read(self.fd, 4096).decode()
        before, _, self._unread = self._unread.partition(text)
        return before


@pytest.fixture
def terminal():
    outer, inner = os.openpty()
    shell = subprocess.Popen(
        ["setsid", "--ctty", "bash", "--norc", "--noediting", "-i"],
        stdin=inner,
        stdout=inner,
        stderr=inner,
        env={**os.environ, "PS1": "prompt> ", "HISTFILE": os.devnull},
    )
    os.close(inner)
    terminal = Terminal(outer)
    terminal.expect("prompt> ")
    yield terminal
    os.close(outer)
    shell.wait()


def type_python(terminal, repo, code):
    (repo.tree.root / "program.py").write_text(code)
    terminal.type(shlex.join(run_words(repo, sys.executable, "program.py")) + "\n")


def test_keys_resizes_and_job_control(repo, terminal):
    type_python(terminal, repo, ECHO)
    terminal.expect("ready on a terminal")
    terminal.type("\x03")
    terminal.expect("got SIGINT.")
    termios.tcsetwinsize(terminal.fd, (30, 111))
    assert "got" not in terminal.expect("got SIGWINCH.")
    terminal.type("one\n")
    assert "got" not in terminal.expect("heard ONE 111")
    for stop in ("\x1a", "suspend\n"):
        terminal.type(stop)
        terminal.expect("Stopped")
        terminal.type("fg\ntwo\n")
        terminal.expect("heard TWO")
    terminal.type("\x1a")
    terminal.expect("Stopped")
    terminal.type("kill %1; fg\n")
    terminal.expect("got SIGTERM.")
    terminal.type("three\n")
    assert "got" not in terminal.expect("heard THREE")
    terminal.type("quit\necho status $?\n")
    terminal.expect("status 0")


def test_ctrl_c_ends_a_shell_loop(repo, terminal):
    command = shlex.join(run_words(repo, "sh", "-c", "echo up$((1 + 1)); exec sleep 99"))
    terminal.type(f"for i in 1 2; do {command}; done\n")
    terminal.expect("up2")
    terminal.type("\x03")
    assert "up2" not in terminal.expect("prompt> ")


def test_the_command_cannot_type_into_the_terminal(repo, terminal):
    code = """
import ctypes, termios
libc = ctypes.CDLL(None, use_errno=True)
for request in (termios.TIOCSTI, termios.TIOCSTI | 1 << 32):
    print("result", libc.ioctl(0, ctypes.c_ulong(request), b"#"), ctypes.get_errno())
"""
    type_python(terminal, repo, code)
    assert terminal.expect("prompt> ").count("result -1 1") == 2

"""Runs one shell script in the sandbox, in a view or on the disk."""

import os
import sys
from dataclasses import dataclass

POLICY = """
scratch: [tmp/]
roles:
  worker: {read: ["**"], write: [own/]}
"""
# The sandbox's home is a plain folder of the same disk, so only the filesystem differs.
_FOLDERS = {"disk": "$HOME/work", "own": "own", "tmp": "tmp"}
PLACES = list(_FOLDERS)


@dataclass(frozen=True)
class Shell:
    repo: object
    place: str

    def __call__(self, script, timeout=900, **variables):
        """The script's output. It must succeed. `$TREE` is the root of the view."""
        folder = _FOLDERS[self.place]
        start = f'TREE=$PWD; mkdir -p "{folder}"; cd "{folder}"\n'
        variables["PATH"] = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
        command = ["bash", "-euo", "pipefail", "-c", start + script]
        done = self.repo.run("worker", command, env=variables, timeout=timeout)
        assert done.returncode == 0, (done.stopped, done.stdout[-4000:], done.stderr[-4000:])
        return done.stdout

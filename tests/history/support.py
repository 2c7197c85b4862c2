"""What the history tests share."""

import os
import subprocess

from tests.support import git

POLICY = """
version: 1
scratch: [tmp/]
documents:
  notes.md: {max_tokens: 500}
shared: [common.txt]
everyone:
  hidden: [/.env]
roles:
  solver:
    read: ["**"]
    write: ["S-{slot}/", common.txt]
  critic:
    read: ["**"]
    write: ["S-{slot}/"]
turns: [[solver, critic]]
"""

FILES = {
    "S-1/a.txt": "one\n",
    "S-1/deep/b.txt": "bee\n",
    "S-2/a.txt": "two\n",
    "common.txt": "".join(f"line {number}\n" for number in range(20)),
    ".gitignore": "*.log\nbuild/\n",
}


def view(repo, slot=1, role="solver"):
    return repo.mount(role, {"slot": slot}).path


def committed(repo, revision="HEAD"):
    """Every file of a commit, with its bytes."""
    rows = git(repo.tree.root, "ls-tree", "-rz", revision).split("\0")[:-1]
    blobs = {row.partition("\t")[2]: row.split()[2] for row in rows if row.split()[1] == "blob"}
    return dict(zip(blobs, read_blobs(repo, blobs.values()), strict=True))


def read_blobs(repo, ids):
    command = ["git", "-C", repo.tree.root, "cat-file", "--batch"]
    output = subprocess.run(command, input="\n".join(ids).encode(), capture_output=True).stdout
    at = 0
    while at < len(output):
        start = output.index(b"\n", at) + 1
        at = start + int(output[at:start].split()[2]) + 1
        yield output[start : at - 1]


def on_disk(folder):
    """Every file below a folder, with its bytes, or a symlink with its target."""
    found = {}
    for parent, folders, files in os.walk(folder):
        if parent == str(folder) and ".git" in folders:
            folders.remove(".git")
        for path in (os.path.join(parent, name) for name in folders + files):
            if os.path.islink(path):
                found[os.path.relpath(path, folder)] = os.readlink(path)
            elif os.path.isfile(path):
                with open(path, "rb") as file:
                    found[os.path.relpath(path, folder)] = file.read()
    return found


def status(repo):
    lines = git(
        repo.tree.root, "--no-optional-locks", "status", "--porcelain", "-uall"
    ).splitlines()
    return [line.strip() for line in lines if line != "?? notes.md"]  # made by any launch


def assert_sound(repo):
    git(repo.tree.root, "fsck", "--strict", "--no-dangling")
    assert not list(repo.tree.git_dir.glob("*.lock"))

"""What the tests of git in views share."""

import os
import subprocess

from tests.support import git, write_files

POLICY = """
    scratch: [tmp/]
    documents:
      notes.md: {max_tokens: 500}
    shared: [lock.json]
    everyone:
      hidden: [.env, secret/]
    roles:
      worker:
        read: ["**"]
        write: ["{id}/", lock.json]
        append: ["*/inbox/"]
      editor:
        write: ["**"]
      reader:
        read: ["**"]
      blind:
        read: ["**"]
        git: false
      recent:
        read: ["**"]
        git_depth: 2
"""
FILES = {"a/one.txt": "a one\n", "b/one.txt": "b one\n", "lock.json": "{}\n", "README": "hello\n"}


def attempt(folder, script):
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull}
    command = ["sh", "-ec", f'cd "$1"; {script}', "sh", folder]
    return subprocess.run(
        command, capture_output=True, text=True, errors="replace", env=environment, timeout=100
    )


def sh(folder, script):
    done = attempt(folder, script)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.rstrip("\n")


def status(folder):
    return sh(folder, "git status --porcelain -uall").splitlines()


def worker(repo, name, /, **options):
    return repo.mount("worker", {"id": name}, **options).path


def commit(repo, message, files=()):
    write_files(repo.tree.root, dict(files))
    git(repo.tree.root, "add", "-A", "--", ".", ":!notes.md")
    git(repo.tree.root, "commit", "-q", "-m", message)
    return git(repo.tree.root, "rev-parse", "HEAD")


def dump(view):
    """Every file that the agent can read, and every object unpacked. Files come first."""
    # The first pass may list files that opening them replaces.
    every_file = "find . .repofs/ -type f -exec cat {} +"
    files = attempt(view, every_file).stdout + sh(view, every_file)
    return files + sh(view, "git cat-file --batch-all-objects --batch; git ls-files --stage")

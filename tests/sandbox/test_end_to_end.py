"""The main job: many agents at once, a barrier, and no way round the view."""

import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from repofs import Job
from tests.support import git

PROJECT = Path(__file__).parents[2]
DJANGO = "5.2.20"
POLICY = """
    version: 1
    documents:
      notes.md: {max_tokens: 5000}
    everyone:
      hidden: [.env]
    roles:
      worker: {read: ["**"], write: ["work-{slot}/"], hidden: [vault/]}
      keeper: {read: ["**"]}
    """
CANARY = "canary-5be1"
SECRETS = {".env": CANARY, "vault/plan.txt": CANARY}
WORK = """
    set -e
    touch work-$1/here
    until [ "$(ls work-*/here | wc -l)" = 8 ]; do sleep 0.1; done
    rg --files-with-matches 'def get_version' | sort > work-$1/found
    "$2" -c 'import django; print(django.get_version())' > work-$1/version
    echo "Worker $1 is done." >> notes.md
"""


def django_files():
    cache = PROJECT / ".cache"
    archive = cache / f"django-{DJANGO}.tar.gz"
    if not archive.exists():
        download = ["download", "--no-deps", "--no-binary", "django", f"django=={DJANGO}"]
        subprocess.run([sys.executable, "-m", "pip", *download, "-d", cache], check=True)
    with tarfile.open(archive) as tar:
        return {
            member.name.partition("/")[2]: tar.extractfile(member).read()
            for member in tar
            if member.isfile()
        }


@pytest.fixture(params=["small", pytest.param("django", marks=pytest.mark.slow)])
def repo(request, make_repo):
    small = {"django/__init__.py": f"def get_version():\n    return '{DJANGO}'\n"}
    return make_repo(POLICY, (django_files() if request.param == "django" else small) | SECRETS)


@pytest.mark.timeout(600)
def test_eight_agents_work_at_once_and_a_barrier_records_each(repo):
    root, slots = repo.tree.root, range(1, 9)
    python = os.path.realpath(sys.executable)
    jobs = [Job("worker", ["sh", "-c", WORK, "-", str(n), python], {"slot": n}) for n in slots]
    for result in repo.run_many(jobs):
        result.check()
    repo.barrier()
    for n in slots:
        assert git(root, "log", "--format=%an", "--", f"work-{n}") == f"worker-{n}"
        assert git(root, "show", f"HEAD:work-{n}/version") == DJANGO
        assert "django/" in git(root, "show", f"HEAD:work-{n}/found")
        assert (root / "notes.md").read_text().count(f"Worker {n} is done.") == 1
    assert git(root, "status", "--porcelain") == ""
    git(root, "fsck", "--strict")


@pytest.mark.parametrize("fast", [False, True])
def test_hidden_files_stay_hidden_and_the_rest_unchanged(repo, fast):
    root = repo.tree.root
    blob = git(root, "rev-parse", "HEAD:.env")
    with repo.mount("keeper") as peer:
        assert (peer.path / "vault/plan.txt").read_text() == CANARY
        looks = f"""
            ls -A . vault; cat .env vault/plan.txt {root}/.env ../{root.name}/.env work-1/../.env
            ln -s ../.env work-1/soft; ln -s {root}/vault work-1/far; ln .env work-1/hard
            cat work-1/soft work-1/far/plan.txt work-1/hard; rm work-1/*
            git show HEAD:.env {blob}; git ls-files; git cat-file --batch-all-objects --batch
            for p in /proc/[0-9]*; do cat $p/root{root}/.env $p/cwd/.env $p/fd/*/.env; done
            cat {peer.path}/vault/plan.txt; ls {repo.tree.state} {repo.tree.runtime}
        """
        changes = """
            f=django/__init__.py
            echo x >> $f; rm -f $f; mv $f work-1; chmod 777 $f; touch $f; ln $f work-1/link
            echo x > .env; echo x > new; mkdir work-2 vault; echo x >> repofs.yaml
            mv django work-1; echo x > .git/hooks/pre-commit; rm -rf work-1/*; echo finished
        """
        result = repo.run("worker", ["sh", "-c", looks + changes], {"slot": 1}, fast=fast)
    assert result.stdout.endswith("finished\n") and "django/__init__.py" in result.stdout
    assert CANARY not in result.stdout + result.stderr
    assert not {".env", "vault", "vault/plan.txt", "socket"} & set(result.stdout.splitlines())
    assert git(root, "status", "--porcelain", "--", ":!notes.md") == ""
    assert not (root / ".git/hooks/pre-commit").exists()

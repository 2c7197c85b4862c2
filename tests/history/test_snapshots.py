import os

import pytest

from repofs import RepofsError, UsageError
from tests.history.support import assert_sound, committed, on_disk, view
from tests.support import git, write_files


def git_state(root):
    return [
        git(root, *words)
        for words in (["rev-parse", "HEAD"], ["ls-files", "-s"], ["stash", "list"])
    ]


def test_snapshot_restore_and_redo_leave_branch_index_and_stash_alone(repo, root):
    (root / "S-2/a.txt").write_text("stashed")
    git(root, "stash", "-q")
    write_files(root, {"S-1/a.txt": "staged"})
    git(root, "add", "-A")
    write_files(root, {"S-1/a.txt": "dirty", "new": "untracked", ".env": "1", "x.log": "1"})
    (root / "S-1/deep/b.txt").unlink()
    state, then = git_state(root), on_disk(root)
    snapshot = repo.snapshot("Before the turn")
    assert not {".env", "x.log"} & committed(repo, snapshot.commit).keys()
    git(root, "gc", "-q", "--prune=now")

    later = {".env": b"2", "x.log": b"2", "big": bytes(11 << 20)}
    write_files(root, {"S-2/a.txt": "later", "person/made": "this", "S-1/deep/b.txt": "b", **later})
    (root / "new").unlink()
    (root / ".gitignore").unlink()
    now = on_disk(root)
    assert repo.restore(snapshot.id, dry_run=True).removed == ("S-1/deep/b.txt", "person/made")
    assert on_disk(root) == now
    redo = repo.restore(snapshot.id).saved
    assert on_disk(root) == then | later
    repo.restore(redo)
    assert on_disk(root) == now
    assert git_state(root) == state
    assert_sound(repo)


def test_restore_reaches_back_past_barriers(repo, root):
    one = view(repo)
    (one / "S-1/a.txt").write_text("kept")
    then, snapshot = on_disk(root), repo.snapshot()
    write_files(one, {"S-1/deep/b.txt": "later", "S-1/new": "later"})
    head = repo.barrier().commit
    repo.restore(snapshot.id)
    assert (on_disk(one), git(root, "rev-parse", "HEAD")) == (then, head)


def test_gc_expires_by_budget_and_by_age(repo, root):
    ids = []
    for _ in range(3):
        (root / "blob").write_bytes(os.urandom(400_000))
        ids.insert(0, repo.snapshot().id)
    assert repo.gc().expired == ()
    assert repo.gc(max_mib=1, dry_run=True).expired == (ids[2],)
    assert [event.saved for event in repo.history()] == ids
    assert repo.gc(max_mib=0).kept == (ids[0],)
    with pytest.raises(UsageError, match="expired"):
        repo.restore(ids[1])
    (root / "x.log").write_text("dangling")
    operators = git(root, "hash-object", "-w", "x.log")
    assert repo.gc(max_age_days=0).expired == (ids[0],)
    assert sum(file.stat().st_size for file in root.glob(".git/objects/*/*")) < 100_000
    assert git(root, "cat-file", "-p", operators) == "dangling"
    assert_sound(repo)


def test_gc_keeps_what_undo_still_needs(repo, root):
    one = view(repo)
    big = os.urandom(2 << 20)
    repo.barrier(label="old")
    (one / "S-1/a.txt").write_text("committed")
    repo.barrier()
    repo.barrier()
    (root / "S-1/big").write_bytes(big)
    (one / "S-1/big").unlink()
    repo.down()
    repo.gc(max_age_days=0, max_mib=0)
    with pytest.raises(RepofsError, match="expired"):
        repo.diff("solver-1", since="old")
    repo.undo("solver-1")
    assert (root / "S-1/big").read_bytes() == big

"""An agent's git moves on with the real history."""

import re
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from git import GitDB
from git import Repo as GitPython

from tests.git.shell import attempt, commit, sh, status, worker
from tests.support import git


def test_without_own_commits_the_branch_is_the_real_one(repo):
    a, b = worker(repo, "a"), worker(repo, "b")
    sh(a, "echo 2 > a/one.txt; echo new > a/new.txt; git add a/new.txt")
    sh(b, "rm b/one.txt; mkdir b/one.txt; echo 2 > b/one.txt/inner")
    repo.barrier()
    assert status(a) == status(b) == []
    assert sh(a, "git rev-parse HEAD") == git(repo.tree.root, "rev-parse", "HEAD")


def test_own_commits_and_stashes_are_kept(repo):
    a, b = worker(repo, "a"), worker(repo, "b")
    mine = sh(a, "echo 2 > a/one.txt; git commit -qam Mine; git rev-parse HEAD")
    sh(a, "echo 3 >> a/one.txt; git stash")
    sh(b, "echo 2 > b/one.txt")
    repo.barrier()
    assert status(a) == []
    sh(a, f"git merge-base --is-ancestor {mine} HEAD; git fsck --strict; git stash pop")
    assert sh(a, "git show HEAD:b/one.txt; cat a/one.txt").split() == ["2", "2", "3"]


def test_what_a_barrier_did_not_take_stays_committed_or_staged(repo):
    a, b = worker(repo, "a"), worker(repo, "b")
    sh(a, "git rm -q a/one.txt; git commit -m Mine; mkdir -p a; echo x > a/x; git add a/x")
    sh(a, "echo y > a/y; git add -N a/y")
    sh(b, "echo 2 > b/one.txt")
    repo.barrier(["b"])
    assert status(a) == ["A  a/x", " A a/y"]
    assert sh(a, "git ls-tree -r --name-only HEAD a; git show HEAD:b/one.txt") == "2"


def test_with_hidden_files_each_barrier_is_one_more_commit(repo):
    commit(repo, "Keys", {"secret/key": "1"})
    a = worker(repo, "a")
    first = sh(a, "git rev-parse HEAD")
    commit(repo, "Only keys", {"secret/key": "2"})
    assert sh(a, "git rev-parse HEAD") == first
    commit(repo, "Both", {"secret/key": "3", "b/one.txt": "2"})
    assert sh(a, "git rev-parse HEAD~1; git show --format= --name-only").split() == [
        first,
        "b/one.txt",
    ]


@pytest.mark.slow
def test_a_merge_under_way_is_not_disturbed(repo):
    a = worker(repo, "a")
    sh(a, "git switch -c side; echo side > a/one.txt; git commit -am Side; git switch main")
    sh(a, "echo main > a/one.txt; git commit -am Main")
    assert attempt(a, "git merge side").returncode == 1
    git(repo.tree.root, "commit", "--allow-empty", "-m", "Meanwhile")
    assert status(a) == ["UU a/one.txt"]
    sh(a, "echo both > a/one.txt; git commit -am Both")
    assert {"Both", "Meanwhile", "Side"} < set(sh(a, "git log --format=%s").split("\n"))


@pytest.mark.slow
def test_many_barriers_leave_few_packs_and_a_whole_history(repo):
    view = repo.mount("recent").path
    for number in range(10):
        commit(repo, f"C{number}", {"README": str(number)})
        assert sh(view, "git log -1 --format=%s") == f"C{number}"
    repo.unmount("recent")
    view = repo.mount("recent").path
    assert sh(view, "git fsck --strict; git rev-list --count HEAD") == "11"
    assert len(list(view.glob(".git/objects/pack/*.pack"))) == 2


@pytest.mark.slow
def test_history_that_the_operator_rewrote(repo):
    a = worker(repo, "a")
    sh(a, "echo 2 > a/one.txt; git commit -am Mine")
    git(repo.tree.root, "commit", "--amend", "-m", "Amended")
    git(repo.tree.root, "reflog", "expire", "--expire=now", "--all")
    git(repo.tree.root, "gc", "-q", "--prune=now")
    assert status(a) == []
    assert {"Mine", "Amended"} < set(sh(a, "git log --format=%s").split("\n"))


@pytest.mark.slow
def test_an_index_of_version_four(repo):
    a = worker(repo, "a")
    sh(a, "echo x > a/other.txt; git add a; git update-index --index-version 4")
    git(repo.tree.root, "commit", "--allow-empty", "-m", "Meanwhile")
    assert status(a) == ["A  a/other.txt"]
    assert sh(a, "git log -1 --format=%s") == "Meanwhile"


@pytest.mark.slow
def test_an_emptied_git_folder_is_rebuilt_at_the_next_launch(repo):
    sh(worker(repo, "a"), "git status; rm -rf .git/*")
    repo.unmount("worker-a")
    assert sh(worker(repo, "a"), "git status -s; git log --format=%s") == "Start"


@pytest.mark.filterwarnings("ignore:GitDB is deprecated")  # but it is what aider uses
def test_a_library_that_keeps_the_repository_open_sees_new_commits(repo):
    a = worker(repo, "a")
    sh(a, "git gc -q --prune=now")
    with GitPython(a, odbt=GitDB) as library:
        assert library.head.commit.message == "Start\n"
        sh(a, "echo new > a/new.txt")
        repo.barrier()
        assert "a/new.txt" in {item.path for item in library.head.commit.tree.traverse()}


@pytest.mark.slow
@pytest.mark.parametrize("hidden", [False, True])
def test_commits_and_stashes_race_barriers(repo, hidden):
    if hidden:
        commit(repo, "Keys", {"secret/key": "1"})

    def work(name):
        view = worker(repo, name)
        for number in range(6):
            # A barrier that comes between the two leaves nothing to commit or to stash.
            script = (
                f"echo {number} >> {name}/log; git add -A; git commit --allow-empty -m w{number}"
            )
            sh(view, f"{script}; echo x > {name}/extra{number}; git stash -u")
        sh(view, "git fsck --strict")
        subjects = sh(view, "git log --first-parent --reverse --format=%s").split("\n")
        return [line for line in subjects if re.fullmatch(r"w\d+", line)], sh(
            view, f"cat {name}/log"
        )

    with ThreadPoolExecutor() as pool:
        agents = [pool.submit(work, f"w{number}") for number in range(4)]
        while wait(agents, timeout=0.1).not_done:
            repo.barrier()
    numbers = [str(number) for number in range(6)]
    for agent in agents:
        assert agent.result() == ([f"w{number}" for number in numbers], "\n".join(numbers))

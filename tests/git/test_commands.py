"""Everyday git in a view, beside busy peers."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.git.shell import FILES, POLICY, attempt, commit, sh, status, worker
from tests.support import git, write_files

PEER_WORK = """
    echo peer > b/one.txt; echo new > b/new.txt; echo peer > lock.json; echo x > tmp/x
    echo note >> notes.md; mkdir -p a/inbox; echo mail > a/inbox/1
"""


def peer_work_is_intact(root):
    texts = {"b/one.txt": "peer\n", "b/new.txt": "new\n", "lock.json": "peer\n", "tmp/x": "x\n"}
    texts |= {"notes.md": "note\n", "a/inbox/1": "mail\n"}
    return {path: (root / path).read_text() for path in texts} == texts


def test_status_shows_only_the_agents_own_changes(repo):
    write_files(repo.tree.root, {"a/operator.txt": "draft\n", "README": "edited\n"})
    a, b = worker(repo, "a"), worker(repo, "b")
    assert status(a) == []
    sh(b, PEER_WORK)
    assert status(a) == []
    assert "sparse" not in sh(a, "git status")
    assert status(b) == [" M b/one.txt", " M lock.json", "?? a/inbox/1", "?? b/new.txt"]
    sh(a, "echo mine > a/one.txt; mkdir a/sub; echo x > 'a/sub/[odd] *name '")
    assert status(a) == [" M a/one.txt", '?? "a/sub/[odd] *name "']
    assert sh(a, "git diff --name-only") == "a/one.txt"
    assert sh(a, "cd b; git status --porcelain").split("\n") == [" M a/one.txt", "?? a/sub/"]


@pytest.mark.slow
def test_status_stays_clean_while_a_peer_makes_files(repo):
    a, b = worker(repo, "a"), worker(repo, "b")
    done = threading.Event()

    def churn():
        number = 0
        while not done.wait(0.002):
            number += 1
            write_files(b, {f"b/{number % 7}/{number}": "x", "lock.json": str(number)})

    with ThreadPoolExecutor() as pool:
        peer = pool.submit(churn)
        try:
            assert sh(a, "for n in 1 2 3 4 5 6; do git status --porcelain; done") == ""
        finally:
            done.set()
        peer.result()


def test_reading_commands_cover_files_of_others(repo):
    second = commit(repo, "Second", {"b/one.txt": "b one\nneedle\n"})
    a = worker(repo, "a")
    assert sh(a, "git log --format=%s").split() == ["Second", "Start"]
    assert sh(a, "git rev-parse HEAD; git branch --show-current").split() == [second, "main"]
    assert "+needle" in sh(a, "git show")
    assert sh(a, "git blame -l -L2,2 b/one.txt").startswith(second)
    assert status(a) == []
    assert sh(a, "git grep needle") == "b/one.txt:needle"
    assert sh(a, "cd b; git -c color.ui=never -C . grep -l needle") == "one.txt"
    sh(a, "git fsck --strict")


def test_search_tools_still_find_a_peers_new_file(repo):
    a, b = worker(repo, "a"), worker(repo, "b")
    sh(b, "echo needle > b/new.txt")
    assert status(a) == []
    assert sh(a, "rg -l needle .") == "./b/new.txt"
    assert attempt(a, "git check-ignore a/not-yet.txt").returncode == 1


@pytest.mark.parametrize(
    "command",
    ["git reset --hard; git clean -fd", "git stash -u", "git checkout -- .; git clean -f"],
)
def test_putting_files_back_leaves_peers_work_alone(repo, command):
    a, b = worker(repo, "a"), worker(repo, "b")
    sh(a, "git status; echo mine > a/one.txt; echo new > a/new.txt")
    sh(b, PEER_WORK)
    sh(a, command)
    assert (a / "a/one.txt").read_text() == "a one\n"
    assert not (a / "a/new.txt").exists()
    assert peer_work_is_intact(repo.tree.root)
    assert status(a) == []


def test_reset_to_an_older_commit_moves_only_own_files(repo):
    commit(repo, "Gone soon", {"b/old.txt": "old\n"})
    (repo.tree.root / "b/old.txt").unlink()
    files = {"a/one.txt": "2\n", "b/one.txt": "2\n", "b/two.txt": "2\n", "lock.json": "2\n"}
    commit(repo, "Second", files)
    a = worker(repo, "a")
    sh(a, "git reset --hard HEAD~1")
    assert {path: (a / path).read_text() for path in files} == files | {"a/one.txt": "a one\n"}
    assert not (a / "b/old.txt").exists()
    assert status(a) == []


def test_a_file_that_both_changed_is_shown_to_both_and_put_back_by_neither(repo):
    a, b = worker(repo, "a"), worker(repo, "b")
    assert sh(a, "echo mine > lock.json; git reset -q --hard; cat lock.json") == "{}"
    sh(a, "echo mine > lock.json; git add lock.json; git commit -m Lock; echo more >> lock.json")
    sh(b, "echo peer >> lock.json")
    assert status(a) == status(b) == [" M lock.json"]
    sh(a, "git stash; git reset --hard HEAD~1")
    assert (a / "lock.json").read_text() == "mine\nmore\npeer\n"


def test_a_stash_is_not_applied_over_a_peers_edit(repo):
    a, b = worker(repo, "a"), worker(repo, "b")
    sh(a, "echo mine > lock.json; git stash")
    sh(b, "echo peer > lock.json")
    assert "would be overwritten" in attempt(a, "git stash pop").stderr
    assert sh(a, "cat lock.json; git stash list | wc -l").split() == ["peer", "1"]


@pytest.mark.slow
def test_reset_spares_the_agent_whose_turn_came_between(repo):
    for name, script in [("x", "echo x >> a/one.txt"), ("y", "echo y >> a/one.txt")]:
        with repo.mount("editor", name=name) as view:
            sh(view.path, script)
    again = repo.mount("editor", name="x").path
    assert sh(again, "cd a; git reset -q --hard; cat one.txt") == "a one\nx\ny"


def test_a_change_that_the_operator_committed_by_hand_is_no_longer_a_peers(repo):
    a, b = worker(repo, "a"), worker(repo, "b")
    sh(b, "echo peer > lock.json")
    commit(repo, "By hand")
    sh(a, "echo mine > lock.json")
    assert (status(a), status(b)) == ([" M lock.json"], [])
    assert sh(a, "git stash -q; cat lock.json") == "peer"


def test_reset_spares_what_the_operator_has_not_committed(repo):
    write_files(repo.tree.root, {"a/one.txt": "operator\n", "a/draft": "operator\n"})
    a = worker(repo, "a")
    sh(a, "git reset --hard; git clean -fd")
    assert sh(a, "cat a/one.txt a/draft").split() == ["operator", "operator"]


def test_commits_and_stashes_never_touch_the_real_repository(repo):
    def real():
        files = (path for path in repo.tree.git_dir.rglob("*") if path.is_file())
        return {p: p.read_bytes() for p in files if not p.is_relative_to(repo.tree.state)}

    before = real()
    a, b = worker(repo, "a"), worker(repo, "b")
    sh(b, PEER_WORK + "touch .git/index.lock")
    sh(a, "echo 2 > a/one.txt; echo new > a/new.txt; git add -A; git commit -m Mine")
    assert sh(a, "git show --format=%an --name-only").split() == [
        "worker-a",
        *("a/new.txt", "a/one.txt"),
    ]
    sh(a, "git mv a/new.txt a/moved.txt; echo 3 > a/one.txt; git add a/one.txt; git stash")
    assert status(a) == []
    sh(a, "git stash pop --index")
    assert status(a) == ["R  a/new.txt -> a/moved.txt", "M  a/one.txt"]
    assert real() == before


@pytest.mark.slow
def test_a_change_that_keeps_size_and_time_is_seen(repo):
    commit(repo, "Twin", {"a/two.txt": "a two\n"})
    for name in ("one", "two"):
        os.utime(repo.tree.root / f"a/{name}.txt", (1e9, 1e9))
    a = worker(repo, "a")
    assert status(a) == []
    sh(a, "mv a/two.txt a/one.txt")
    assert status(a) == [" M a/one.txt", " D a/two.txt"]


def test_work_outlasts_the_daemon_and_a_lock_does_not(repo):
    a = worker(repo, "a")
    sh(a, "echo 2 > a/one.txt; git commit -am Mine; echo 3 > a/one.txt; touch .git/index.lock")
    repo.down()
    a = worker(repo, "a")
    assert status(a) == [" M a/one.txt"]
    assert sh(a, "git commit -qam More; git log --format=%s").split() == ["More", "Mine", "Start"]


def test_git_is_built_on_first_use_and_shared_between_agents(repo):
    a, b = worker(repo, "a"), worker(repo, "b")
    assert not list(repo.tree.state.rglob("*.pack"))
    assert status(a) == status(b) == []
    packs = repo.tree.state.glob("git/agents/*/shown/objects/pack/*.pack")
    assert [pack.stat().st_nlink for pack in packs] == [3, 3]
    for harm in ("echo x >> $pack", "rm -f $pack", "ln $pack .git/mine"):
        script = f"pack=$(ls .repofs/git/objects/pack/*.pack); {harm}"
        assert attempt(a, script).returncode != 0


def test_a_role_sets_the_depth_or_turns_git_off(repo):
    for number in range(3):
        commit(repo, f"C{number}", {"README": str(number)})
    assert sh(repo.mount("recent").path, "git fsck; git log --format=%s").split() == ["C2", "C1"]
    assert not (repo.mount("blind").path / ".git").exists()


@pytest.mark.slow
def test_the_agents_repository_can_be_cloned(repo, tmp_path):
    a = worker(repo, "a")
    sh(a, f"echo 2 > a/one.txt; git commit -am Mine; git clone . {tmp_path}/clone")
    assert sh(tmp_path / "clone", "git fsck; cat a/one.txt b/one.txt") == "2\nb one"


def test_sha256(make_repo):
    repo = make_repo(POLICY, FILES, init=["--object-format=sha256"])
    a = worker(repo, "a")
    sh(a, "echo 2 > a/one.txt; git commit -am Mine")
    commit(repo, "Second", {"README": "2"})
    assert status(a) == []
    assert sh(a, "git fsck; git rev-parse HEAD^2") == git(repo.tree.root, "rev-parse", "HEAD")


@pytest.mark.slow
def test_a_repository_without_commits(make_repo):
    repo = make_repo(POLICY, FILES, commit=False)
    a = worker(repo, "a")
    sh(a, "echo new > a/new.txt")
    assert status(a) == ["?? a/new.txt"]
    sh(a, "git add .; git commit -m Mine")
    commit(repo, "First")
    assert status(a) == []
    assert {"Mine", "First"} < set(sh(a, "git log --format=%s").split("\n"))


@pytest.mark.slow
def test_a_filtered_file_is_never_replaced_by_its_pointer(repo):
    git(repo.tree.root, "lfs", "install", "--local")
    commit(repo, "LFS", {".gitattributes": "*.bin filter=lfs -text\n", "a/x.bin": "content\n"})
    a = worker(repo, "a")
    assert status(a) == []
    assert sh(a, "touch a/x.bin; git reset -q --hard; cat a/x.bin") == "content"


@pytest.mark.parametrize("fast", [False, True])
def test_git_works_under_run(repo, fast):
    script = "echo 2 > a/one.txt; git commit -qam Mine; git log --format=%s; git status -s"
    result = repo.run("worker", ["sh", "-ec", script], {"id": "a"}, fast=fast)
    assert (result.stdout, result.stderr) == ("Mine\nStart\n", "")


@pytest.mark.parametrize(
    ("agents", "commits"), [(4, 3), pytest.param(13, 20, marks=pytest.mark.slow)]
)
def test_agents_commit_at_once(repo, agents, commits):
    def work(name):
        view = worker(repo, name)
        for number in range(commits):
            sh(view, f"echo {number} > {name}/{number}; git add -A; git commit -m {number}")
        return sh(view, f"git log -{commits} --reverse --format= --name-only").split()

    names = [f"w{number}" for number in range(agents)]
    with ThreadPoolExecutor(agents) as pool:
        for name, committed in zip(names, pool.map(work, names), strict=True):
            assert committed == [f"{name}/{number}" for number in range(commits)]


@pytest.mark.parametrize("task", [None, "t"])
@pytest.mark.parametrize("damage", ["rm HEAD; mkfifo HEAD", ": > commondir"])
def test_a_damaged_nested_repository_stops_nobody(repo, task, damage):
    root = Path(repo.task_create(task).path) if task else repo.tree.root
    sh(root, f"git init -q a/x; cd a/x/.git; {damage}")
    with repo.mount("worker", {"id": "b"}, task=task) as view:
        sh(view.path, "echo 2 > b/one.txt")
        assert status(view.path) == [" M b/one.txt"]
    if task:
        assert repo.task_remove(task).task.unmerged == 1


def test_undo_brings_back_the_operators_edit_after_a_reset(repo):
    write_files(repo.tree.root, {"a/one.txt": "operator\n"})
    with repo.mount("worker", {"id": "a"}) as view:
        assert sh(view.path, "echo 2 >> a/one.txt; git reset -q --hard; cat a/one.txt") == "a one"
    repo.undo(view.name)
    assert (repo.tree.root / "a/one.txt").read_text() == "operator\n"


def test_a_damaged_repository_in_place_of_a_file_stops_nobody(repo):
    a, b = worker(repo, "a"), worker(repo, "b")
    sh(a, "rm a/one.txt; git init -q a/one.txt; : > a/one.txt/.git/commondir")
    assert status(b) == []


def test_files_that_the_real_index_overlooks(repo):
    commit(repo, "More", {"a/local": "1\n", "a/sparse": "1\n"})
    git(repo.tree.root, "update-index", "--assume-unchanged", "a/one.txt", "a/local")
    git(repo.tree.root, "update-index", "--skip-worktree", "a/sparse")
    sh(repo.tree.root, "rm a/sparse; echo operator > a/local")
    a = worker(repo, "a")
    sh(a, "echo mine > a/one.txt; touch -d yesterday a/one.txt")
    assert status(a) == [" M a/one.txt"]
    sh(a, "git reset --hard HEAD~1")
    assert sh(a, "cat a/one.txt a/local") == "a one\noperator"

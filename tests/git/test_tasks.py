import json
import shutil

import pytest

from repofs import RepofsError, UsageError
from tests.git.shell import attempt, commit, dump, sh, status, worker
from tests.support import cli, git, write_files

LINES = "".join(f"line {number}\n" for number in range(9))


def edit_in_task(repo, name, script):
    task = repo.task_create(name)
    with repo.mount("editor", name=f"editor-{name}", task=name) as view:
        sh(view.path, script)
    return task


def steps(repo, operation):
    return [r.details["phase"] for r in repo.log(kind="task") if r.operation == operation]


def new_repository(folder, files):
    folder.mkdir()
    git(folder, "init", "-q", "-b", "main")
    git(folder, "lfs", "install", "--local")
    write_files(folder, files)
    git(folder, "add", "-A")
    git(folder, "commit", "-q", "-m", "Start")
    return folder


def test_two_tasks_that_edit_one_file_merge(repo):
    commit(repo, "Lines", {"a/lines": LINES})
    for name in ("top", "bottom"):
        repo.task_create(name)
    top = worker(repo, "a", name="first", task="top")
    bottom = worker(repo, "a", name="second", task="bottom")
    main = worker(repo, "a")
    sh(top, "sed -i 's/line 0/top/' a/lines")
    sh(bottom, "sed -i 's/line 8/bottom/' a/lines")
    assert (main / "a/lines").read_text() == LINES
    assert status(top) == [" M a/lines"]
    assert repo.task_merge("top").ok and repo.task_merge("bottom").ok
    merged = LINES.replace("line 0", "top").replace("line 8", "bottom")
    assert (main / "a/lines").read_text() == merged
    assert git(repo.tree.root, "status", "--porcelain", "-uno") == ""
    assert status(top) == status(main) == []
    assert git(repo.tree.root, "log", "-1", "--format=%an", "wt/bottom") == "second"
    assert [(task.status, task.unmerged) for task in repo.task_list()] == [("completed", 0)] * 2
    assert steps(repo, "merge") == ["before", "after"] * 2


def test_two_tasks_that_clash_are_both_left_intact(repo):
    root = repo.tree.root
    one = edit_in_task(repo, "one", "echo one > README")
    two = edit_in_task(repo, "two", "echo two > README; echo more > b/more")
    head = repo.task_merge("one").commit
    done = cli(root, "task", "merge", "two")
    assert done.returncode == 1 and "  README\n" in done.stdout
    assert git(root, "rev-parse", "HEAD") == head
    assert git(root, "status", "--porcelain", "-uno") == "" and not (root / "b/more").exists()
    assert [(f / "README").read_text() for f in (one.path, two.path)] == ["one\n", "two\n"]
    assert steps(repo, "merge")[-1] == "failed"
    git(two.path, "merge", "-X", "ours", "main")
    assert repo.task_merge("two").ok and (root / "README").read_text() == "two\n"


def test_a_merge_does_not_overwrite_uncommitted_work(repo):
    edit_in_task(repo, "one", "echo task > README")
    write_files(repo.tree.root, {"README": "operator\n"})
    with pytest.raises(RepofsError, match="README"):
        repo.task_merge("one")
    assert (repo.tree.root / "README").read_text() == "operator\n"
    assert repo.task_list()[0].unmerged == 1


def test_a_task_has_the_same_policy_scratch_and_documents_and_resumes(repo):
    commit(repo, "Keys", {"secret/key": "canary"})
    assert repo.task_create("one").status == "pending"
    view = worker(repo, "a", task="one")
    sh(view, "echo 2 > a/one.txt; git commit -am Mine; echo x > tmp/x; echo hi >> notes.md")
    assert attempt(view, "echo 2 > b/one.txt").returncode != 0
    assert "canary" not in dump(view)
    assert sh(repo.tree.root, "cat tmp/x notes.md a/one.txt") == "x\nhi\na one"
    (task,) = repo.task_list()
    assert (task.status, task.running, task.uncommitted) == ("in progress", ("worker-a",), 1)
    with pytest.raises(RepofsError, match="worker-a is working"):
        repo.task_remove("one")
    repo.down()
    script = "cat a/one.txt; git log -1 --format=%s; git branch --show-current"
    again = repo.run("worker", ["sh", "-c", script], {"id": "a"}, task="one")
    assert again.stdout == "2\nMine\nwt/one\n"


def test_removing_saves_everything_first(repo):
    commit(repo, "Ignore", {".gitignore": "out/\n"})
    script = "echo 2 > README; echo new > b/new; mkdir out; echo result > out/r"
    task = edit_in_task(repo, "one", script + "; head -c 11000000 /dev/zero > b/big")
    removal = repo.task_remove("one", complete=True)
    assert not task.path.exists()
    assert len(git(repo.tree.root, "worktree", "list").split("\n")) == 1
    assert (removal.task.status, removal.task.branch) == ("completed", "wt/one")
    assert (removal.shelf / "out/r").read_text() == "result\n"
    assert (removal.shelf / "b/big").stat().st_size == 11000000
    with pytest.raises(RepofsError, match="was removed"):
        repo.mount("editor", task="one")
    with pytest.raises(RepofsError, match="wt/one exists"):
        repo.task_create("one", "main")
    assert sh(repo.task_create("one").path, "cat README b/new") == "2\nnew"


@pytest.mark.slow
def test_keep_commits_and_a_merged_task_leaves_nothing(repo):
    edit_in_task(repo, "one", "echo 2 > README")
    kept = repo.task_keep("one")
    assert (kept.worktree, kept.unmerged, kept.uncommitted) == ("kept", 1, 0)
    assert "wt/one  1 commit" in cli(repo.tree.root, "task", "list").stdout
    repo.task_merge("one")
    removed = json.loads(cli(repo.tree.root, "task", "remove", "one", "--json").stdout)
    assert (removed["task"]["branch"], removed["shelf"]) == (None, None)
    assert git(repo.tree.root, "branch", "--list", "wt/*") == ""


def test_bad_input_leaves_no_task(repo, tmp_path):
    for name in ("", "../up", "a b", "-x", "x.lock", "x" * 41):
        with pytest.raises(UsageError, match="cannot name a task"):
            repo.task_create(name)
    with pytest.raises(UsageError, match="no branch, tag or commit"):
        repo.task_create("one", "--orphan")
    with pytest.raises(RepofsError, match="cannot fetch"):
        repo.task_create("one", tmp_path / "absent")
    with pytest.raises(UsageError, match="no task is named"):
        repo.mount("editor", task="one")
    assert repo.task_list() == []
    assert steps(repo, "create") == ["before", "failed"] * 8
    repo.task_create("one")
    with pytest.raises(RepofsError, match="exists"):
        repo.task_create("one")
    with pytest.raises(UsageError, match="no remote"):
        repo.task_merge("one", push=True)


def test_submodules_and_lfs_content(repo, tmp_path):
    root = repo.tree.root
    library = new_repository(tmp_path / "library", {"lib.txt": "library\n"})
    git(root, "-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "a/lib")
    git(root, "lfs", "install", "--local")
    commit(repo, "Both", {".gitattributes": "*.bin filter=lfs -text\n", "a/x.bin": "large\n"})
    shutil.rmtree(library)
    repo.task_create("one")
    with repo.mount("editor", task="one") as view:
        assert sh(view.path, "cat a/lib/lib.txt a/x.bin; ls -A a/lib") == "library\nlarge\nlib.txt"
        assert status(view.path) == []
        sh(view.path, "echo edited > a/lib/lib.txt; echo larger > a/x.bin")
    assert repo.task_merge("one").left_out == ("a/lib",)
    assert (root / "a/x.bin").read_text() == "larger\n"
    assert (repo.task_remove("one").shelf / "a/lib/lib.txt").read_text() == "edited\n"


@pytest.mark.slow
def test_from_a_url_and_back(repo, tmp_path):
    files = {".gitattributes": "*.bin filter=lfs -text\n", "x.bin": "large\n"}
    other = new_repository(tmp_path / "other", files)
    library = new_repository(tmp_path / "library", {"lib.txt": "library\n"})
    git(other, "-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "lib")
    git(other, "commit", "-q", "-m", "Library")
    repo.task_create("one", f"file://{other}")
    with repo.mount("editor", task="one") as view:
        assert sh(view.path, "cat x.bin lib/lib.txt; echo larger > x.bin") == "large\nlibrary"
        assert sh(view.path, "git log --format=%s") == "Library\nStart"
    with pytest.raises(UsageError, match="--push"):
        repo.task_merge("one")
    pushed = repo.task_merge("one", push=True)
    assert (pushed.commit, pushed.task.unmerged) == (git(other, "rev-parse", "wt/one"), 0)
    assert git(other, "cat-file", "--filters", "wt/one:x.bin") == "larger"
    assert repo.task_remove("one").shelf is None
    assert sh(repo.task_create("two", f"file://{other}#wt/one").path, "cat x.bin") == "larger"
    assert len(list(repo.tree.state.glob("remotes/*"))) == 1


def test_push_leaves_the_main_branch_alone(repo, tmp_path):
    git(tmp_path, "init", "-q", "--bare", "remote.git")
    git(repo.tree.root, "remote", "add", "origin", tmp_path / "remote.git")
    edit_in_task(repo, "one", "echo 2 > README")
    assert cli(repo.tree.root, "task", "merge", "one", "--push").returncode == 0
    assert git(tmp_path / "remote.git", "show", "wt/one:README") == "2"
    assert git(repo.tree.root, "show", "main:README") == "hello"


def test_a_worktree_deleted_by_hand_comes_back_from_its_branch(repo):
    task = edit_in_task(repo, "one", "echo 2 > README")
    repo.task_keep("one")
    shutil.rmtree(task.path)
    assert [(found.worktree, found.unmerged) for found in repo.task_list()] == [("missing", 1)]
    assert len(git(repo.tree.root, "worktree", "list").split("\n")) == 1
    assert (repo.mount("editor", task="one").path / "README").read_text() == "2\n"
    assert steps(repo, "mend") == ["before", "after"]


@pytest.mark.parametrize("lost", ["repofs/tasks", "worktrees"])
@pytest.mark.slow
def test_lost_bookkeeping_costs_no_work(repo, lost):
    edit_in_task(repo, "one", "echo 2 > README")
    shutil.rmtree(repo.tree.git_dir / lost)
    assert [(task.worktree, task.uncommitted) for task in repo.task_list()] == [("active", 1)]
    assert repo.task_merge("one").ok and (repo.tree.root / "README").read_text() == "2\n"


@pytest.mark.slow
def test_a_committer_killed_during_checkout_leaves_no_half_worktree(repo, tmp_path):
    root, once = repo.tree.root, tmp_path / "once"
    commit(repo, "Filter", {".gitattributes": "README filter=fatal\n"})
    # The filter's parent is git, and git's is the committer that this test started.
    kill = "kill -9 $(cut -d' ' -f4 /proc/$PPID/stat) $PPID"
    git(root, "config", "filter.fatal.smudge", f"if mkdir {once}; then {kill}; fi; cat")
    with pytest.raises(RepofsError, match="committer died"):
        repo.task_create("one")
    assert [task.worktree for task in repo.task_list()] == ["missing"]
    assert sh(repo.mount("editor", task="one").path, "cat README b/one.txt") == "hello\nb one"
    git(root, "fsck")


@pytest.mark.slow
def test_an_interrupted_removal_is_finished(repo):
    task = edit_in_task(repo, "one", "echo 2 > README")
    repo.task_keep("one")
    record = repo.tree.state / "tasks/one.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"step": "remove"}))
    (task.path / "README").unlink()
    assert [(found.worktree, found.unmerged) for found in repo.task_list()] == [("removed", 1)]
    assert not task.path.exists() and git(repo.tree.root, "show", "wt/one:README") == "2"


def test_removing_saves_a_repository_that_the_agent_made(repo):
    repo.task_create("t")
    with repo.mount("worker", {"id": "a"}, task="t") as view:
        commit_all = "git add .; git -c user.name=a -c user.email=a@b commit -m Inner"
        sh(view.path, f"git init -q a/x; cd a/x; echo 1 > f; {commit_all}")
    shelf = repo.task_remove("t").shelf
    assert git(shelf / "a/x", "log", "--format=%s") == "Inner"

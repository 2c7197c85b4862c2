"""Nothing in an agent's git gives a hidden file away."""

import pytest

from tests.git.shell import attempt, commit, dump, sh, status, worker
from tests.support import git, write_files

CANARY = "canary-5f1c"


def subjects(view):
    return sh(view, "git log --format=%s").split("\n")


def move(repo, old, new):
    (repo.tree.root / new).parent.mkdir(exist_ok=True)
    (repo.tree.root / old).rename(repo.tree.root / new)


def test_the_dump_finds_what_history_holds(repo):
    commit(repo, "Add", {"b/plan": CANARY})
    commit(repo, "Change", {"b/plan": "other"})
    assert CANARY in dump(worker(repo, "a"))


def test_hidden_in_head(repo):
    commit(repo, "Add keys", {"secret/vault": CANARY, "b/.env": CANARY})
    blob = git(repo.tree.root, "rev-parse", "HEAD:b/.env")
    a = worker(repo, "a")
    assert status(a) == []
    assert len(subjects(a)) == 1
    everything = dump(a)
    assert not [word for word in (CANARY, "vault", "b/.env", blob) if word in everything]
    sh(a, "git fsck --strict")


def test_hidden_only_in_earlier_commits(repo):
    commit(repo, "Add keys", {"secret/vault": CANARY})
    (repo.tree.root / "secret/vault").unlink()
    commit(repo, "Tidy")
    commit(repo, "Later", {"README": "2"})
    a = worker(repo, "a")
    assert subjects(a) == ["Later", "Tidy"]
    assert CANARY not in dump(a)
    sh(a, "git fsck --strict")


@pytest.mark.slow
def test_a_side_branch_does_not_reach_behind_a_hidden_commit(repo):
    root = repo.tree.root
    commit(repo, "Add", {"b/plan": CANARY})
    git(root, "branch", "side")
    move(repo, "b/plan", "secret/plan")
    commit(repo, "Hide")
    (root / "secret/plan").unlink()
    commit(repo, "Drop")
    git(root, "switch", "-q", "side")
    commit(repo, "Side", {"README": "side"})
    git(root, "switch", "-q", "main")
    git(root, "merge", "-q", "side")
    a = worker(repo, "a")
    assert CANARY not in dump(a)
    sh(a, "git fsck --strict; git log -p")


@pytest.mark.parametrize("used_before", [False, True])
@pytest.mark.parametrize("how", ["committed", "changed too", "ignored there", "not committed"])
def test_moved_from_a_visible_path(repo, how, used_before):
    commit(repo, "Add", {"b/plan": CANARY, ".gitignore": ".env\n"})
    if used_before:
        sh(
            worker(repo, "a"),
            "echo 2 > a/one.txt; git commit -am Mine; echo 3 >a/one.txt; git stash",
        )
    move(repo, "b/plan", ".env" if how == "ignored there" else "secret/plan")
    if how == "changed too":
        commit(repo, "Hide", {"secret/plan": CANARY + " and more"})
        commit(repo, "Begin again", {"b/plan": "a new plan"})
    elif how != "not committed":
        commit(repo, "Hide")
    repo.down()
    a = worker(repo, "a")
    assert CANARY not in dump(a)
    assert status(a) == []
    sh(a, "git fsck --strict")
    if used_before:
        assert "Mine" in subjects(a)
        assert sh(a, "git stash pop -q; cat a/one.txt") == "3"


def test_a_task_does_not_see_what_moved_to_an_ignored_file_of_the_main_tree(repo):
    commit(repo, "Add", {"b/plan": CANARY, ".gitignore": ".env\n"})
    move(repo, "b/plan", ".env")
    commit(repo, "Hide")
    repo.task_create("t")
    assert CANARY not in dump(worker(repo, "a", task="t"))


def test_pruned_while_the_agent_runs(repo):
    commit(repo, "Add", {"b/plan": CANARY})
    a = worker(repo, "a")
    sh(a, "echo 2 > a/one.txt; git commit -am Mine; git branch older HEAD~1; git gc -q")
    assert CANARY in dump(a)
    move(repo, "b", "secret/b")
    repo.barrier()
    assert CANARY not in dump(a)
    assert "Mine" in subjects(a)
    (kept,) = repo.tree.state.glob("git/agents/worker-a/set-aside/*")
    assert git(kept, "show", "main:b/plan") == CANARY


def test_the_same_name_comes_back_under_a_narrower_policy(repo):
    commit(repo, "Add", {"b/plan": CANARY})
    script = "echo 2 > a/one.txt; git commit -am Mine; echo 3 > a/one.txt; git add a"
    sh(worker(repo, "a"), script + "; cp b/plan .git/copy")
    repo.unmount("worker-a")
    repo.policy_file.write_text(repo.policy_file.read_text().replace("secret/", "secret/, b/"))
    a = worker(repo, "a")
    assert CANARY not in dump(a)
    assert "Mine" in subjects(a)
    assert status(a) == ["M  a/one.txt"]


def test_stashes_hooks_and_credentials_stay_behind(repo):
    root = repo.tree.root
    write_files(root, {"README": CANARY, ".git/hooks/pre-commit": CANARY})
    git(root, "stash")
    git(root, "update-ref", "refs/repofs/kept", "stash")
    git(root, "remote", "add", "origin", f"https://user:{CANARY}@example.invalid/x")
    git(root, "gc", "-q")
    assert CANARY not in dump(worker(repo, "a"))


def test_a_ref_to_a_commit_beyond_the_cut_fetches_nothing(repo):
    beyond = commit(repo, "Add keys", {"secret/vault": CANARY})
    a = worker(repo, "a")
    sh(a, f"git status; echo {repo.tree.git_dir}/objects >> .git/objects/info/alternates")
    sh(a, f"echo {beyond} > .git/refs/heads/main")
    (repo.tree.root / "README").unlink()
    commit(repo, "More", {"secret/more": "x"})
    attempt(a, "git status")
    assert CANARY not in dump(a)


def test_repofs_runs_nothing_and_follows_no_link_from_the_agents_git(repo, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    a = worker(repo, "a")
    script = f"""
        echo 2 > a/one.txt; git commit -am Mine
        printf '#!/bin/sh\\ntouch {outside}/ran\\n' > .git/hooks/reference-transaction
        chmod +x .git/hooks/*; git config core.fsmonitor 'touch {outside}/ran'
        rm -r .git/info .git/index; ln -s {outside} .git/info; ln -s {outside}/index .git/index
    """
    sh(a, script)
    commit(repo, "Second", {"README": "2"})
    attempt(a, "git -c core.fsmonitor=false --no-optional-locks status")
    assert list(outside.iterdir()) == []
    assert "Second" in subjects(a)

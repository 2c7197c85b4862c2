"""What a command can and cannot reach. Every probe aims at something the test itself made."""

import os
import socket
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import pytest

from repofs import Repo, RepofsError, UsageError
from repofs.sandbox import kernel
from repofs.sandbox.mounts import Mount, Mounts
from repofs.tree import runtime_base
from tests.sandbox.conftest import FILES, POLICY, run_words, sh
from tests.support import cli, git, write_files


def with_sandbox(block):
    return POLICY + f'  boxed: {{read: ["**"], sandbox: {block}}}\n'


def connects(repo, family, address, role="worker"):
    code = f"import socket; socket.socket({int(family)}).connect({address!r})"
    return repo.run(role, [sys.executable, "-c", code]).returncode == 0


def test_the_command_has_no_privilege_and_its_own_processes(repo):
    code = "id -u; id -un; grep -E 'CapEff|NoNewPrivs' /proc/self/status; echo /proc/[0-9]*"
    uid, _, capabilities, no_new, processes = sh(repo, code).check().stdout.splitlines()
    assert uid != "0"
    assert int(capabilities.split()[1], 16) == 0
    assert no_new.endswith("1")
    assert processes == "/proc/1 /proc/2"


def test_home_is_private_and_lasts(repo, home):
    write_files(home, {".ssh/id_ed25519": "dummy", ".cargo/credentials.toml": "dummy"})
    write_files(home, {".cargo/bin/cargo": ""})
    sh(
        repo,
        "test ! -e ~/.ssh && test ! -e ~/.cargo/credentials.toml && test -e ~/.cargo/bin/cargo",
    ).check()
    sh(repo, "echo kept > ~/note; echo lost > /tmp/note").check()
    assert sh(repo, "cat ~/note /tmp/note").stdout == "kept\n"
    assert sh(repo, "cat ~/note", values={"slot": 2}).returncode == 1
    assert sh(repo, "cat ~/note", role="reader", name="worker").returncode == 1
    assert not (home / "note").exists()


def test_a_link_left_in_the_home_does_not_redirect_the_next_launch(repo, home, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    sh(repo, f"ln -s {tmp_path}/elsewhere ~/.cargo; ln -s /etc ~/.pyenv").check()
    write_files(home, {".cargo/bin/tool": "", ".pyenv/version": "3"})
    sh(repo, "test -e ~/.cargo/bin/tool && test -e ~/.pyenv/version -a -e /etc/passwd").check()
    assert list((tmp_path / "elsewhere").iterdir()) == []


def test_system_folders_and_repofs_are_read_only(repo):
    places = "/ /usr /etc /run/repofs/bin /run/repofs/lib/repofs /proc/sys/kernel/core_pattern"
    assert sh(repo, f"for p in {places}; do test -w $p && echo $p; done").stdout == ""


def test_files_private_to_root_cannot_be_read(repo):
    found = sh(
        repo, "find /etc /proc -maxdepth 2 -path '/proc/*/*' -o ! -perm -o+r -readable -print"
    )
    assert found.stdout == ""


def test_a_system_folder_that_cannot_be_disowned_has_its_private_files_masked(repo, monkeypatch):
    monkeypatch.setattr("repofs.sandbox.superuser._disown", lambda folders, stage: {})
    assert sh(repo, "find /etc -type f ! -perm -o+r -readable; echo done").stdout == "done\n"


def test_an_exposed_ancestor_shows_neither_git_nor_the_runtime_folder(make_repo, tmp_path):
    main = make_repo(with_sandbox(f"{{expose: [{tmp_path}]}}"), FILES)
    git(main.tree.root, "worktree", "add", "-q", tmp_path / "linked")
    git(main.tree.root, "worktree", "add", "-q", tmp_path / "sibling")
    write_files(tmp_path, {"data/set.csv": "1,2\n"})
    linked = Repo(tmp_path / "linked")
    try:
        for repo in (main, linked):
            line = (
                f"cat {tmp_path}/data/set.csv; grep -rs canary {tmp_path}; ls -A {runtime_base()}"
            )
            assert sh(repo, line, role="boxed").stdout == "1,2\n"
            assert sh(repo, f"touch {tmp_path}/data/new", role="boxed").returncode == 1
        assert sh(linked, f"ls -A {main.tree.git_dir}", role="boxed").stdout == ""
    finally:
        linked.down()


def test_a_cover_is_added_only_below_an_exposed_folder(tmp_path):
    (tmp_path / "runtime").mkdir()
    mounts = Mounts(off_limits=[f"{tmp_path}/runtime"])
    assert mounts.settle() == []
    mounts.expose(str(tmp_path))
    assert mounts.settle() == [f"{tmp_path}/runtime"]
    assert mounts.table[f"{tmp_path}/runtime"] == Mount("--tmpfs")


@pytest.mark.parametrize("path", ["~", "/", "/tmp", "TREE/lib", "TREE/.git", "~/link", "~/missing"])
def test_what_cannot_be_exposed_is_refused(make_repo, home, tmp_path, path):
    path = path.replace("TREE", f"{tmp_path}/tree")
    repo = make_repo(with_sandbox(f'{{expose: ["{path}"]}}'), FILES)
    (home / "link").symlink_to(repo.tree.root / "secret.txt")
    with pytest.raises(RepofsError, match="expose"):
        sh(repo, "true", role="boxed")
    assert repo.status().views == []


def test_links_and_programs_in_the_tree_do_not_steer_the_launch(repo, home, monkeypatch):
    write_files(home, {".ssh/key": "dummy"})
    own = repo.tree.root / "work-1"
    sh(
        repo,
        f"cd work-1; ln -s {home}/.ssh bin; printf '#!/bin/sh\\nexit 9' > bwrap; chmod +x bwrap",
    ).check()
    monkeypatch.setenv("PATH", f"{own}/bin:{own}:{os.environ['PATH']}")
    assert sh(repo, "cat ~/.ssh/key work-1/bin/key").returncode == 1


def test_the_environment_passes_unless_the_role_narrows_it(make_repo, monkeypatch):
    repo = make_repo(with_sandbox("{env: [WANTED]}"))
    monkeypatch.setenv("WANTED", "yes")
    monkeypatch.setenv("UNWANTED", "dummy-token")
    assert sh(repo, "echo $WANTED $UNWANTED $REPOFS_AGENT").stdout == "yes dummy-token worker\n"
    seen = sh(repo, "env; cat /proc/*/environ", role="boxed", env={"GIVEN": "too"}).stdout
    assert "WANTED=yes" in seen and "GIVEN=too" in seen and "dummy-token" not in seen


def test_the_network_passes_unless_the_role_turns_it_off(make_repo):
    repo = make_repo(with_sandbox("{network: false}"))
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert connects(repo, socket.AF_INET, server.getsockname())
        assert not connects(repo, socket.AF_INET, server.getsockname(), role="boxed")


def test_the_operators_sockets_are_out_of_reach(repo):
    with tempfile.TemporaryDirectory() as folder:
        for address in (f"{folder}/socket", f"\0repofs-test-{uuid.uuid4()}"):
            with socket.socket(socket.AF_UNIX) as server:
                server.bind(address)
                server.listen()
                unguarded = address[0] == "\0" and not kernel.has_scopes()
                assert connects(repo, socket.AF_UNIX, address) == unguarded
                with socket.socket(socket.AF_UNIX) as client:
                    client.connect(address)  # the caller itself stays unconfined


def test_a_file_on_standard_input_cannot_be_written_back(repo):
    target = repo.tree.root / "lib/shared.txt"
    with open(target, "rb", buffering=0) as file:
        words = run_words(repo, "sh", "-c", "head -c 3; echo changed 1<> /proc/self/fd/0")
        done = subprocess.run(words, stdin=file, capture_output=True, text=True)
        assert (done.stdout, file.read()) == ("sha", b"red\n")
    assert target.read_text() == "shared\n"


def test_toolchains_work_as_users_install_them(repo, home, monkeypatch):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home / "env"], check=True)
    library = next((home / "env/lib").glob("*/site-packages"))
    node = home / ".nvm/versions/node/v1"
    write_files(library, {"installed.py": "print('from the venv')"})
    write_files(home, {".local/share/tool/1.0/tool": "#!/bin/sh\necho from a link"})
    write_files(node, {"lib/node_modules/pkg/cli": "#!/bin/sh\necho from nvm", "bin/.keep": ""})
    (home / ".local/bin").mkdir()
    for link, target in {
        node / "bin/pkg": node / "lib/node_modules/pkg/cli",
        home / ".local/bin/tool": home / ".local/share/tool/1.0/tool",
    }.items():
        link.symlink_to(target)
        target.chmod(0o755)
    monkeypatch.setenv("PATH", f"{home}/env/bin:{node}/bin:{home}/.local/bin:/usr/bin:/bin")
    assert sh(repo, "python -m installed; pkg").check().stdout == "from the venv\nfrom nvm\n"
    assert repo.run("worker", ["tool"]).check().stdout == "from a link\n"


def test_repofs_works_inside_for_the_document_only(repo):
    sh(repo, "repofs doc append 'From inside.'", env={"PATH": "/usr/bin:/bin"}).check()
    repo.run("worker", ["bash", "--login", "-c", "repofs doc read"]).check()
    assert "From inside." in (repo.tree.root / "notes.md").read_text()
    assert "operator" in sh(repo, "repofs down").stderr


def test_a_sandbox_that_cannot_be_set_up_runs_nothing(repo, monkeypatch):
    monkeypatch.setattr(kernel, "seccomp_filter", lambda: b"\xff" * 8)
    with pytest.raises(RepofsError, match=r"(?s)not run.*bwrap.*doctor"):
        sh(repo, "touch work-1/ran")
    assert not (repo.tree.root / "work-1/ran").exists()
    assert repo.status().views == []


def test_the_command_starts_where_the_operator_stands(repo):
    done = cli(repo.tree.root / "lib", "run", "worker", "--", "pwd")
    assert done.stdout == f"{repo.tree.root}/lib\n"
    with pytest.raises(UsageError, match="sees no folder"):
        sh(repo, "true", cwd="nowhere")


def test_fast_binds_keep_every_decision(repo):
    line = "echo a > work-1/made; echo b > lib/made; cat secret.txt /proc/self/mountinfo"
    mounts = sh(repo, line, fast=True).stdout.split()
    assert {f"{repo.tree.root}/work-1", f"{repo.tree.root}/lib"} <= set(mounts)
    assert "canary-7f3a" not in mounts
    assert (repo.tree.root / "work-1/made").read_text() == "a\n"
    assert not (repo.tree.root / "lib/made").exists()


def test_a_folder_swapped_for_a_link_is_never_bound(repo, tmp_path, monkeypatch):
    write_files(tmp_path, {"outside/file": "untouched"})
    lease = Repo._lease

    def lease_then_swap(*arguments, **options):
        granted = lease(*arguments, **options)
        own = Path(repo.tree.root, "work-1")
        own.rename(tmp_path / "moved")
        own.symlink_to(tmp_path / "outside")
        return granted

    monkeypatch.setattr(Repo, "_lease", lease_then_swap)
    with pytest.raises(RepofsError, match="not run"):
        sh(repo, "echo changed > work-1/file", fast=True)
    assert (tmp_path / "outside/file").read_text() == "untouched"

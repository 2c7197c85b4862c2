import json
import os
import shutil
import subprocess
import sys
from importlib import import_module

import pytest

import repofs
from repofs.policy import SHIPPED, shipped_policy
from tests.support import cli, git, write_files

doctor_module = import_module("repofs.api.doctor")


@pytest.fixture
def project(tmp_path):
    git(tmp_path, "init", "-q")
    write_files(tmp_path, {"src/app.py": "", "tests/test_app.py": "", "docs/index.md": ""})
    return tmp_path


@pytest.mark.parametrize("template", SHIPPED)
def test_init_writes_at_the_root_and_its_next_steps_work(project, template):
    done = cli(project / "src", "init", template)
    assert (project / "repofs.yaml").read_text() == shipped_policy(template)
    steps = [
        line.partition("#")[0].split() for line in done.stdout.split("Next:\n")[1].splitlines()
    ]
    assert [step[1] for step in steps[:3]] == ["check", "tree", "run"]
    for step in steps[:2]:
        assert cli(project, *step[1:]).returncode == 0


def test_init_says_how_the_roles_fit_the_project(project):
    started = repofs.Repo(project).init("team")
    assert {role.command: role.writes for role in started.roles} == {
        "backend": ["src/"],
        "frontend": [],
        "tests": ["tests/"],
        "reviewer": [],
    }
    assert started.unowned == ["docs/"]


def test_init_leaves_an_existing_policy_alone(project):
    (project / "repofs.yaml").write_text("mine")
    done = cli(project, "init")
    assert (done.returncode, (project / "repofs.yaml").read_text()) == (1, "mine")
    assert "move it away" in done.stderr


def test_doctor_passes_here_and_needs_no_repository(tmp_path):
    done = cli(tmp_path, "doctor", "--json")
    assert done.returncode == 0, done.stdout
    subjects = {diagnosis["subject"] for diagnosis in json.loads(done.stdout)}
    assert subjects >= {"/dev/fuse", "fusermount3", "bubblewrap", "user namespaces"}


@pytest.mark.parametrize("command", ["doctor", "demo"])
def test_each_missing_program_gets_this_systems_cure(tmp_path, command):
    (tmp_path / "dnf").touch(0o755)
    done = cli(tmp_path, command, env={"PATH": str(tmp_path)})
    assert done.returncode == 1
    for package in ("fuse3", "bubblewrap", "git"):
        assert f"sudo dnf install {package}" in done.stdout


def cure_for(subject):
    return next(found.cure for found in repofs.doctor() if found.subject == subject)


def test_a_missing_device_names_the_module(tmp_path, monkeypatch):
    monkeypatch.setattr(doctor_module, "FUSE_DEVICE", tmp_path / "fuse")
    assert "modprobe fuse" in cure_for("/dev/fuse")


@pytest.mark.parametrize(
    ("setting", "value", "cure"),
    [
        ("kernel/apparmor_restrict_unprivileged_userns", "1", "apparmor_parser -r"),
        ("kernel/unprivileged_userns_clone", "0", "kernel.unprivileged_userns_clone=1"),
        ("user/max_user_namespaces", "0", "user.max_user_namespaces=15000"),
        ("user/max_user_namespaces", "100", "container"),
    ],
)
def test_refused_namespaces_name_their_cause(tmp_path, monkeypatch, setting, value, cure):
    write_files(tmp_path, {setting: value + "\n", "bwrap": "#!/bin/sh\nexit 1\n"})
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setattr(doctor_module, "SYSCTL", tmp_path)
    assert cure in cure_for("user namespaces")


def test_the_demo_does_what_it_says(tmp_path):
    done = cli(tmp_path, "demo", "made")
    assert done.returncode == 0, done.stdout + done.stderr
    root = tmp_path / "made"
    assert "scripted" in done.stdout
    authors = git(root, "log", "--format=%an").split()
    assert set(authors) == {"operator", "solver-1", "solver-2", "solver-3", "critic-1"}
    assert git(root, "status", "--porcelain") == ""
    assert (root / "shared_workspace.md").read_text().count("5050") == 3
    repo = repofs.Repo(root)
    assert {(record.agent, record.path) for record in repo.log(denied=True)} >= {
        ("solver-1", "Strategy-2/strategy.md"),
        ("solver-2", "shared_workspace.md"),
        ("solver-3", ".env"),
    }
    assert repo.status().pid is None


def test_the_demo_refuses_a_folder_in_use(project):
    done = cli(project, "demo", "src")
    assert (done.returncode, os.listdir(project / "src")) == (2, ["app.py"])


def test_bash_completes_commands_options_and_this_policys_roles(project):
    cli(project, "init", "team")
    script = cli(project, "completion", "bash").stdout + f"""
        repofs() {{ {sys.executable} -m repofs "$@"; }}
        try() {{ COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _shtab_repofs
                 echo "${{COMPREPLY[@]}}"; }}
        try repofs barr; try repofs log --den; try repofs run fr; try repofs init d
    """  # fmt: skip
    done = subprocess.run(["bash", "-c", script], cwd=project, capture_output=True, text=True)
    assert done.stdout.split() == ["barrier", "--denied", "frontend", "deepthink"], done.stderr


def test_zsh_accepts_its_script(project):
    script = cli(project, "completion", "zsh").stdout
    assert script.startswith("#compdef repofs")
    subprocess.run([shutil.which("zsh"), "-n"], input=script, text=True, check=True)

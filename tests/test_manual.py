"""The manual's examples work, and its links lead somewhere."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from repofs.cli.main import build_parser, parse
from repofs.policy import parse_policy, shipped_policy

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    return [
        pytest.param(code, id=f"{page.name}-{number}")
        for page in PAGES
        for number, code in enumerate(
            re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())
        )
    ]


@pytest.mark.parametrize("code", blocks("yaml"))
def test_policies_load(code):
    assert parse_policy(code).roles


@pytest.mark.parametrize("code", blocks("python"))
def test_programs_run(make_repo, code):
    root = make_repo(shipped_policy("deepthink")).tree.root
    done = subprocess.run([sys.executable, "-c", code], cwd=root, capture_output=True, timeout=100)
    assert done.returncode == 0, done.stderr.decode()


def check_commands(text):
    for command in re.findall(
        r"(?m)(?:^\s*|&& |\$\()repofs ((?:'[^']*'|\"[^\"]*\"|[^\n|>&;)#])+)", text
    ):
        assert parse(shlex.split(command)).handler, command


@pytest.mark.parametrize("code", blocks("sh"))
def test_commands_parse(code):
    check_commands(code)


def test_every_help_has_an_example_that_parses():
    parsers = [build_parser()]
    for parser in parsers:
        assert "repofs " in parser.epilog
        check_commands(parser.epilog)
        for action in parser._actions:
            if isinstance(action.choices, dict):
                parsers += action.choices.values()
    assert len(parsers) > 30


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]

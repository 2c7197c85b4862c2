import json
import os
import pty
import select
import shutil
import signal
import subprocess
import sys

import pytest
from playwright.sync_api import sync_playwright

from repofs.log import Log
from tests.support import cli

HOSTILE = "<img src=x onerror=alert(1)>\"'\x1b[2J"
SHOWN = HOSTILE.replace("\x1b", "\\x1b")
POLICY = """
    version: 1
    documents: {notes.md: {max_tokens: 100}}
    roles:
      coder: {read: ["**"], write: ["src/"], append: [src/log/], hidden: [secret.txt]}
      rival: {write: ["src/a.py"]}
"""
FILES = {"src/a.py": "", "src/secret.txt": "", "src/log/1": "", f"{HOSTILE}/\udcff": ""}


@pytest.fixture(scope="module")
def browser():
    programs = map(shutil.which, ("google-chrome", "chromium", "chromium-browser"))
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=next(filter(None, programs)))


def open_report(browser, repo, width=1280):
    page = browser.new_page(viewport={"width": width, "height": 800})
    troubles = []
    for event in ("request", "console", "dialog", "pageerror"):
        page.on(event, lambda what: troubles.append(what))
    page.set_content(repo.report().file.read_text())
    assert troubles == []
    return page


def test_the_page_shows_a_real_run_and_names_stay_text(make_repo, browser):
    repo = make_repo(POLICY, FILES)
    work = 'echo 1 > src/a.py; echo one two three >> notes.md; touch "$0/x" "$0/x"'
    repo.run("coder", ["sh", "-c", work, HOSTILE])
    repo.barrier(label="first")
    page = open_report(browser, repo)

    def texts(selector):
        return [text.split() for text in page.locator(selector).all_inner_texts()]

    assert page.locator("img, script").count() == 0
    assert ["src/", "2", "1", "1", "1", "1"] in texts("#access tbody tr")
    assert ["src/log/", "1", "append", "hidden"] in texts("#access tbody tr")
    assert f"{SHOWN}/" in page.inner_text("#access")
    assert "src/a.py" in page.inner_text("#findings")
    assert "4 of 100 tokens" in page.inner_text("#documents")
    assert texts("#refusals tbody td")[1:4] == [["coder"], f"create {SHOWN}/x".split(), ["2"]]
    assert "label=first" in page.get_attribute(".track .barrier", "title")
    run, refusal, barrier = (
        page.locator(f".track .{mark}").first.bounding_box()
        for mark in ("span", "refusal", "barrier")
    )
    assert run["x"] - 8 <= refusal["x"] <= run["x"] + run["width"] <= barrier["x"] + 8

    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_repository_where_nothing_has_run(make_repo, browser):
    page = open_report(browser, make_repo(POLICY))
    assert "Nothing is in the log yet" in page.inner_text("#timeline")
    assert "0 of 100 tokens" in page.inner_text("#documents")


def test_a_flood_neither_swells_the_page_nor_hides_another_agent(make_repo):
    repo = make_repo(POLICY)
    writer = Log(repo.tree)
    for number in range(5000):
        writer.write("write", "noisy", "create", f"f{number}")
        writer.write("denied", "noisy", "create", f"g{number}")
    writer.write("denied", "quiet", "create", "the-one-that-matters")
    writer.flush()
    done = cli(repo.tree.root, "report", "-o", "out.html", "--json")
    page = (repo.tree.root / "out.html").read_text()
    assert len(page) < 100_000
    assert "the-one-that-matters" in page
    assert len(json.loads(done.stdout)["activity"]["lanes"]) == 2


def test_watch_redraws_live_and_gives_the_terminal_back(make_repo):
    repo = make_repo(POLICY, FILES)
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "repofs", "-C", repo.tree.root, "status", "--watch"]

    def until(text):
        screen = b""
        while text.encode() not in screen:
            assert select.select([ours], [], [], 30)[0], screen
            screen += os.read(ours, 1 << 16)
        return screen

    with subprocess.Popen(command, stdout=theirs, env={**os.environ, "COLUMNS": "120"}) as watcher:
        try:
            until("No agent is live")
            with repo.mount("coder") as view:
                with pytest.raises(PermissionError):
                    (view.path / HOSTILE / "x").touch()
                assert b"\x1b[2J" not in until(f"create {SHOWN}/x")
                until("mounted")
            watcher.send_signal(signal.SIGINT)
            until("\x1b[?1049l")
            assert watcher.wait() == 130
        finally:
            watcher.kill()
            os.close(ours)
            os.close(theirs)

"""Applies a profile to one sandbox, and looks after the agent's login while it runs."""

import fcntl
import os
import threading
from contextlib import ExitStack, suppress
from string import Template

from repofs.errors import RepofsError
from repofs.sandbox.agents.copies import Copies
from repofs.sandbox.agents.profile import Profile
from repofs.sandbox.layout import Layout
from repofs.sandbox.mounts import Mount

_LOGIN_CHECK_SECONDS = 0.5
_INSTRUCTIONS = """\
# Working in this repository

Other agents work in this repository at the same time. repofs enforces the rights below, so a
refused write will be refused again however you try it. `.repofs/denials` at the repository's root
gives the reason for each refusal, and what to do instead.

"""


def fit(profile: Profile, layout: Layout, rules: str, cleanup: ExitStack) -> None:
    """Give the agent all that its profile names. `cleanup` takes its login back."""
    instructions = _INSTRUCTIONS + rules
    layout.add_file("instructions.md", os.fsencode(instructions))
    denials = f"{layout.root}/.repofs/denials"
    layout.add_script("repofs-hook", "repofs.sandbox.agents.hook", repr(denials))

    def fill(text: str) -> str:
        return Template(text).safe_substitute(
            instructions=instructions, home=layout.home, root=layout.root
        )

    for name, text in profile.own_files.items():
        layout.add_file(name, os.fsencode(fill(text)))
    for template in profile.moved.values():
        for variable in Template(template).get_identifiers():
            layout.environment.pop(variable, None)
    for variable, value in profile.environment.items():
        layout.environment.setdefault(variable, fill(value))
    for folder in profile.folders:
        if found := layout.mounts.resolve(_original(profile, layout, folder)):
            layout.mounts.table[f"{layout.home}/{folder}"] = Mount("--ro-bind", found[0])
    _lend_files(profile, layout, Copies(layout.stored_home, fill), cleanup)


def _original(profile: Profile, layout: Layout, path: str) -> str:
    """Where the user keeps `path`: in the home, unless a variable moves it."""
    for start, template in profile.moved.items():
        if path == start or path.startswith(start + "/"):
            with suppress(KeyError):
                variables = {name: value for name, value in layout.outside.items() if value}
                moved = Template(template).substitute(variables)
                return os.path.abspath(moved + path.removeprefix(start))
    return f"{layout.real_home}/{path}"


def _lend_files(profile: Profile, layout: Layout, copies: Copies, cleanup: ExitStack) -> None:
    files = {_original(profile, layout, file.path): file for file in profile.files}
    for original in files:
        if os.path.exists(original) and not layout.mounts.resolve(original):
            raise RepofsError(
                f"{original} lies in the tree, where only the policy may say who reads it;"
                " keep the agent's login and settings outside"
            )
    logins = {original: file for original, file in files.items() if file.login}
    in_use = cleanup.enter_context(open(f"{layout.stored_home}#in-use", "w"))  # noqa: SIM115
    fcntl.flock(in_use, fcntl.LOCK_SH)
    ended = threading.Event()

    def keep_in_step() -> None:
        while not ended.wait(_LOGIN_CHECK_SECONDS):
            with suppress(OSError):  # tried again, and reported if it fails at the end
                copies.update(logins)

    def take_back() -> None:
        ended.set()
        keeper.join()
        try:
            copies.update(logins)
        except OSError as error:
            raise RepofsError(
                f"the agent ran, but its refreshed login could not be saved ({error});"
                " mend that and run it again before you use your own"
            ) from None
        with suppress(OSError):  # the lock is refused while another run of this agent is live
            fcntl.flock(in_use, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for file in logins.values():
                copies.remove(file)

    copies.update(files, launching=True)
    keeper = threading.Thread(target=keep_in_step, daemon=True)
    keeper.start()
    cleanup.callback(take_back)

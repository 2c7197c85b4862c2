"""The steps that `repofs run` and `Repo.run` share. Kept light: they are most of a launch."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, Unpack

from repofs.api.base import StrPath
from repofs.api.leases import Leases, Values
from repofs.errors import UsageError

if TYPE_CHECKING:
    from repofs.sandbox.process import Confined, Outcome, Wiring

Command = Sequence[StrPath]
_LONGEST_WORD = 128 * 1024 - 1  # the kernel's limit for one argument


class AgentOptions(TypedDict, total=False):
    """Who runs, and where."""

    name: str | None
    wait: bool  # queue behind an agent that writes the same paths, instead of being refused
    task: str | None
    fast: bool
    log_reads: bool
    cwd: StrPath  # from the tree's root
    env: Mapping[str, str]  # set for the command, on top of what the role lets through
    agent: str | None  # an agent profile's name, when the program's own name does not tell


class Launching(Leases):
    def _run_in_foreground(
        self, role: str, command: Command, values: Values | None, **options: Unpack[AgentOptions]
    ) -> "tuple[str, Outcome]":
        """What `repofs run` does. It takes over the process's signals for good."""
        from repofs.sandbox.foreground import run_in_foreground

        name, launch = self._prepare(role, command, values, options)
        return name, run_in_foreground(launch)

    def _prepare(
        self, role: str, command: Command, values: Values | None, options: AgentOptions
    ) -> "tuple[str, Callable[[Wiring], Confined]]":
        """Claim the view and lay out the sandbox. The launch takes the claim over."""
        from repofs.sandbox.agents import find_profile
        from repofs.sandbox.layout import Layout
        from repofs.sandbox.process import Confined

        words = _words(command)
        folder = self.tree.relative(options.get("cwd", ""))
        outside = {**os.environ, **options.get("env", {})}
        profile, kind = None, ""
        if file := find_profile(words[0], options.get("agent"), outside, str(self.tree.root)):
            from repofs.sandbox.agents.fitting import fit
            from repofs.sandbox.agents.profile import load_profile

            profile, kind = load_profile(file), Path(file).stem
            if kind == os.path.basename(words[0]):
                words[1:1] = profile.arguments
        with ExitStack() as cleanup:
            lease = self._lease(
                role,
                values,
                name=options.get("name"),
                wait=options.get("wait", False),
                task=options.get("task"),
                fast=options.get("fast", False),
                log_reads=options.get("log_reads", False),
                placeholders=profile.placeholders if profile else [],
            )
            cleanup.callback(lease.close)
            if folder and not os.path.isdir(lease.path / folder):
                raise UsageError(f"{lease.name} sees no folder {folder}; start in the tree's root")
            layout = Layout(self.tree, role, lease.name, outside, kind)
            layout.show_view(lease.path, folder, lease.direct)
            layout.follow_role(lease.sandbox, also_pass=options.get("env", ()))
            if profile:
                fit(profile, layout, lease.rules, cleanup)
            held = cleanup.pop_all()
        return lease.name, lambda wiring: Confined(layout, words, lease, held, wiring)


def _words(command: Command) -> list[str]:
    if isinstance(command, str | bytes) or not command:
        raise UsageError('a command is a list of words, such as ["sh", "-c", "make test"]')
    words = [os.fsdecode(word) for word in command]
    if any("\0" in word or len(os.fsencode(word)) > _LONGEST_WORD for word in words):
        raise UsageError("no word of a command can hold a NUL or 128 KiB; send it as `stdin`")
    return words

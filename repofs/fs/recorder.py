"""What views tell history about each change."""

from collections.abc import Callable
from typing import Literal, Protocol

from repofs.policy import Agent

How = Literal["create", "modify", "remove"]


class Recorder(Protocol):
    def before(
        self, agent: Agent, path: str, folder_fd: int, name: bytes, how: How
    ) -> Callable[[], None] | None:
        """Keep what the file holds, or return slow work to run before being asked again."""

    def after(self, agent: Agent, path: str, folder_fd: int, name: bytes) -> None:
        """The change is complete."""

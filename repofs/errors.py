"""What can go wrong, and how an error crosses from one repofs process to another."""

from typing import Any

EXIT_FINDING = 1
EXIT_USAGE = 2
EXIT_RUN_FAILED = 125


class RepofsError(Exception):
    """Something repofs could not or would not do. The message names the cause and the cure."""

    exit_code = EXIT_FINDING


class UsageError(RepofsError):
    """A wrong call."""

    exit_code = EXIT_USAGE


class PolicyError(UsageError):
    """A mistake in a policy file."""


class Refusal(RepofsError):
    """A rule said no. Carries what both the kernel and the agent need to hear."""

    def __init__(self, errno: int, reason: str, advice: str = "", rule: str = "") -> None:
        super().__init__(errno, reason, advice, rule)
        self.errno = errno
        self.reason = reason
        self.advice = advice
        self.rule = rule

    def __str__(self) -> str:
        return f"{self.reason}. {self.advice}" if self.advice else self.reason


_KINDS = {kind.__name__: kind for kind in (Refusal, PolicyError, UsageError, RepofsError)}


def to_wire(error: RepofsError) -> dict[str, Any]:
    name = next(name for name, kind in _KINDS.items() if isinstance(error, kind))
    return {"kind": name, "args": error.args if isinstance(error, Refusal) else [str(error)]}


def from_wire(error: dict[str, Any]) -> RepofsError:
    return _KINDS[error["kind"]](*error["args"])

"""Files whose content repofs makes up or judges, instead of passing it through."""

import errno
from abc import ABC, abstractmethod
from collections.abc import Callable

from repofs.errors import Refusal


class SpecialHandle(ABC):
    """One open of a special file. Any method may raise `Refusal`, which the view logs."""

    @abstractmethod
    def read(self, offset: int, size: int) -> bytes: ...

    def write(self, offset: int, data: bytes) -> None:
        raise Refusal(errno.EACCES, "this file is read-only")

    def truncate(self, size: int) -> None:
        raise Refusal(errno.EACCES, "this file is read-only")

    def flush(self) -> None:  # noqa: B027
        """A descriptor was closed; copies of it may remain."""

    def fsync(self) -> Callable[[], None] | None:
        """The writer asked for its data to be safe. Returns any slow work that this takes."""
        return None

    def release(self) -> None:  # noqa: B027
        """The last descriptor is gone. A refusal here reaches the log, but not the writer."""

    def abandon(self) -> None:  # noqa: B027
        """The view was revoked: called instead of `release`."""


class SpecialFile(ABC):
    """One per view, so that authorship follows from the inode. The kernel caches nothing of it.

    `pid` is the calling thread's id.
    """

    writable = False

    @abstractmethod
    def size(self, pid: int) -> int: ...

    @abstractmethod
    def modified_ns(self) -> int: ...

    @abstractmethod
    def open(self, flags: int, pid: int) -> SpecialHandle: ...

    def replace(self, content: bytes, pid: int) -> None:
        """A temp file holding `content` is being renamed onto this one."""
        raise Refusal(errno.EACCES, "this file is read-only")

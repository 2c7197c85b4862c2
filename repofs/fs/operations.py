"""Presents the handlers to pyfuse3: the one place where a request waits or fails."""

import copy
import errno
import logging
from collections.abc import Callable
from typing import Any

import pyfuse3
from pyfuse3 import FUSEError

from repofs.errors import RepofsError
from repofs.fs.core import Core
from repofs.fs.loop import RequestLoop
from repofs.fs.retry import Retry

# Which arguments are folders that the kernel keeps locked until the request is answered.
_LOCKED_FOLDERS = dict.fromkeys(
    ("create", "lookup", "mkdir", "mknod", "rmdir", "setattr", "symlink", "unlink"), (0,)
) | {"link": (1,), "rename": (0, 2)}

# These must not return before other views can see what they did.
_CHANGES = {*_LOCKED_FOLDERS, "flush", "fsync", "open", "write"} - {"lookup"}


class Operations(pyfuse3.Operations):
    supports_dot_lookup = False

    def __init__(self, core: Core, loop: RequestLoop, *handlers: Callable[..., Any]) -> None:
        self._core = core
        self._loop = loop
        for handler in handlers:
            setattr(self, handler.__name__, self._guard(handler))

    def _guard(self, handler: Callable[..., Any]) -> Callable[..., Any]:
        kernel, name = self._core.kernel, handler.__name__
        locked = _LOCKED_FOLDERS.get(name, ())

        async def wait(until: Callable[[], Any], arguments: tuple[Any, ...]) -> None:
            self._loop.step_aside()
            with kernel.locking(tuple(arguments[index] for index in locked)):
                await until()
            self._core.hints.discard()

        async def guarded(*arguments: Any) -> Any:
            try:
                while True:
                    try:
                        result = handler(*arguments)
                        break
                    except Retry as retry:
                        await wait(retry.after, arguments)
                        if retry.then_done:
                            result = None
                            break
            except FUSEError:
                raise
            except OSError as error:
                raise FUSEError(error.errno or errno.EIO) from None
            except RepofsError as error:
                logging.error("%s failed: %s", name, error)
                raise FUSEError(errno.EIO) from None
            except Exception:
                logging.exception("%s failed", name)
                if name == "forget":  # it has no reply to carry an error
                    return None
                raise FUSEError(errno.EIO) from None
            if kernel.unsettled:
                if name in _CHANGES:
                    result = _detached(result)
                    await wait(kernel.settle, arguments)
                else:
                    self._loop.start_soon(kernel.settle)
            return result

        return guarded


def _detached(result: Any) -> Any:
    """A reply that is safe to send late: other requests reuse attributes, and may outdate them."""
    if isinstance(result, tuple):
        return tuple(map(_detached, result))
    if isinstance(result, pyfuse3.EntryAttributes):
        result = copy.copy(result)
        result.attr_timeout = result.entry_timeout = 0
    return result

"""How a handler waits. Handlers are plain functions, so that nothing can come between a check and
its action; one that must wait raises `Retry` and is run again from its first check."""

from collections.abc import Awaitable, Callable

import trio


class Retry(Exception):
    def __init__(self, after: Callable[[], Awaitable[object]], then_done: bool = False) -> None:
        self.after = after
        self.then_done = then_done  # the wait was all that was left to do


def in_thread(
    work: Callable[[], object], limiter: trio.CapacityLimiter, then_done: bool = False
) -> Retry:
    return Retry(lambda: trio.to_thread.run_sync(work, limiter=limiter), then_done)

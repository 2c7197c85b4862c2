"""Feeds FUSE requests to pyfuse3 with as little as possible between one and the next.

pyfuse3's own loop goes through trio's scheduler three times per request, which costs more than
most handlers. Here one task reads and answers requests back to back, and a handler that must wait
first hands the reading to a new task. This leans on two of pyfuse3's private names, which is why
its version is pinned.
"""

import os
import select
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import perf_counter
from typing import Any

import pyfuse3
import trio
from trio.lowlevel import current_task

# A client's next request usually follows within microseconds, sooner than a sleep would end.
_SPIN_SECONDS = 100e-6
# Giving way took this long, so someone else used the core. We then keep from spinning for so many
# times as long, which bounds what spinning can lose on a busy machine.
_CROWDED_SECONDS = 500e-6
_CROWDED_PENALTY = 30
# The longest that the rest of the daemon waits for its turn.
_TURN_SECONDS = 1e-3

_private: Any = pyfuse3


class RequestLoop:
    def __init__(self) -> None:
        self._reader: trio.lowlevel.Task | None = None
        self._turn_ends = 0.0
        self._spin_again = 0.0

    async def run(self) -> None:
        """Serve until the filesystem is unmounted."""
        self._device = _device_descriptor()
        # A killed client takes its request back, and a blocking read would then stall the daemon.
        os.set_blocking(self._device, False)
        poller = select.poll()
        poller.register(self._device, select.POLLIN)
        self._poll = poller.poll
        _private._wait_fuse_readable = self._wait
        async with trio.open_nursery() as self._nursery:
            self._nursery.start_soon(self._read)

    def step_aside(self) -> None:
        """Call before a handler waits, so that other requests are served meanwhile."""
        if self._reader is current_task():
            self._reader = None
            self._nursery.start_soon(self._read)

    def start_soon(self, work: Callable[[], Awaitable[None]]) -> None:
        self._nursery.start_soon(work)

    async def _read(self) -> None:
        self._reader = current_task()
        while True:
            with suppress(BlockingIOError):
                await _private._session_loop(self._nursery, 1, 0)
                return

    async def _wait(self) -> bool:
        if self._reader is not current_task():
            return False
        if perf_counter() > self._turn_ends:
            await trio.lowlevel.checkpoint()
            self._turn_ends = perf_counter() + _TURN_SECONDS
        if self._poll(0) or self._spin():
            return True
        # Sleeping here is far cheaper than in trio, but holds up any handler that is waiting.
        if len(self._nursery.child_tasks) > 1 or not self._poll(_TURN_SECONDS * 1000):
            await trio.lowlevel.wait_readable(self._device)
            self._turn_ends = perf_counter() + _TURN_SECONDS
        return True

    def _spin(self) -> bool:
        """Stay awake for the next request, unless other programs want the core."""
        started = now = perf_counter()
        if now < self._spin_again:
            return False
        while now < started + _SPIN_SECONDS:
            os.sched_yield()
            before, now = now, perf_counter()
            if now - before > _CROWDED_SECONDS:
                self._spin_again = now + (now - before) * _CROWDED_PENALTY
            if self._poll(0):
                return True
        return False


def _device_descriptor() -> int:
    links = (f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd"))
    device = next(link for link in links if os.path.realpath(link) == "/dev/fuse")
    return int(os.path.basename(device))

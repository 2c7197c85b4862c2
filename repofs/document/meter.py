"""Keeps an agent whose texts are costly to judge from taking the daemon's time from the rest."""

import errno
import time
from collections.abc import Iterator
from contextlib import contextmanager

from repofs.errors import Refusal

# In seconds of processor time. Ordinary saves cost under a millisecond and are never charged.
FREE_SECONDS = 0.02
BURST_SECONDS = 2.0
SHARE = 0.1


class Meter:
    def __init__(self) -> None:
        self._paid_off_at = 0.0

    @contextmanager
    def charging(self) -> Iterator[None]:
        wait = self._paid_off_at - time.monotonic() - BURST_SECONDS / SHARE
        if wait > 0:
            reason = "your recent saves were unusually costly to judge"
            advice = f"Wait {wait + 1:.0f} s, and save in fewer, smaller changes"
            raise Refusal(errno.EBUSY, reason, advice, "document: a fair share of time")
        started = time.thread_time()
        try:
            yield
        finally:
            if (cost := time.thread_time() - started) > FREE_SECONDS:
                self._paid_off_at = max(self._paid_off_at, time.monotonic()) + cost / SHARE

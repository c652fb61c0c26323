"""Timeouts that seldom run out. Those of one length share a timer, which is dear to make and to cancel."""

import asyncio
import time
from collections.abc import Callable

Ring = Callable[[], object]


class TimerQueue:
    def __init__(self) -> None:
        self._by_length: dict[float, dict[Ring, float]] = {}
        """Each in the order in which they are due."""

    def set(self, seconds: float, ring: Ring) -> None:
        if (waiting := self._by_length.get(seconds)) is None:
            waiting = self._by_length[seconds] = {}
            asyncio.get_running_loop().call_later(seconds, self._ring_due, seconds)
        waiting[ring] = time.monotonic() + seconds

    def cancel(self, seconds: float, ring: Ring) -> None:
        if waiting := self._by_length.get(seconds):
            waiting.pop(ring, None)

    def _ring_due(self, seconds: float) -> None:
        waiting, now = self._by_length[seconds], time.monotonic()
        while waiting:
            ring, due = next(iter(waiting.items()))
            if due > now:
                asyncio.get_running_loop().call_later(due - now, self._ring_due, seconds)
                return
            del waiting[ring]
            ring()
        del self._by_length[seconds]

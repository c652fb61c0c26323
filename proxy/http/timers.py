"""Cheap timers, for timeouts that seldom expire."""

import asyncio
import time
from collections.abc import Callable

Callback = Callable[[], object]


class TimerQueue:
    """Timeouts of which all with one length share a loop timer, since those are slow to make and cancel."""

    def __init__(self) -> None:
        self._by_length: dict[float, dict[Callback, float]] = {}
        """The deadline of each callback, by the length of its timeout. Each inner table is in due order."""

    def set(self, seconds: float, callback: Callback) -> None:
        if (waiting := self._by_length.get(seconds)) is None:
            waiting = self._by_length[seconds] = {}
            asyncio.get_running_loop().call_later(seconds, self._run_due, seconds)
        waiting[callback] = time.monotonic() + seconds

    def cancel(self, seconds: float, callback: Callback) -> None:
        if waiting := self._by_length.get(seconds):
            waiting.pop(callback, None)

    def _run_due(self, seconds: float) -> None:
        waiting, now = self._by_length[seconds], time.monotonic()
        while waiting:
            callback, due = next(iter(waiting.items()))
            if due > now:
                asyncio.get_running_loop().call_later(due - now, self._run_due, seconds)
                return
            del waiting[callback]
            callback()
        del self._by_length[seconds]

"""Makes calls wait for their turn at an upstream that has a `pace`."""

import asyncio
import time
from collections import deque

from aiolimiter import AsyncLimiter

_LONGEST_STALL = 60.0
"""The seconds for which the event loop may stand still without the queue falling behind for good."""
_TICK = 0.001
_SHORT_WAIT = 0.02
"""A shorter wait is polled for. On uvloop, aiolimiter's own timer spins through its last millisecond."""


class Pacer:
    """Holds the calls that wait for one upstream's `pace`, and releases them in order at its rate.

    The quota store admits a call first. It can refuse with a time to come back, take from several counters
    or none, and remember a slow pace over a restart, and aiolimiter can do none of these. The store also
    bounds the queue, since it admits no call that would wait longer than `pace.wait`.
    """

    def __init__(self, per_second: float) -> None:
        self._per_second = per_second
        self._queue: deque[asyncio.Event] = deque()
        self._next_turn_at = 0.0
        """The time at which the turn after the last one in the queue is due."""
        self._releasing: set[asyncio.Task[None]] = set()

    async def wait_for_turn(self, delay: float) -> None:
        """Returns when the call may be sent. `delay` is the store's estimate of that, in seconds.

        A call that is cancelled stays in the queue, so its turn is not given to another.
        """
        due, interval = time.monotonic() + delay, 1 / self._per_second
        # Turns that this pacer did not see, from before a reload or in another sidecar, start a new queue.
        if not self._queue or abs(due - self._next_turn_at) > interval / 2:
            self._queue, self._next_turn_at = deque(), due
            task = asyncio.create_task(self._release(self._queue, delay * self._per_second))
            self._releasing.add(task)
            task.add_done_callback(self._releasing.discard)
        self._next_turn_at += interval
        self._queue.append(turn := asyncio.Event())
        await turn.wait()

    async def _release(self, queue: deque[asyncio.Event], turns_ahead: float) -> None:
        """Releases the queue's first call after `turns_ahead` turns, and each further one a turn later."""
        # The limiter starts full, since the burst is spent. It is deep, so that a late timer loses no turn.
        depth = turns_ahead + 1 + _LONGEST_STALL * self._per_second
        limiter = AsyncLimiter(depth, depth / self._per_second)
        await limiter.acquire(depth)
        turns = turns_ahead
        while queue:
            while turns < _SHORT_WAIT * self._per_second and not limiter.has_capacity(turns):  # noqa: ASYNC110
                await asyncio.sleep(_TICK)
            await limiter.acquire(turns)
            queue.popleft().set()
            turns = 1

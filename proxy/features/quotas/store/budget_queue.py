"""Queues the calls that wait for others to give back their reservations of a budget."""

import asyncio
import time
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager, suppress

LONGEST_STANDSTILL = 20.0
"""The seconds after which a call gives up if its queue has admitted no call."""
LONGEST_WAIT = 120.0
"""The seconds after which a call gives up even though its queue moves."""
_POLL_EVERY = 0.1
"""The seconds between tries, since a release on another sidecar wakes nobody here."""


class _Queue:
    def __init__(self) -> None:
        self.head = asyncio.Lock()
        self.length = 0
        self.moved_at = 0.0


class Turn:
    """The place at the head of a queue. Only the call that has it asks the store again."""

    def __init__(self, queue: _Queue, released: asyncio.Event, joined_at: float) -> None:
        self._queue = queue
        self._released = released
        self._deadline = min(max(joined_at, queue.moved_at) + LONGEST_STANDSTILL, joined_at + LONGEST_WAIT)

    async def wait_for_release(self) -> bool:
        """Waits until asking again is worthwhile. Returns False if the call has waited long enough."""
        if time.monotonic() >= self._deadline:
            return False
        self._released.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(_POLL_EVERY):
                await self._released.wait()
        return True

    def note_admitted(self) -> None:
        self._queue.moved_at = time.monotonic()


class BudgetQueues:
    """The queues of this process, each of which exists only while calls wait in it."""

    def __init__(self) -> None:
        self._queues: dict[Hashable, _Queue] = {}
        self.released = asyncio.Event()
        """An event that the quota store sets whenever a reservation of this sidecar is settled."""

    @asynccontextmanager
    async def turn(self, name: Hashable) -> AsyncIterator[Turn]:
        """Waits behind the earlier calls of the named queue. None of them waits longer than this one may."""
        queue, joined_at = self._queues.setdefault(name, _Queue()), time.monotonic()
        queue.length += 1
        try:
            async with queue.head:
                yield Turn(queue, self.released, joined_at)
        finally:
            queue.length -= 1
            if not queue.length:
                del self._queues[name]

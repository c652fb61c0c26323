"""Divides a pool of connections among the agents that use it."""

import asyncio
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from proxy.shares import may_take_place


class FairSemaphore:
    """A semaphore that gives each free place to the waiting agent that holds the fewest."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._held: Counter[str] = Counter()
        self._waiting: dict[str, deque[asyncio.Event]] = {}

    @asynccontextmanager
    async def place(self, agent: str) -> AsyncIterator[None]:
        """Holds one place. An empty `agent` is the pool's only user, and may take every place."""
        turn = asyncio.Event()
        self._waiting.setdefault(agent, deque()).append(turn)
        self._hand_out()
        try:
            await turn.wait()
            yield
        finally:
            if turn.is_set():
                self._held[agent] -= 1
            else:
                self._waiting[agent].remove(turn)
            self._hand_out()

    def _hand_out(self) -> None:
        while waiting := [agent for agent, queue in self._waiting.items() if queue]:
            agent = min(waiting, key=self._held.__getitem__)
            if not may_take_place(self._held[agent] if agent else 0, self._held.total(), self._size):
                return
            self._held[agent] += 1
            self._waiting[agent] = self._waiting.pop(agent)  # Among equals, the others come first next time.
            self._waiting[agent].popleft().set()

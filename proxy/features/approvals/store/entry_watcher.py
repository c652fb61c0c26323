"""Wakes each caller that waits on a ledger entry when that entry changes, and no other caller."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass

POLL_INTERVAL = 0.25
"""The seconds between queries, which alone show another process's change, an expiry or a lapsed lease."""

ReadStates = Callable[[Sequence[str]], Awaitable[Sequence[str]]]
"""A function that returns the state of each of these entries, in the same order."""


@dataclass(eq=False, slots=True)
class _Waiter:
    seen: str
    woken: asyncio.Event
    stop: asyncio.Event | None


class EntryWatcher:
    """The callers that wait on entries. One query serves them all, however many changes others make."""

    def __init__(self, read_states: ReadStates) -> None:
        self._read_states = read_states
        self._waiters: dict[str, set[_Waiter]] = {}
        self._polling: asyncio.Task[None] | None = None

    async def wait(
        self, seen: Mapping[str, str], seconds: float | None = None, stop: asyncio.Event | None = None
    ) -> bool:
        """Waits until an entry may have left the state in which it was `seen`, or until `stop` is set.

        Returns False if `seconds` passed first. Otherwise the caller should read its entries again.
        """
        woken = asyncio.Event()
        own = {entry_id: _Waiter(state, woken, stop) for entry_id, state in seen.items()}
        for entry_id, waiter in own.items():
            self._waiters.setdefault(entry_id, set()).add(waiter)
        if self._polling is None or self._polling.done():
            self._polling = asyncio.create_task(self._poll())
        try:
            async with asyncio.timeout(seconds):
                return await woken.wait()
        except TimeoutError:
            return False
        finally:
            for entry_id, waiter in own.items():
                self._waiters[entry_id].remove(waiter)
                if not self._waiters[entry_id]:
                    del self._waiters[entry_id]

    def notify(self, entry_id: str) -> None:
        """Wakes the waiters of an entry that this process has just changed."""
        for waiter in self._waiters.get(entry_id, ()):
            waiter.woken.set()

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(POLL_INTERVAL)
            if not (entry_ids := list(self._waiters)):
                return
            try:
                states = await self._read_states(entry_ids)
            except Exception:  # Each waiter then meets the failure in its own read, and reports it.
                states = [""] * len(entry_ids)
            for entry_id, state in zip(entry_ids, states, strict=True):
                for waiter in self._waiters.get(entry_id, ()):
                    if waiter.seen != state or (waiter.stop and waiter.stop.is_set()):
                        waiter.woken.set()

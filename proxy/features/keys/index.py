"""A sidecar's own list of which keys exist and which are revoked, so that a call need not ask the store."""

import asyncio
import math
import time
from collections.abc import Callable

from proxy.errors import ProxyError
from proxy.features.keys.store.base import PAGE, Change, KeyStore

CURRENT_FOR = 1.5
"""The seconds for which a reading of the store is relied on. It bounds how long a revoked key can work."""
READ_AT_MOST_EVERY = 0.05
_PRUNE_EVERY = 60.0


class KeyIndex:
    """The ids in a store, kept current by reading its changes.

    All callers share one reading, so no number of unknown keys can make the store do more than
    `1 / READ_AT_MOST_EVERY` readings a second.
    """

    def __init__(self, store: KeyStore, clock: Callable[[], float] = time.monotonic) -> None:
        self._store, self._clock = store, clock
        self.kept_until: dict[str, float] = {}
        self.revoked: set[str] = set()
        """The ids that were ever seen revoked. A store that loses data cannot take one out again."""
        self._cursor = ""
        self._read_at = self._tried_at = -math.inf
        self._pruned_at = clock()
        self._reading = asyncio.Lock()
        self._next_reading: asyncio.Task[bool] | None = None

    @property
    def age(self) -> float:
        """The seconds since the last reading that succeeded began."""
        return self._clock() - self._read_at

    def note(self, change: Change) -> None:
        self.kept_until[change.id] = change.kept_until
        if change.is_revoked:
            self.revoked.add(change.id)

    async def catch_up(self) -> None:
        """Returns once every change before this call is known. Raises STATE_UNAVAILABLE."""
        if self._next_reading is None:
            self._next_reading = asyncio.create_task(self._read_in_turn())
        if not await asyncio.shield(self._next_reading):
            message = "The store of issued keys cannot be read, so it is not known whether this key is valid."
            raise ProxyError("STATE_UNAVAILABLE", message, retry_after=1)

    async def _read_in_turn(self) -> bool:
        async with self._reading:
            await asyncio.sleep(self._tried_at + READ_AT_MOST_EVERY - self._clock())
            self._next_reading = None  # Whoever comes from now on may know of a later change.
            try:
                while await self._read_page():
                    pass
            except ProxyError:  # The store has logged why.
                return False
        self._read_at = self._tried_at
        if self._read_at > self._pruned_at + _PRUNE_EVERY:
            self._prune()
        return True

    async def _read_page(self) -> bool:
        """Takes in one page of changes, and returns whether more may follow."""
        self._tried_at = self._clock()
        changes, self._cursor = await self._store.changes(self._cursor)
        for change in changes:
            self.note(change)
        return len(changes) == PAGE

    def _prune(self) -> None:
        now, self._pruned_at = time.time(), self._clock()
        for key_id in [key_id for key_id, until in self.kept_until.items() if until <= now]:
            del self.kept_until[key_id]
            self.revoked.discard(key_id)

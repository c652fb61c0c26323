"""Counts how much of a SQLite file each agent holds. It counts only once the file has reached its bound."""

import time
from collections import Counter

from proxy.shares import share_of
from proxy.storage.sqlite.database import Database

_COUNTED_EVERY = 10.0
"""The least seconds between counts. A count reads the whole table, so later writes are added to it."""
_MOST_TIME_COUNTING = 0.01
"""The largest fraction of the database thread's time that counting may take."""


class BytesByAgent:
    """The bytes that each agent holds in one table. Its methods run in the database's thread."""

    def __init__(self, database: Database, table: str, size_of_row: str) -> None:
        self._database = database
        self._query = f"SELECT agent, sum({size_of_row}) FROM {table} GROUP BY agent"
        self._held: Counter[str] = Counter()
        self._next_count_at = 0.0

    def has_room(self, agent: str, size: int, bound: int) -> bool:
        """Whether the file is within its bound or the agent within its share. If so, `size` is added."""
        if self._database.bytes_used() > bound and self._current()[agent] >= share_of(bound):
            return False
        self.add(agent, size)
        return True

    def add(self, agent: str, size: int) -> None:
        self._held[agent] += size

    def largest(self) -> str | None:
        """Returns the agent that holds the most, or None if the table is empty."""
        return next((agent for agent, _ in self._current().most_common(1)), None)

    def count(self) -> None:
        """Reads each agent's bytes from the table."""
        began = time.monotonic()
        self._held = Counter(dict(self._database.run(self._query)))
        self._next_count_at = began + max(_COUNTED_EVERY, (time.monotonic() - began) / _MOST_TIME_COUNTING)

    def _current(self) -> Counter[str]:
        if time.monotonic() >= self._next_count_at:
            self.count()
        return self._held

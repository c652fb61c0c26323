"""A shared store of short-lived data that can be done without.

It holds items such as pages, cached results and failed calls, as well as counters and marks of recent writes.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

from proxy.storage.spec import StateFile, Store, StoreSpec

MAX_BYTES = 256 * 1024**2
"""The size at which items are evicted. It bounds the whole SQLite file, and each agent's part of Redis."""


class Item(NamedTuple):
    """A stored value, with the time at which it expires."""

    value: bytes
    expires_at: float
    agent: str = ""
    """The agent whose share of the store the item takes. It is empty for the sidecar's own items."""


class Count(NamedTuple):
    """The state of a counter after an increment."""

    value: int
    expires_at: float
    """The time at which the counter starts again from zero."""


class TtlStore(Store, ABC):
    """Items and counters by kind and name, and marks of recent writes by number.

    A feature chooses its own kinds. An item is returned only to a reader who gives the scope that it was put
    with.
    """

    @abstractmethod
    async def put(self, kind: str, name: str, scope: str, item: Item) -> None:
        """Stores an item in place of any of this kind and name.

        When the store is full, older items of the agent that has the most make room.
        """

    @abstractmethod
    async def get(self, kind: str, name: str, scope: str) -> Item | None:
        """Returns the item, or None if it has expired or belongs to another scope."""

    @abstractmethod
    async def take(self, kind: str, name: str, scope: str) -> Item | None:
        """Removes the item and returns it. Of the callers who try at once, only one gets it."""

    @abstractmethod
    async def increment(
        self, kind: str, name: str, seconds: float, agent: str = "", amount: int = 1
    ) -> Count:
        """Adds `amount` to a counter in one atomic step, and returns the new count.

        A counter starts at zero, and expires `seconds` after its first increment. To count for each caller,
        put the caller in `name`. A counter is an item in `agent`'s share, so a full store may evict it.
        """

    @abstractmethod
    async def begin_write(self, name: int, seconds: float) -> float | None:
        """Marks a write as recently sent, and returns when the mark expires.

        Returns None for a duplicate, because the same write is marked already or is still running.
        """

    @abstractmethod
    async def end_write(self, name: int, until: float, seconds: float | None) -> None:
        """Notes that a write has ended, and has its mark expire in `seconds` unless that is None.

        `until` is what `begin_write` returned. A mark that a duplicate has extended is never shortened.
        """

    @abstractmethod
    async def keep_mark(self, name: int, seconds: float) -> None:
        """Marks a write as recently sent for `seconds`, whether or not it is marked already."""

    @abstractmethod
    async def maintain(self) -> None:
        """Deletes what has expired, or renews the marks of running writes.

        It is called about once a second.
        """


STORE = StoreSpec(
    TtlStore,
    sqlite="proxy.storage.ttl_store.sqlite:SqliteTtlStore",
    redis="proxy.storage.ttl_store.redis:RedisTtlStore",
    files=[
        StateFile("shelf.db", "things", mover="proxy.storage.ttl_store.moving:TtlMover", is_moved_last=True)
    ],
    startup_keys=["things", "sizes"],
)

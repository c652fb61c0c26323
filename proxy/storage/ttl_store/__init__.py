"""Short-lived things that can be done without: pages, cached results, failed calls, recent writes."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from proxy.storage.spec import StateFile, Store, StoreSpec

MAX_BYTES = 256 * 1024**2


class Item(NamedTuple):
    value: bytes
    expires_at: float
    agent: str = ""
    """Whose share of the shelf it takes. Empty for what the sidecar keeps for itself."""


class Count(NamedTuple):
    """The state of a counter after an increment."""

    value: int
    expires_at: float
    """The time at which the counter starts again from zero."""


class TtlStore(Store, ABC):
    @abstractmethod
    async def put(self, kind: str, name: str, scope: str, item: Item) -> None:
        """When the shelf is full, older things of the agent that has the most make room."""

    @abstractmethod
    async def get(self, kind: str, name: str, scope: str) -> Item | None: ...

    @abstractmethod
    async def take(self, kind: str, name: str, scope: str) -> Item | None:
        """Of those who try at once, one gets it."""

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
        """Until when it is now marked. None if it was marked already, or is still running."""

    @abstractmethod
    async def end_write(self, name: int, until: float, seconds: float | None) -> None:
        """Moves the end of the mark that `begin_write` set. One that a duplicate extended stays."""

    @abstractmethod
    async def keep_mark(self, name: int, seconds: float) -> None: ...

    @abstractmethod
    async def maintain(self) -> None:
        """About once a second."""


STORE = StoreSpec(
    TtlStore,
    sqlite="proxy.storage.ttl_store.sqlite:SqliteTtlStore",
    redis="proxy.storage.ttl_store.redis:RedisTtlStore",
    files=[
        StateFile("shelf.db", "things", mover="proxy.storage.ttl_store.moving:TtlMover", is_moved_last=True)
    ],
    startup_keys=["things", "sizes"],
)

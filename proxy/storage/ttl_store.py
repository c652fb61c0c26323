"""Short-lived things that can be done without: pages, cached results, failed calls, recent writes."""

from abc import ABC, abstractmethod
from typing import Literal, NamedTuple

MAX_BYTES = 256 * 1024**2

Kind = Literal["page", "cache", "resume", "listing", "handed", "held", "approver", "estimate"]


class Item(NamedTuple):
    value: bytes
    expires_at: float
    agent: str = ""
    """Whose share of the shelf it takes. Empty for what the sidecar keeps for itself."""


class TtlStore(ABC):
    @abstractmethod
    async def put(self, kind: Kind, name: str, scope: str, thing: Item) -> None:
        """When the shelf is full, older things of the agent that has the most make room."""

    @abstractmethod
    async def get(self, kind: Kind, name: str, scope: str) -> Item | None: ...

    @abstractmethod
    async def take(self, kind: Kind, name: str, scope: str) -> Item | None:
        """Of those who try at once, one gets it."""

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

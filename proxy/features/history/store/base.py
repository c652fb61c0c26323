"""The interface of the store of histories."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from proxy.policy.history import Change, Entry
from proxy.storage.spec import Store

MAX_HISTORIES = 1_000_000
"""The number of histories that an agent may have. Past it, the one written longest ago goes."""
OWNER_LENGTH = 32


class Address(NamedTuple):
    """The place of one history in the store."""

    key: str
    """It starts with the digest of its caller, by which an erasure finds it."""
    agent: str
    lifetime: float
    """The seconds for which the history lasts after each write."""


class HistoryStore(Store, ABC):
    """The entries of each history. Every change is atomic, and is made even if its caller is cancelled."""

    @abstractmethod
    async def read(self, address: Address) -> dict[str, Entry]: ...

    @abstractmethod
    async def change(self, address: Address, change: Change) -> dict[str, Entry]:
        """Makes the change now, and returns the entries as they then are."""

    @abstractmethod
    def change_soon(self, address: Address, change: Change) -> asyncio.Future[bool]:
        """Makes the change, or keeps it until an outage ends. The result is False if it could do neither."""

    @abstractmethod
    async def erase(self, callers: Sequence[str]) -> None:
        """Deletes every history of the callers with these digests. It is slow, and so is for commands."""

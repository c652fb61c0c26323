"""A shared store of short-lived data that can be done without.

It holds items such as pages, cached results and failed calls, as well as counters and marks of recent writes.
"""

import asyncio
from abc import ABC, abstractmethod
from typing import NamedTuple

from proxy.storage.encryption.cipher import Cipher, KeyUnavailable
from proxy.storage.spec import StateFile, Store, StoreSpec

MAX_BYTES = 256 * 1024**2
"""The size at which items are evicted. It bounds the whole SQLite file, and each agent's part of Redis."""
_PLAIN_KINDS = frozenset(
    {"definitions", "deployment", "estimate", "held", "list_token", "listing", "own_listing"}
)
"""The kinds that hold no argument, result or secret, so a sidecar that stores only these needs no key."""
KINDS_OF_CALLS = ("cache", "page", "resume")
"""The kinds that hold arguments or results, which a rotation encrypts if they are not yet."""


def context_of(kind: str, name: str) -> str | None:
    """Returns the context under which an item is encrypted, or None for a kind that is stored as it is."""
    return None if kind in _PLAIN_KINDS else f"item {kind} {name}"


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
    with. Items are stored encrypted, and to read one whose key is missing raises KeyUnavailable.
    """

    def __init__(self, cipher: Cipher) -> None:
        self._cipher = cipher

    async def put(self, kind: str, name: str, scope: str, item: Item) -> None:
        """Stores an item in place of any of this kind and name.

        When the store is full, older items of the agent that has the most make room.
        """
        if item.value and (context := context_of(kind, name)):
            await self._cipher.prepare()
            item = item._replace(value=self._cipher.encrypt_if_keyed(item.value, context))
        await self._put_stored(kind, name, scope, item)

    async def get(self, kind: str, name: str, scope: str) -> Item | None:
        """Returns the item, or None if it has expired or belongs to another scope."""
        stored = await self._get_stored(kind, name, scope)
        return stored and self._decrypted(kind, name, stored)

    async def take(self, kind: str, name: str, scope: str) -> Item | None:
        """Removes the item and returns it. Of the callers who try at once, only one gets it."""
        if (stored := await self._take_stored(kind, name, scope)) is None:
            return None
        try:
            return self._decrypted(kind, name, stored)
        except KeyUnavailable:
            await asyncio.shield(self._put_stored(kind, name, scope, stored))
            raise

    def _decrypted(self, kind: str, name: str, stored: Item) -> Item:
        if context := context_of(kind, name):
            return stored._replace(value=self._cipher.decrypt_if_encrypted(stored.value, context))
        return stored

    @abstractmethod
    async def _put_stored(self, kind: str, name: str, scope: str, item: Item) -> None: ...

    @abstractmethod
    async def _get_stored(self, kind: str, name: str, scope: str) -> Item | None: ...

    @abstractmethod
    async def _take_stored(self, kind: str, name: str, scope: str) -> Item | None: ...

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
        StateFile(
            "shelf.db",
            "things",
            mover="proxy.storage.ttl_store.moving:TtlMover",
            is_moved_last=True,
            encrypted=["things.value"],
        )
    ],
    startup_keys=["things", "sizes"],
    encrypted_keys=["thing:*"],
)

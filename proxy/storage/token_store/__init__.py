"""The shared store of OAuth tokens, with the leases by which one sidecar of a fleet renews each.

Its values are encrypted before they reach it. Every write and every deletion raises a slot's version, and a
deleted slot keeps its version for a while, so that nothing older can take its place again.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple
from urllib.parse import quote, unquote

from proxy.errors import ProxyError
from proxy.storage.spec import StateFile, Store, StoreSpec

MAX_TOKENS = 100_000
"""The number of slots of one kind that each agent may fill."""
DELETION_KEPT_FOR = 90 * 86400.0


class Slot(NamedTuple):
    """The place of one token."""

    kind: str
    """A word without a colon, such as `exchange`."""
    agent: str
    """The agent whose share of the store the token takes. It is empty for a token that agents share."""
    id: str

    @property
    def group(self) -> str:
        """The name of the slots that count against one bound."""
        return f"{self.kind}:{quote(self.agent, safe='')}"

    @property
    def name(self) -> str:
        return f"{self.group}:{self.id}"

    @classmethod
    def named(cls, name: str) -> "Slot":
        kind, agent, own = name.split(":", 2)
        return cls(kind, unquote(agent), own)


class Stored(NamedTuple):
    """The content of a slot. An empty slot has no value, and has the version 0 if it was never used."""

    version: int = 0
    value: bytes | None = None


class StoreFull(ProxyError):
    """An agent has `MAX_TOKENS` tokens of a kind already."""

    def __init__(self) -> None:
        super().__init__("STATE_UNAVAILABLE", f"This agent has {MAX_TOKENS} stored tokens, and gets no more.")


class TokenStore(Store, ABC):
    """Encrypted tokens by slot. Every method raises STATE_UNAVAILABLE while the store cannot be used."""

    @abstractmethod
    async def get(self, slot: Slot) -> Stored: ...

    @abstractmethod
    async def put(self, slot: Slot, value: bytes, lifetime: float, after: int | None = None) -> bool:
        """Stores a value, and returns whether it did. It raises StoreFull.

        With `after`, it does so only if the slot still has that version, or has this very value already.
        """

    @abstractmethod
    async def delete(self, slot: Slot, after: int | None = None) -> bytes | None:
        """Empties the slot, and returns what it held. With `after`, it does so only at that version."""

    @abstractmethod
    async def all_of(self, kind: str) -> list[tuple[Slot, bytes]]:
        """Returns every value of a kind. It reads the whole store, so it is for an admin's commands."""

    @abstractmethod
    async def lease(self, slot: Slot, holder: str, seconds: float) -> Stored | None:
        """Makes `holder` the only one who may renew the slot, and returns the slot's content.

        It returns None while another holder has the lease. The holder itself may ask again, to extend it.
        """

    @abstractmethod
    async def release(self, slot: Slot, holder: str) -> None:
        """Ends the lease, if `holder` still has it."""


STORE = StoreSpec(
    TokenStore,
    sqlite="proxy.storage.token_store.sqlite:SqliteTokenStore",
    redis="proxy.storage.token_store.redis:RedisTokenStore",
    files=[
        StateFile(
            "tokens.db",
            "tokens",
            mover="proxy.storage.token_store.moving:TokenMover",
            encrypted=["tokens.value"],
        )
    ],
    encrypted_keys=["token:*"],
)

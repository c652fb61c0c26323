"""What is known of a conversation that a later request does not show: its taint, its proposals, its values.

A trail only grows, so sidecars that add to one at once lose nothing.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from proxy.storage.spec import StateFile, Store, StoreSpec

MAX_HASHES = 1_000_000
"""Of each kind and agent. Past it, the one that was added to longest ago goes."""
REASONING = "reasoning"
MAX_REASONING_HASHES = 20_000
"""This kind has a lower bound, since each trail of it may hold pages of text."""

HashFields = dict[str, str]


def is_reasoning(key: str) -> bool:
    return key.startswith(f"{REASONING}:")


def reasoning_prefix(caller: str) -> str:
    """Returns how the keys of a caller's sealed reasoning begin, so that an erasure can find them."""
    return f"{REASONING}:{caller[:16]}:"


def bound_of(key: str) -> int:
    """Returns how many trails of this key's kind an agent may have."""
    return MAX_REASONING_HASHES if is_reasoning(key) else MAX_HASHES


class HashStore(Store, ABC):
    _secret: bytes | None = None

    @property
    def is_surely_empty(self) -> bool:
        return False

    @abstractmethod
    async def read(self, keys: list[str]) -> list[HashFields]: ...

    @abstractmethod
    async def add(self, hashes: Mapping[str, HashFields], lifetime: float, agent: str = "") -> None:
        """A key is `<kind>:<name>`, and reasoning is added alone. Each trail then lasts for `lifetime`."""

    @abstractmethod
    async def erase_reasoning(self, callers: list[str]) -> None:
        """Deletes the callers' sealed reasoning. It may go through the whole store, so it is for commands."""

    async def secret(self) -> bytes:
        """Made once, and the same for all who share the store."""
        self._secret = self._secret or await self._first_secret()
        return self._secret

    @abstractmethod
    async def _first_secret(self) -> bytes: ...


STORE = StoreSpec(
    HashStore,
    sqlite="proxy.storage.hash_store.sqlite:SqliteHashStore",
    redis="proxy.storage.hash_store.redis:RedisHashStore",
    files=[StateFile("trails.db", "trails", mover="proxy.storage.hash_store.moving:HashMover")],
)

"""The interface of the store of issued keys."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from proxy.storage.spec import Store

LISTED_FOR = 30 * 86400.0
"""The seconds for which an operator's key stays in the store after it has expired or been revoked."""
NEVER = 1e11
"""The `kept_until` of a key without an expiry."""
PAGE = 500


class StoredKey(NamedTuple):
    """One key as the store has it. Only its last four fields ever change."""

    id: str
    body: str
    """The key's hash and its terms, as JSON, which may be encrypted."""
    pool: str
    """The wider of two bounded groups: the agent that first delegated, or nothing for an operator's key."""
    owner: str
    """The narrower group, which keeps one tenant or one caller from using up the pool."""
    kept_until: float
    revoked_at: float | None = None
    revoked_by: str | None = None
    last_used_at: float | None = None


class Change(NamedTuple):
    """The news that a key was issued or revoked."""

    id: str
    kept_until: float
    is_revoked: bool


class Changes(NamedTuple):
    """One page of changes. A page that is not full is the last."""

    changes: list[Change]
    cursor: str
    """The position after this page."""


class KeyStore(Store, ABC):
    """Issued keys by id, and the order in which they changed, so that each sidecar can follow that."""

    @abstractmethod
    async def add(self, key: StoredKey, most_in_pool: int, most_of_owner: int) -> bool:
        """Stores a new key. Returns False, and stores nothing, if its pool or its owner has no room."""

    @abstractmethod
    async def get(self, ids: Sequence[str]) -> dict[str, StoredKey]:
        """Returns those of these keys that the store has."""

    @abstractmethod
    async def revoke(self, key_id: str, by: str) -> StoredKey | None:
        """Revokes a key for good, and returns it. A key that was revoked before stays as it is."""

    @abstractmethod
    async def changes(self, after: str) -> Changes:
        """Returns the keys that changed after a cursor. The empty cursor starts with the oldest key."""

    @abstractmethod
    async def note_uses(self, times: Mapping[str, float]) -> None:
        """Moves the last use of each of these keys forward."""

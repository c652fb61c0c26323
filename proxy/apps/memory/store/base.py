"""What products remember of their sessions and users."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from proxy.storage.spec import Store

MAX_ENTRIES = 1000
"""Of one kind, that one agent keeps for one owner."""


class Space(NamedTuple):
    """Where a key is looked for. A caller chooses no part of it but the kind."""

    owner: str
    """A digest."""
    agent: str
    kind: str
    session: str = ""
    """Empty for what outlasts sessions."""


class Remembered(NamedTuple):
    space: Space
    key: str
    value: str
    updated_at: float


class Memories(Store, ABC):
    @abstractmethod
    async def put(self, space: Space, key: str, value: str, lifetime: float | None) -> bool:
        """False if the key is new, and there is no room for it. Nothing is ever dropped to make room."""

    @abstractmethod
    async def get(self, space: Space, key: str) -> Remembered | None: ...

    @abstractmethod
    async def keys(self, space: Space) -> dict[str, float]:
        """Each with the time of its last change."""

    @abstractmethod
    async def delete(self, space: Space, key: str) -> bool: ...

    @abstractmethod
    async def all_of(self, owner: str) -> list[Remembered]: ...

    @abstractmethod
    async def erase(self, owner: str, agent: str | None) -> int:
        """Of one agent, or of all. Returns how many there were."""

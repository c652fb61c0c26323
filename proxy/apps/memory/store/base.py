"""The interface of the store that holds what products remember of their sessions and users."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from proxy.storage.spec import Store

MAX_ENTRIES = 1000
"""The number of values of one kind that an agent may keep for one owner."""


class Space(NamedTuple):
    """The place in which a key is looked for. A caller chooses no part of it but the kind."""

    owner: str
    """The digest of the tenant and the user."""
    agent: str
    kind: str
    session: str = ""
    """The session that the values belong to. It is empty for values that outlast sessions."""


class Remembered(NamedTuple):
    """A stored value, with its place and the time of its last change."""

    space: Space
    key: str
    value: str
    updated_at: float


class Memories(Store, ABC):
    """Text values by space and key."""

    @abstractmethod
    async def put(self, space: Space, key: str, value: str, lifetime: float | None) -> bool:
        """Stores a value, for good if `lifetime` is None.

        Returns False if the key is new and there is no room for it. Nothing is ever dropped to make room.
        """

    @abstractmethod
    async def get(self, space: Space, key: str) -> Remembered | None: ...

    @abstractmethod
    async def keys(self, space: Space) -> dict[str, float]:
        """Returns the keys in a space, each with the time of its last change."""

    @abstractmethod
    async def delete(self, space: Space, key: str) -> bool:
        """Deletes a value, and returns whether there was one."""

    @abstractmethod
    async def all_of(self, owner: str) -> list[Remembered]:
        """Returns every value of an owner, in all spaces."""

    @abstractmethod
    async def erase(self, owner: str, agent: str | None) -> int:
        """Deletes an owner's values for one agent, or for all if `agent` is None.

        Returns how many there were.
        """

"""The runs of the agent runner, and the last turns of their sessions."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from proxy.storage.spec import Store


class Slot(NamedTuple):
    owner: str
    """A digest, as for memory."""
    agent: str
    name: str


class Saved(NamedTuple):
    version: int
    value: bytes


class Runs(Store, ABC):
    @abstractmethod
    async def get(self, slot: Slot) -> Saved | None: ...

    @abstractmethod
    async def save(self, slot: Slot, after: int, value: bytes, lifetime: float) -> bool:
        """As the version that follows `after`, which is 0 for a new one. Of those who try, one succeeds."""

    @abstractmethod
    async def erase(self, owner: str, agent: str | None) -> int:
        """Of one agent, or of all. Returns how many there were."""

    @abstractmethod
    async def slots_containing(self, owner: str | None, marks: list[bytes]) -> list[Slot]:
        """Returns the slots of one owner, or of all, whose value has any of the marks."""

    @abstractmethod
    async def overwrite(self, slot: Slot, version: int, value: bytes) -> bool:
        """Replaces this version by the next and keeps its expiry, to erase something from it.

        The next save of whoever drives the run fails, so that it cannot put back what was erased.
        """

"""The runs of the agent runner, and the last turns of their sessions."""

from abc import ABC, abstractmethod
from typing import NamedTuple


class Slot(NamedTuple):
    owner: str
    """A digest, as for memory."""
    agent: str
    name: str


class Saved(NamedTuple):
    version: int
    value: bytes


class Runs(ABC):
    @abstractmethod
    async def get(self, slot: Slot) -> Saved | None: ...

    @abstractmethod
    async def save(self, slot: Slot, after: int, value: bytes, lifetime: float) -> bool:
        """As the version that follows `after`, which is 0 for a new one. Of those who try, one succeeds."""

    @abstractmethod
    async def erase(self, owner: str, agent: str | None) -> int:
        """Of one agent, or of all. Returns how many there were."""

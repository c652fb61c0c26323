"""What is known of a conversation that a later request does not show: its taint, its proposals, its values.

A trail only grows, so sidecars that add to one at once lose nothing.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping

MAX_TRAILS = 1_000_000
"""Of each kind and agent. Past it, the one that was added to longest ago goes."""

Trail = dict[str, str]


class Trails(ABC):
    _secret: bytes | None = None

    @property
    def is_surely_empty(self) -> bool:
        return False

    @abstractmethod
    async def read(self, keys: list[str]) -> list[Trail]: ...

    @abstractmethod
    async def add(self, trails: Mapping[str, Trail], lifetime: float, agent: str = "") -> None:
        """A key is `<kind>:<name>`. Each trail then lasts for `lifetime`."""

    async def secret(self) -> bytes:
        """Made once, and the same for all who share the store."""
        self._secret = self._secret or await self._first_secret()
        return self._secret

    @abstractmethod
    async def _first_secret(self) -> bytes: ...

"""The tools that were registered or retired while the sidecar ran."""

from abc import ABC, abstractmethod

from proxy.config.overlay import Change
from proxy.storage.spec import Store


class Registry(Store, ABC):
    @abstractmethod
    async def changes(self) -> list[Change]:
        """In the order of their names."""

    @abstractmethod
    async def stamp(self) -> object:
        """It changes when any sidecar on this store has made a change."""

    @abstractmethod
    async def put(self, change: Change) -> None: ...

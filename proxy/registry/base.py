"""The interface of the registry, which stores the tools that were registered or retired at run time."""

from abc import ABC, abstractmethod

from proxy.config.overlay import Change
from proxy.storage.spec import Store


class Registry(Store, ABC):
    """The latest change to each tool. Changes are applied over the configuration file."""

    @abstractmethod
    async def changes(self) -> list[Change]:
        """Returns every change, in the order of the tools' names."""

    @abstractmethod
    async def stamp(self) -> object:
        """Returns a value that differs after any sidecar on this store has made a change."""

    @abstractmethod
    async def put(self, change: Change) -> None:
        """Stores a change in place of any earlier one to the same tool."""

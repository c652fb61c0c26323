"""The interface of the store that holds the runner's runs, and the last turns of their sessions."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from proxy.storage.encryption.cipher import Cipher, KeyUnavailable
from proxy.storage.spec import Store


class Slot(NamedTuple):
    """The place of one run, or of one session's last turns."""

    owner: str
    """The digest of the tenant and the user, as in the memory store."""
    agent: str
    name: str

    @property
    def context(self) -> str:
        """The context under which the slot's value is encrypted."""
        return f"run {self.owner} {self.agent} {self.name}"


class Saved(NamedTuple):
    """A stored value, with the number of times that it has been written."""

    version: int
    value: bytes


class Runs(Store, ABC):
    """Versioned values by slot.

    A write must name the version that it replaces, so two sidecars cannot both win. A run holds the arguments
    and the results of its calls, so it is stored encrypted.
    """

    def __init__(self, cipher: Cipher) -> None:
        self._cipher = cipher

    def _saved(self, slot: Slot, version: int, stored: bytes) -> Saved:
        return Saved(version, self._cipher.decrypt_if_encrypted(stored, slot.context))

    def _may_hold(self, slot: Slot, stored: bytes, marks: list[bytes]) -> bool:
        try:
            value = self._cipher.decrypt_if_encrypted(stored, slot.context)
        except KeyUnavailable:
            return True
        return any(mark in value for mark in marks)

    @abstractmethod
    async def get(self, slot: Slot) -> Saved | None: ...

    @abstractmethod
    async def save(self, slot: Slot, after: int, value: bytes, lifetime: float) -> bool:
        """Stores the version that follows `after`, which is 0 for a new value.

        Returns False if another writer was first. Of those who try at once, one succeeds.
        """

    @abstractmethod
    async def erase(self, owner: str, agent: str | None) -> int:
        """Deletes an owner's values for one agent, or for all if `agent` is None.

        Returns how many there were.
        """

    @abstractmethod
    async def slots_containing(self, owner: str | None, marks: list[bytes]) -> list[Slot]:
        """Returns the slots of one owner, or of all, whose value has a mark or cannot be decrypted."""

    @abstractmethod
    async def overwrite(self, slot: Slot, version: int, value: bytes) -> bool:
        """Replaces this version by the next and keeps its expiry, to erase something from it.

        The next save of whoever drives the run fails, so that it cannot put back what was erased.
        """

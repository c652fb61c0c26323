"""The interface of the store of suspensions.

A suspension is only ever added and then ended, and its ending is kept. Any two replicas can therefore be
merged in any order, which is how a move to Redis, an outage and a loss of data are all put right.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import NamedTuple

from proxy.features.suspensions.suspension import Suspension
from proxy.storage.spec import Store


class Contents(NamedTuple):
    """Suspensions and endings, each by the suspension's id."""

    active: Mapping[str, Suspension] = {}
    ended: Mapping[str, float] = {}
    """The time at which each was lifted or expired."""


class Replica(ABC):
    """One stored copy of all suspensions. Each method raises ProxyError if the copy cannot be used."""

    synced_at: object = None
    """What `SuspensionSet.sync` has noted of the last time that it merged this replica."""

    @abstractmethod
    async def stamp(self) -> object:
        """Returns a value that differs after anybody has changed the replica. It is cheap to ask for."""

    @abstractmethod
    async def read(self) -> Contents: ...

    @abstractmethod
    async def write(self, added: Contents, forgotten: Collection[str] = ()) -> list[str]:
        """Merges `added` in one step, drops the `forgotten` endings, and returns the ids that it ended.

        A suspension that has ended stays so. Of several writers of one ending, only one is given its id.
        """


class SuspensionStore(Store):
    """The replicas that one sidecar keeps in step."""

    shared: Replica
    """The replica that every sidecar and worker reads: Redis, or else the file."""
    backup: Replica | None = None
    """The file, if the shared replica is Redis."""

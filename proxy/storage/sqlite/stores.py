"""The embedded stores, together."""

from functools import partial

from proxy.config.schema import Config
from proxy.storage.sqlite.buckets import SavedBuckets
from proxy.storage.sqlite.database import Database
from proxy.storage.sqlite.ledger import SqliteLedger
from proxy.storage.sqlite.memories import SqliteMemories
from proxy.storage.sqlite.meter import EmbeddedMeter, LocalCounters
from proxy.storage.sqlite.owners import SqliteOwners
from proxy.storage.sqlite.registry import SqliteRegistry
from proxy.storage.sqlite.runs import SqliteRuns
from proxy.storage.sqlite.shelf import SqliteShelf
from proxy.storage.sqlite.spend import Spend
from proxy.storage.sqlite.trails import SqliteTrails
from proxy.storage.stores import Stores

MAX_REBUILT_BYTES = 256 * 1024**2
"""Calls that need a file wait while it is rebuilt."""
_MAX_REBUILT_FOR_A_CALL = 1024**2


class EmbeddedStores(Stores):
    ledger: SqliteLedger
    shelf: SqliteShelf
    owners: SqliteOwners
    trails: SqliteTrails
    memories: SqliteMemories
    runs: SqliteRuns
    registry: SqliteRegistry

    def __init__(self, config: Config, memory: LocalCounters) -> None:
        super().__init__(config)
        folder = config.state.dir
        self._spend, self._buckets = Spend(folder), SavedBuckets(folder, memory.counters)
        self.meter = EmbeddedMeter(memory, self._spend, self._buckets, lambda: self.config.state)
        self.ledger, self.shelf, self.owners = SqliteLedger(folder), SqliteShelf(folder), SqliteOwners(folder)
        self.registry, self.trails = SqliteRegistry(folder), SqliteTrails(folder)
        self.memories, self.runs = SqliteMemories(folder), SqliteRuns(folder)

    @property
    def is_available(self) -> bool:
        return self._spend.failure is None

    def expire(self) -> None:
        self._spend.expire(self.config.spend.retention)
        self.background.spawn(self.memories.expire())
        self.background.spawn(self.runs.expire())
        self.owners.expire()
        self.trails.expire()
        self._buckets.expire()
        self._wipe_what_calls_erased()

    def _wipe_what_calls_erased(self) -> None:
        for database in [each for each in self._erasable if each.has_remnants]:
            database.in_background(partial(database.wipe, MAX_REBUILT_BYTES))

    async def wipe_erased(self, *, is_command: bool) -> None:
        most = MAX_REBUILT_BYTES if is_command else _MAX_REBUILT_FOR_A_CALL
        for database in self._erasable:
            # A call leaves the busy files alone unless it has erased something there.
            is_busy = database in (self.ledger.database, self.trails.database)
            if is_command or database.has_remnants or not is_busy:
                await database.change_aside(partial(database.wipe, most))

    @property
    def _erasable(self) -> list[Database]:
        return [self.memories.database, self.runs.database, self.ledger.database, self.trails.database]

    async def close(self) -> None:
        await super().close()
        self._wipe_what_calls_erased()
        await self._spend.close()
        await self._buckets.close()
        await self.owners.close()
        await self.shelf.close()
        await self.trails.close()
        await self.registry.close()
        await self.ledger.close()
        await self.memories.close()
        await self.runs.close()

"""The embedded stores, together."""

from proxy.config.schema import Config
from proxy.state.embedded.ledger import SqliteLedger
from proxy.state.embedded.memories import SqliteMemories
from proxy.state.embedded.meter import EmbeddedMeter, Memory
from proxy.state.embedded.owners import SqliteOwners
from proxy.state.embedded.registry import SqliteRegistry
from proxy.state.embedded.runs import SqliteRuns
from proxy.state.embedded.shelf import SqliteShelf
from proxy.state.embedded.spend import Spend
from proxy.state.embedded.trails import SqliteTrails
from proxy.state.stores import Stores


class EmbeddedStores(Stores):
    ledger: SqliteLedger
    shelf: SqliteShelf
    owners: SqliteOwners
    trails: SqliteTrails
    memories: SqliteMemories
    runs: SqliteRuns
    registry: SqliteRegistry

    def __init__(self, config: Config, memory: Memory) -> None:
        super().__init__(config)
        folder = config.state.dir
        self._spend = Spend(folder)
        self.meter = EmbeddedMeter(memory, self._spend, lambda: self.config.state)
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

    async def close(self) -> None:
        await super().close()
        await self._spend.close()
        await self.owners.close()
        await self.shelf.close()
        await self.trails.close()
        await self.registry.close()
        await self.ledger.close()
        await self.memories.close()
        await self.runs.close()

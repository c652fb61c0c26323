"""The fleet's stores, together."""

from contextlib import suppress
from typing import TYPE_CHECKING

from proxy.config.schema import Config
from proxy.errors import ProxyError
from proxy.storage.redis import erasures, unmoved_files
from proxy.storage.redis.append_only import AppendOnlyFile
from proxy.storage.redis.connection import RedisConnection
from proxy.storage.redis.ledger import RedisLedger
from proxy.storage.redis.memories import RedisMemories
from proxy.storage.redis.memory_shares import MemoryShares
from proxy.storage.redis.meter import FleetMeter
from proxy.storage.redis.owners import RedisOwners
from proxy.storage.redis.registry import RedisRegistry
from proxy.storage.redis.runs import RedisRuns
from proxy.storage.redis.shelf import RedisShelf
from proxy.storage.redis.trails import RedisTrails
from proxy.storage.sqlite.meter import LocalCounters
from proxy.storage.sqlite.registry import SqliteRegistry
from proxy.storage.stores import Stores

if TYPE_CHECKING:
    from proxy.storage.redis.moving import Move


class FleetStores(Stores):
    meter: FleetMeter
    memories: RedisMemories
    _move: "Move | None" = None

    def __init__(self, config: Config, memory: LocalCounters) -> None:
        super().__init__(config)
        self.link = link = RedisConnection(lambda: self.config.state, self.losses)
        self.meter = FleetMeter(link, memory, lambda: self.config)
        self._shares = shares = MemoryShares(link)
        self.ledger, self.shelf = RedisLedger(link, shares), RedisShelf(link, shares)
        self.memories, self.runs = RedisMemories(link, shares), RedisRuns(link, shares)
        self.owners, self.trails = RedisOwners(link), RedisTrails(link)
        self._local_registry = SqliteRegistry(config.state.dir)
        self.registry = RedisRegistry(link, self._local_registry)
        self._append_only_file = AppendOnlyFile()

    @property
    def is_available(self) -> bool:
        return self.link.is_up

    async def move_in(self) -> None:
        if self._move is None and unmoved_files.may_exist(self.config.state.dir):
            from proxy.storage.redis.moving import Move

            self._move = Move(self.config, self.link, self.memories)
            self._move.stop_sending_from_ledger()
            await self.link.run_first(self._move.begin)

    async def plan_move(self) -> None:
        if unmoved_files.of_an_earlier_release(self.config.state.dir):
            from proxy.storage.redis.moving import Move

            await Move(self.config, self.link, self.memories).plan()

    def expire(self) -> None:
        """Each key has its own time to live."""
        self.link.backup.expire()

    async def count_shares(self) -> None:
        with suppress(ProxyError):
            await self._shares.sync()

    async def wipe_erased(self, *, is_command: bool) -> None:
        await erasures.note(self.link, erasures.BY_ANY_COMMAND if is_command else erasures.BY_ANY_CALL)
        if is_command:  # A rewrite forks the server, so no agent's call may cause one.
            await self._append_only_file.rewrite(self.config.state)
            if self._move:
                await self._move.erase_from_stale_files(self.link.send)

    async def close(self) -> None:
        await super().close()
        if self._move:
            await self._move.close()
        self.meter.save_known_spend()
        await self.link.close()
        self.meter.journal.close()
        await self._local_registry.close()

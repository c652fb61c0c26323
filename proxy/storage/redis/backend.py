"""The storage of a sidecar that shares Redis with the rest of its fleet."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from proxy.config.schema import Config
from proxy.errors import ProxyError
from proxy.storage.base import Storage
from proxy.storage.encryption.survey import Survey
from proxy.storage.redis import backup, erasures
from proxy.storage.redis.append_only import AppendOnlyFile
from proxy.storage.redis.connection import RedisConnection
from proxy.storage.redis.key_holders import KeyHolders
from proxy.storage.redis.memory_shares import MemoryShares
from proxy.storage.redis.moving.move import Move
from proxy.storage.redis.moving.unmoved_files import UnmovedFiles
from proxy.storage.spec import StoreSpec
from proxy.storage.sqlite.files import FileMonitor


class RedisStorage(Storage):
    """Every store, on one connection to Redis."""

    def __init__(
        self, config: Config, specs: Sequence[StoreSpec], files: FileMonitor, previous: Storage | None
    ) -> None:
        super().__init__(config, specs, files, previous)
        self.connection = RedisConnection(lambda: self.config.state, self.losses)
        self.shares = MemoryShares(self.connection)
        self._append_only_file = AppendOnlyFile()
        self._unmoved = UnmovedFiles(config.state.dir, specs)
        self._move: Move | None = None
        self._key_holders = KeyHolders(self.connection)
        self._keys_of_backup: list[str] = []
        """The keys that were in force when the backup was last encrypted under the first."""
        for spec in specs:
            self._add(spec, spec.redis)

    @classmethod
    async def open(
        cls, config: Config, specs: Sequence[StoreSpec], files: FileMonitor, previous: Storage | None
    ) -> "RedisStorage":
        """Checks the files that are left from a time without Redis, opens the stores, and connects."""
        unmoved = UnmovedFiles(config.state.dir, specs)
        await asyncio.to_thread(backup.require_whole, config.state.dir)
        await asyncio.to_thread(unmoved.require_whole)
        await asyncio.to_thread(unmoved.note_if_new_to_redis, config.audit_dir)
        storage = cls(config, specs, files, previous)
        await storage.connection.start()
        return storage

    def _backend_fault(self) -> str | None:
        return super()._backend_fault() if self.connection.is_up else "Redis cannot be used."

    async def move_in(self) -> None:
        if self._move is None and self._unmoved.may_exist():
            self._move = Move(self, self._unmoved)
            self._move.announce()
            await self.connection.run_first(self._move.begin)

    async def plan_move(self) -> None:
        if self._unmoved.of_an_earlier_release():
            await Move(self, self._unmoved).plan()

    def expire(self) -> None:
        super().expire()
        self.connection.backup.expire()  # Each key in Redis has its own time to live.

    async def count_shares(self) -> None:
        with suppress(ProxyError):
            await self.shares.sync()

    async def maintain_keys(self) -> None:
        key_ids = list(self.cipher.key_ids) if self.cipher.has_key else []
        with suppress(ProxyError):
            # No command reaches another sidecar's backup, so each encrypts its own again.
            if len(key_ids) > 1 and key_ids != self._keys_of_backup:
                self.background.spawn(self._reencrypt_backup())
            self._keys_of_backup = key_ids
            await self._key_holders.announce(key_ids)

    async def _reencrypt_backup(self) -> None:
        await self.connection.backup.survey(Survey(self.cipher, reencrypts=True))

    async def keys_of_others(self) -> list[list[str]]:
        return await self._key_holders.of_others()

    async def survey(self, survey: Survey) -> None:
        from proxy.storage.redis.encrypted_values import survey_keys

        for spec in self.specs:
            await survey_keys(survey, self._stores[spec.interface], spec, self.connection)
        if survey.reencrypted:  # The old forms linger in the file.
            await self._append_only_file.rewrite(self.config.state)
        await self.connection.backup.survey(survey)

    async def wipe_erased(self, *, is_command: bool) -> None:
        await erasures.note(self.connection, erasures.BY_ANY_COMMAND if is_command else erasures.BY_ANY_CALL)
        if is_command:  # A rewrite forks the server, so no agent's call may cause one.
            await self._append_only_file.rewrite(self.config.state)
            if self._move:
                await self._move.erase_from_stale_files(self.connection.send)

    async def _before_stores_close(self) -> None:
        if self._move:
            await self._move.close()
        await self.connection.close()

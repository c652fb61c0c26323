"""The storage of a sidecar without Redis, and the base of a store that keeps one SQLite file."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from proxy.config.schema import Config
from proxy.storage.base import Storage
from proxy.storage.spec import Store, StoreSpec
from proxy.storage.sqlite.database import Database
from proxy.storage.sqlite.files import FileMonitor

if TYPE_CHECKING:
    from proxy.storage.encryption.survey import Survey

MAX_REBUILT_BYTES = 256 * 1024**2
"""The size of the largest file that is rebuilt after an erasure. Calls that need the file wait meanwhile."""
_MAX_REBUILT_FOR_A_CALL = 1024**2


class SqliteStore(Store):
    """A store that keeps one SQLite file."""

    database: Database
    is_erasable = False
    """Whether an erasure can reach the file, which must then be wiped of the copies that SQLite leaves."""
    is_busy = False
    """Whether ordinary calls use the file, so that a call wipes it only if something was erased in it."""

    async def close(self) -> None:
        await self.database.aclose()


class SqliteStorage(Storage):
    """Every store, in this process's memory and in the files of `state.dir`."""

    def __init__(
        self, config: Config, specs: Sequence[StoreSpec], files: FileMonitor, previous: Storage | None
    ) -> None:
        super().__init__(config, specs, files, previous)
        self.folder = config.state.dir
        for spec in specs:
            self._add(spec, spec.sqlite)
        erasable = [
            each for each in self._stores.values() if isinstance(each, SqliteStore) and each.is_erasable
        ]
        self._erasable = sorted(erasable, key=lambda store: store.is_busy)
        """The stores to wipe. The busy ones come last, since a reader is most likely to hold them up."""

    def expire(self) -> None:
        super().expire()
        self._wipe_what_calls_erased()

    async def maintain_keys(self) -> None:
        self.cipher.restore_key_file()

    async def survey(self, survey: "Survey") -> None:
        from proxy.storage.sqlite.encrypted_values import survey_file

        for spec in self.specs:
            store = self._stores[spec.interface]
            for file in (each for each in spec.files if each.encrypted):
                assert isinstance(store, SqliteStore), file
                database, before = store.database, survey.reencrypted
                if database.exists:
                    await survey_file(survey, store, database, file.encrypted)
                if survey.reencrypted > before:  # The old forms linger in the log and in unused pages.
                    await database.change_in_thread(partial(database.wipe, MAX_REBUILT_BYTES))

    async def wipe_erased(self, *, is_command: bool) -> None:
        most = MAX_REBUILT_BYTES if is_command else _MAX_REBUILT_FOR_A_CALL
        for store in self._erasable:
            database = store.database
            if is_command or database.has_remnants or not store.is_busy:
                await database.change_in_thread(partial(database.wipe, most))

    async def _before_stores_close(self) -> None:
        self._wipe_what_calls_erased()

    def _wipe_what_calls_erased(self) -> None:
        """Queues the wiping of the files that were too large to rebuild during a call."""
        for database in (store.database for store in self._erasable):
            if database.has_remnants:
                database.in_background(partial(database.wipe, MAX_REBUILT_BYTES))

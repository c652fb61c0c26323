"""The suspensions in `suspensions.db`. The file is closed after each use, so its time shows a change."""

import os
import time
from collections.abc import Collection
from contextlib import closing

from proxy.features.suspensions.store.base import Contents, Replica, SuspensionStore
from proxy.features.suspensions.suspension import Suspension
from proxy.storage.base import Storage
from proxy.storage.sqlite.backend import SqliteStore
from proxy.storage.sqlite.database import Database

FORMAT_VERSION = 1
_SCHEMA = """
CREATE TABLE IF NOT EXISTS active (id TEXT PRIMARY KEY, suspension TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS ended (id TEXT PRIMARY KEY, ended_at REAL NOT NULL);
"""
_ADD = "INSERT OR IGNORE INTO active SELECT ?1, ?2 WHERE ?1 NOT IN (SELECT id FROM ended)"
_COARSEST_FILE_TIME = 2.0
"""The seconds within which two changes may leave a file with the same time."""


class SqliteSuspensions(SqliteStore, SuspensionStore):
    def __init__(self, storage: Storage) -> None:
        path = storage.config.state.dir / "suspensions.db"
        self.database = Database(path, _SCHEMA, FORMAT_VERSION, "its suspensions", is_durable=True)
        self.shared = _FileReplica(self.database)


class _FileReplica(Replica):
    def __init__(self, database: Database) -> None:
        self._database = database

    async def stamp(self) -> object:
        if (file := _status_of(str(self._database.path))) is None:
            return None
        if abs(time.time() - file.st_mtime) < _COARSEST_FILE_TIME:
            return object()
        # A change stays in the write-ahead log while another process has the file open.
        log = _status_of(f"{self._database.path}-wal")
        return file.st_mtime_ns, log.st_size if log else 0

    async def read(self) -> Contents:
        def read() -> Contents:
            with closing(self._database) as database:  # An ending may come between the two, and then wins.
                rows = database.run("SELECT id, suspension FROM active")
                active = {name: Suspension.unpack(packed.encode()) for name, packed in rows}
                return Contents(active, dict(database.run("SELECT id, ended_at FROM ended")))

        return await self._database.in_thread(read) if self._database.exists else Contents()

    async def write(self, added: Contents, forgotten: Collection[str] = ()) -> list[str]:
        def write() -> list[str]:
            with closing(self._database) as database, database.transaction():
                database.run_for_each(_ADD, ((each.id, each.packed()) for each in added.active.values()))
                database.run_for_each("DELETE FROM active WHERE id = ?", zip(added.ended))
                database.run_for_each("DELETE FROM ended WHERE id = ?", zip(forgotten))
                end = "INSERT OR IGNORE INTO ended VALUES (?, ?)"
                return [name for name, at in added.ended.items() if database.change(end, name, at)]

        return await self._database.change_in_thread(write)


def _status_of(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)  # noqa: PTH116
    except OSError:
        return None

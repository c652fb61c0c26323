"""The registry in `registry.db`. The file is closed after each use, so its time shows when it changed."""

import json
from contextlib import closing
from typing import Any

from proxy.config.overlay import Change
from proxy.registry.base import Registry
from proxy.storage.base import Storage
from proxy.storage.sqlite.backend import SqliteStore
from proxy.storage.sqlite.database import Database

FORMAT_VERSION = 1
_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS tools (name TEXT PRIMARY KEY, descriptor TEXT NOT NULL, base TEXT NOT NULL);"
)


class SqliteRegistry(SqliteStore, Registry):
    def __init__(self, storage: Storage) -> None:
        holds = "the tools registered at run time"
        self.database = Database(
            storage.config.state.dir / "registry.db", _SCHEMA, FORMAT_VERSION, holds, is_durable=True
        )

    async def changes(self) -> list[Change]:
        if not self.database.exists:
            return []
        rows = await self._run("SELECT name, descriptor, base FROM tools ORDER BY name")
        return [Change(name, json.loads(descriptor), base) for name, descriptor, base in rows]

    async def stamp(self) -> int | None:
        try:
            return self.database.path.stat().st_mtime_ns
        except OSError:
            return None

    async def put(self, change: Change) -> None:
        values = change.name, json.dumps(change.descriptor), change.base
        await self._run("REPLACE INTO tools VALUES (?, ?, ?)", *values)

    async def _run(self, statement: str, *values: object) -> list[Any]:
        def run() -> list[Any]:
            with closing(self.database) as database:
                return database.run(statement, *values)

        return await self.database.in_thread(run)

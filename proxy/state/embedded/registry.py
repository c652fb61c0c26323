"""The registry in SQLite. The file is closed after each use, which makes its time a stamp."""

import json
from contextlib import closing
from pathlib import Path

from proxy.config.overlay import Change
from proxy.state.embedded.database import Database
from proxy.state.registry import Registry

FORMAT_VERSION = 1
_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS tools (name TEXT PRIMARY KEY, descriptor TEXT NOT NULL, base TEXT NOT NULL);"
)


class SqliteRegistry(Registry):
    def __init__(self, folder: Path) -> None:
        holds = "the tools registered at run time"
        self._database = Database(folder / "registry.db", _SCHEMA, FORMAT_VERSION, holds, is_durable=True)

    async def changes(self) -> list[Change]:
        if not self._database.path.exists():
            return []
        with closing(self._database) as database:
            rows = database.run("SELECT name, descriptor, base FROM tools ORDER BY name")
        return [Change(name, json.loads(descriptor), base) for name, descriptor, base in rows]

    async def stamp(self) -> int | None:
        try:
            return self._database.path.stat().st_mtime_ns
        except OSError:
            return None

    async def put(self, change: Change) -> None:
        with closing(self._database) as database:
            values = change.name, json.dumps(change.descriptor), change.base
            database.run("REPLACE INTO tools VALUES (?, ?, ?)", *values)

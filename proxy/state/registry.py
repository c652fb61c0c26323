"""The tools that were registered or retired while the sidecar ran."""

import json
from pathlib import Path

from proxy.config.overlay import Change
from proxy.state.database import Database

FORMAT_VERSION = 1
_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS tools (name TEXT PRIMARY KEY, descriptor TEXT NOT NULL, base TEXT NOT NULL);"
)


class Registry:
    def __init__(self, folder: Path) -> None:
        holds = "the tools registered at run time"
        self._database = Database(folder / "registry.db", _SCHEMA, FORMAT_VERSION, holds, is_durable=True)

    def changes(self) -> list[Change]:
        if not self._database.path.exists():
            return []
        rows = self._database.run("SELECT name, descriptor, base FROM tools ORDER BY name")
        return [Change(name, json.loads(descriptor), base) for name, descriptor, base in rows]

    def stamp(self) -> int | None:
        """It changes when any sidecar on this folder has made a change."""
        try:
            return self._database.path.stat().st_mtime_ns
        except OSError:
            return None

    def put(self, change: Change) -> None:
        statement = "REPLACE INTO tools VALUES (?, ?, ?)"
        self._database.run(statement, change.name, json.dumps(change.descriptor), change.base)

    def close(self) -> None:
        self._database.close()

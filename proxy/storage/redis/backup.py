"""A sidecar's own copy of what must outlive a loss in Redis: sent calls, taint, spend and tool changes.

It holds no arguments and no results. It is written behind the calls, so that none waits for the disk.
"""

import json
import re
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from adapters.json_text import JsonObject
from proxy.errors import ProxyError
from proxy.storage.encryption.envelope import TEXT_MAGIC
from proxy.storage.encryption.survey import Survey
from proxy.storage.redis.epochs import Epoch
from proxy.storage.sqlite import files
from proxy.storage.sqlite.database import Database

FORMAT_VERSION = 1
MAX_COPIES = 1_000_000
"""The number of copies of one kind that are kept for each agent. Past it, those that expire first go."""
MAX_UNWRITTEN = 100_000
"""The number of copies that wait in memory while the file cannot be written."""
FOR_GOOD = 3650 * 86400.0
"""The lifetime of a copy that should never expire."""
_FILE_NAME = "fleet.db"
_PAGE = 200
_SCHEMA = """
CREATE TABLE IF NOT EXISTS epochs (
    namespace TEXT PRIMARY KEY, id TEXT NOT NULL, found_at INTEGER NOT NULL, writes INTEGER NOT NULL
);
CREATE TABLE IF NOT EXISTS copies (
    namespace TEXT, kind TEXT, name TEXT, fields TEXT NOT NULL, expires_at REAL NOT NULL,
    agent TEXT NOT NULL, PRIMARY KEY (namespace, kind, name)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS copies_by_expiry ON copies (kind, agent, expires_at);
"""
_KEEP = (
    "INSERT INTO copies VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET expires_at = excluded.expires_at,"
    " fields = iif(expires_at > ?, json_patch(fields, excluded.fields), excluded.fields)"
)
_KEEP_EPOCH = (
    "INSERT INTO epochs VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE"
    " SET id = excluded.id, found_at = excluded.found_at, writes = excluded.writes"
    " WHERE (excluded.found_at, excluded.writes) > (found_at, writes)"
)
_LIVE = "SELECT name, fields, expires_at FROM copies WHERE namespace = ? AND kind = ? AND expires_at > ?"
_ENCRYPTED = re.compile(f'(?<="){TEXT_MAGIC}[A-Za-z0-9+/=]+(?=")')

Kind = str
"""The name under which one store keeps one sort of copy, such as "spend"."""


def require_whole(folder: Path) -> None:
    """Raises DamagedFile if the backup has lost data. Calls do not need it, so only a start checks it."""
    files.require_whole({folder / _FILE_NAME: "copies"})


class Copy(NamedTuple):
    """The backed-up fields of one value in Redis."""

    name: str
    fields: JsonObject
    expires_at: float
    agent: str = ""
    """The agent whose share of the file the copy takes. It is not read back."""

    @property
    def lifetime(self) -> float:
        return max(self.expires_at - time.time(), 0.001)


class Backup:
    """The copies in `fleet.db` for one Redis namespace, and the last epoch that was seen there."""

    def __init__(self, folder: Path, namespace: str) -> None:
        self._database = Database(folder / _FILE_NAME, _SCHEMA, FORMAT_VERSION, "its copy of keys and taint")
        self._namespace = namespace
        self._unwritten: deque[tuple[Kind, Copy]] = deque(maxlen=MAX_UNWRITTEN)
        """The copies that the file lacks.

        Only the database's thread takes from it, and only to write them.
        """
        self._is_write_queued = self._is_failing = False
        self._kept_epoch = ("", 0, 0)

    def keep(self, kind: Kind, name: str, fields: JsonObject, lifetime: float, agent: str = "") -> None:
        """Adds the fields to the copy of this name, which then lasts for `lifetime`."""
        self._unwritten.append((kind, Copy(name, fields, time.time() + lifetime, agent)))
        if not self._is_write_queued and not self._is_failing:
            self._is_write_queued = True
            self._database.in_background(self._write)

    def forget(self, kind: Kind, name: str) -> None:
        self.keep(kind, name, {}, -1)

    async def look_up(self, kind: Kind, names: list[str]) -> list[Copy]:
        """Returns the unexpired copies of these names, whether or not they are in the file yet."""

        def read() -> list[Copy]:
            self._write()
            found = self._select(kind, "name IN (SELECT value FROM json_each(?))", json.dumps(names))
            return found + [each for each in self._still_unwritten(kind) if each.name in names]

        return await self._database.in_thread(read)

    async def pages(self, kind: Kind) -> AsyncIterator[list[Copy]]:
        """Yields every copy of a kind that has not expired."""
        await self.flush()
        unwritten, last = await self._database.in_thread(lambda: self._still_unwritten(kind)), ""
        while page := await self._page_after(kind, last):
            yield page
            last = page[-1].name
        for start in range(0, len(unwritten), _PAGE):
            yield unwritten[start : start + _PAGE]

    async def _page_after(self, kind: Kind, name: str) -> list[Copy]:
        return await self._database.in_thread(
            lambda: self._select(kind, "name > ? ORDER BY name LIMIT ?", name, _PAGE)
        )

    async def last_epoch(self) -> Epoch:
        """Returns what sidecars on this folder knew of Redis when they last ran."""
        with suppress(ProxyError):
            if self._database.exists:
                query = "SELECT id, found_at, writes FROM epochs WHERE namespace = ?"
                for row in await self._database.run_in_thread(query, self._namespace):
                    return Epoch(*row)
        return Epoch()

    def keep_epoch(self, epoch: Epoch) -> None:
        """Stores the epoch in the background, after the copies that were kept before it."""
        row = epoch.id, epoch.found_at, epoch.writes
        if row != self._kept_epoch:
            self._kept_epoch = row
            self._database.in_background(self._write)
            self._database.in_background(lambda: self._database.run(_KEEP_EPOCH, self._namespace, *row))

    def expire(self) -> None:
        if self._database.exists:
            self._database.in_background(self._expire)

    async def survey(self, survey: Survey) -> None:
        """Shows the survey each encrypted text in a copy, and replaces those that it wants."""
        await self.flush()
        before, last = survey.reencrypted, ("", "")
        while self._database.exists and (
            page := await self._database.change_in_thread(partial(self._survey_page, survey, last))
        ):
            last = page
        if survey.reencrypted > before:
            await self._database.in_thread(self._database.erase_deleted)

    def _survey_page(self, survey: Survey, after: tuple[str, str]) -> tuple[str, str] | None:
        """Goes through the copies that follow a kind and a name, and returns the last one's, or None."""

        def replacement(found: re.Match[str]) -> str:
            is_wanted = survey.is_authentic(found[0]) and survey.wants(found[0])  # Callers name keys too.
            return (is_wanted and survey.replacement(found[0])) or found[0]

        rows = self._database.run(
            "SELECT kind, name, fields FROM copies WHERE namespace = ? AND (kind, name) > (?, ?)"
            " AND expires_at > ? AND instr(fields, ?) ORDER BY kind, name LIMIT ?",
            *(self._namespace, *after, time.time(), TEXT_MAGIC, _PAGE),
        )
        for kind, name, fields in rows:
            if (new := _ENCRYPTED.sub(replacement, fields)) != fields:
                survey.reencrypted += self._database.change(
                    "UPDATE copies SET fields = ? WHERE (namespace, kind, name, fields) = (?, ?, ?, ?)",
                    *(new, self._namespace, kind, name, fields),
                )
        return rows[-1][:2] if rows else None

    async def flush(self) -> None:
        """Writes the copies that are still in memory to the file."""
        await self._database.in_thread(self._write)

    async def close(self) -> None:
        await self.flush()
        await self._database.aclose()

    def _write(self) -> None:
        self._is_write_queued = False
        if not self._unwritten:
            return
        taken: list[tuple[Kind, Copy]] = []
        try:
            with self._database.transaction():
                taken, now = [self._unwritten.popleft() for _ in range(len(self._unwritten))], time.time()
                rows = (
                    (self._namespace, kind, name, json.dumps(fields), expires_at, agent, now)
                    for kind, (name, fields, expires_at, agent) in taken
                )
                self._database.run_for_each(_KEEP, rows)
            self._is_failing = False
        except ProxyError:  # The database has logged why, and the next heartbeat tries again.
            self._unwritten.extendleft(reversed(taken))
            self._is_failing = True

    def _select(self, kind: Kind, condition: str, *values: object) -> list[Copy]:
        with suppress(ProxyError):
            rows = self._database.run(f"{_LIVE} AND {condition}", self._namespace, kind, time.time(), *values)
            return [Copy(name, json.loads(fields), expires_at) for name, fields, expires_at in rows]
        return []

    def _still_unwritten(self, kind: Kind) -> list[Copy]:
        found: dict[str, Copy] = {}
        for its_kind, copy in self._unwritten.copy():
            if its_kind == kind:
                before = found[copy.name].fields if copy.name in found else {}
                found[copy.name] = copy._replace(fields=before | copy.fields)
        return [each for each in found.values() if each.expires_at > time.time()]

    def _expire(self) -> None:
        for kind, agent in self._database.run("SELECT DISTINCT kind, agent FROM copies"):
            self._database.run(
                "DELETE FROM copies WHERE kind = ?1 AND agent = ?4 AND expires_at <= max(?2, coalesce("
                "(SELECT expires_at FROM copies WHERE kind = ?1 AND agent = ?4 ORDER BY expires_at DESC"
                " LIMIT 1 OFFSET ?3), 0))",
                *(kind, time.time(), MAX_COPIES, agent),
            )

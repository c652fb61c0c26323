"""Keeps the token buckets of slow limits in `buckets.db`, so that a restart does not refill them."""

import math
import os
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from proxy.errors import ProxyError
from proxy.features.quotas import counters
from proxy.features.quotas.counters import Buckets, Counters
from proxy.storage.background import Background
from proxy.storage.sqlite.database import Database

FORMAT_VERSION = 1
SAVE_EVERY = 2.0
# `used_at` is by the wall clock, since the counters' monotonic clock starts again with the machine.
_SCHEMA = """
CREATE TABLE IF NOT EXISTS buckets (
    limit_id TEXT, id INTEGER, agent TEXT NOT NULL, per_second REAL NOT NULL, used REAL NOT NULL,
    used_at REAL NOT NULL, PRIMARY KEY (limit_id, id)
) WITHOUT ROWID;
"""
_DELETE_FULL = "DELETE FROM buckets WHERE used_at + used / per_second <= ?"
_DELETE_EXCESS = (
    "DELETE FROM buckets WHERE (limit_id, id) IN (SELECT limit_id, id FROM (SELECT limit_id, id,"
    " row_number() OVER (PARTITION BY limit_id, agent ORDER BY used_at DESC) AS place FROM buckets)"
    " WHERE place > ?)"
)


class SavedBuckets:
    """Saves buckets in the background, so that calls use only memory. The first save creates the file."""

    def __init__(self, folder: Path, live: Counters) -> None:
        self._database = Database(folder / "buckets.db", _SCHEMA, FORMAT_VERSION, "the buckets of its limits")
        self._counters = live
        self._background = Background()
        self._due_at = 0.0

    async def restore(self) -> None:
        """Reads the buckets that the last process saved into the counters."""
        if os.access(self._database.path, os.F_OK):
            with suppress(ProxyError):  # The database has logged why, and readiness fails.
                for buckets in await self._database.in_thread(self._read):
                    self._counters.restore(buckets)

    def save_if_due(self) -> None:
        if time.monotonic() >= self._due_at and (changed := self._counters.take_unsaved()):
            self._due_at = math.inf  # A slow disk must not make writes queue up.
            self._background.spawn(self._save(changed))

    def expire(self) -> None:
        if os.access(self._database.path, os.F_OK):
            self._database.in_background(self._expire)

    async def close(self) -> None:
        await self._background.finish()
        if changed := self._counters.take_unsaved():
            await self._save(changed)
        self._due_at = math.inf
        await self._database.aclose()

    async def _save(self, changed: list[Buckets]) -> None:
        try:
            await self._database.in_thread(partial(self._write, changed))
        except ProxyError:  # The database has logged why, and the buckets wait for the next try.
            for buckets in changed:
                self._counters.note_unsaved(buckets)
        finally:
            self._due_at = time.monotonic() + SAVE_EVERY

    def _write(self, changed: list[Buckets]) -> None:
        offset = time.time() - time.monotonic()
        rows = (
            (each.limit, key, each.agent, each.per_second, level.real, level.imag + offset)
            for each in changed
            for key, level in each.levels.items()
        )
        with self._database.transaction():
            self._database.run_for_each("REPLACE INTO buckets VALUES (?, ?, ?, ?, ?, ?)", rows)

    def _read(self) -> list[Buckets]:
        with suppress(ProxyError):  # A file that cannot be written may still be read.
            self._expire()
        now, monotonic_now = time.time(), time.monotonic()
        found: dict[tuple[str, str, float], dict[int, complex]] = {}
        for limit, key, agent, rate, used, at in self._database.each(
            "SELECT * FROM buckets ORDER BY used_at"
        ):
            # A clock that was set back must not add to what is used.
            found.setdefault((limit, agent, rate), {})[key] = complex(
                used, monotonic_now - max(0.0, now - at)
            )
        return [Buckets(*names, levels) for names, levels in found.items()]

    def _expire(self) -> None:
        self._database.run(_DELETE_FULL, time.time())
        self._database.run(_DELETE_EXCESS, counters.MAX_BUCKETS)

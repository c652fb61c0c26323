"""Puts the beginnings and the ends of recorded calls in the order in which they happened.

A log is in the order in which calls ended, but a total and a history count a call from when it begins.
SQLite sorts them in a temporary file, so memory does not grow with the log.
"""

import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import datetime
from typing import NamedTuple

from adapters import json_text
from adapters.json_text import JsonObject

_ROUNDING = 0.0011
"""The seconds by which a beginning may seem too early, since a record's time is cut to the millisecond."""
_WRITTEN_WITHIN = 0.05
"""The seconds by which a record may follow its response, so that the next call seems to overlap it."""


class Moment(NamedTuple):
    """The beginning or the end of one call."""

    call: int
    """A number that both moments of the call have."""
    record: JsonObject | None
    """The call's record, or None for its end."""


def time_of(record: JsonObject) -> float:
    return datetime.fromisoformat(record["time"]).timestamp()


def began_at(record: JsonObject) -> float:
    """Returns when the call was decided. One that waited for an approval was decided again at its end."""
    duration: float = 0 if "approval_id" in record else record.get("duration_ms", 0) / 1000
    return time_of(record) - max(duration - _ROUNDING, 0)


def one_by_one(records: Iterable[JsonObject]) -> Iterator[Moment]:
    """Yields the moments as if no calls overlapped, which is enough where none depends on another."""
    for call, record in enumerate(records):
        yield from (Moment(call, record), Moment(call, None))


def in_order(records: Iterable[JsonObject]) -> Iterator[Moment]:
    """Yields the moments of all calls, oldest first."""
    rows = (
        (began, max(began, time_of(each) - _WRITTEN_WITHIN), zlib.compress(json_text.dump(each), 1))
        for each in records
        for began in [began_at(each)]
    )
    with closing(sqlite3.connect("")) as database:
        database.execute("CREATE TABLE calls (began REAL, ended REAL, record BLOB)")
        database.executemany("INSERT INTO calls VALUES (?, ?, ?)", rows)
        moments = database.execute(
            "SELECT began, rowid, 0 FROM calls UNION ALL SELECT ended, rowid, 1 FROM calls ORDER BY 1, 2, 3"
        )
        for _, call, has_ended in moments:
            if has_ended:
                yield Moment(call, None)
            else:
                (packed,) = database.execute("SELECT record FROM calls WHERE rowid = ?", [call]).fetchone()
                yield Moment(call, json_text.parse_own(zlib.decompress(packed)))

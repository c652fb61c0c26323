"""The tables of `spend.db`. Every method blocks, and is called in the database's own thread."""

import json
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from adapters.formats.contract import Units
from proxy.features.quotas.calendar import UNTIL, month_of
from proxy.features.quotas.reservations import Line, Totals
from proxy.features.quotas.store.base import MAX_LINES_A_DAY, OTHER, PendingSpend, Row, labels_of
from proxy.features.quotas.store.bills import Recovered
from proxy.storage.sqlite.database import Database

FORMAT_VERSION = 1
# An amount of money is too large for one of SQLite's integers.
_LOW = 10**15
_CROWDED = -1
_SCHEMA = """
CREATE TABLE IF NOT EXISTS accounts (
    key TEXT PRIMARY KEY, high INTEGER NOT NULL, low INTEGER NOT NULL
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS usage (
    day TEXT, agent TEXT, tenant TEXT, user TEXT, model TEXT, task TEXT,
    calls INTEGER NOT NULL, unpriced INTEGER NOT NULL, input INTEGER NOT NULL, cached INTEGER NOT NULL,
    output INTEGER NOT NULL, high INTEGER NOT NULL, low INTEGER NOT NULL,
    PRIMARY KEY (day, agent, tenant, user, model, task)
) WITHOUT ROWID;
"""
_ADD_MONEY = (
    f"high = high + excluded.high + (low + excluded.low) / {_LOW}, low = (low + excluded.low) % {_LOW}"
)
_ADD_TO_ACCOUNT = f"INSERT INTO accounts VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET {_ADD_MONEY}"
_ADD_TO_USAGE = (
    f"INSERT INTO usage VALUES ({', '.join('?' * 13)}) ON CONFLICT DO UPDATE SET {_ADD_MONEY}"
    + "".join(
        f", {each} = {each} + excluded.{each}" for each in ("calls", "unpriced", "input", "cached", "output")
    )
)
# The number of the last bill that is counted from each journal. A file gains this table at its first write.
_ADD_JOURNALS = (
    "CREATE TABLE IF NOT EXISTS journals (id TEXT PRIMARY KEY, through INTEGER NOT NULL, at REAL NOT NULL)"
    " WITHOUT ROWID"
)

# What a line has in units other than tokens. A file gains this table with the first such line.
ADD_UNITS = """
CREATE TABLE IF NOT EXISTS units (
    day TEXT, agent TEXT, tenant TEXT, user TEXT, model TEXT, task TEXT,
    images INTEGER NOT NULL, characters INTEGER NOT NULL, audio_seconds INTEGER NOT NULL,
    searches INTEGER NOT NULL, token_hours INTEGER NOT NULL,
    PRIMARY KEY (day, agent, tenant, user, model, task)
) WITHOUT ROWID
"""
_ADD_TO_UNITS = f"INSERT INTO units VALUES ({', '.join('?' * 11)}) ON CONFLICT DO UPDATE SET " + ", ".join(
    f"{each} = {each} + excluded.{each}" for each in Units._fields
)
_HAS_TOKEN_HOURS = "SELECT 1 FROM pragma_table_info('units') WHERE name = 'token_hours'"
_ADD_TOKEN_HOURS = "ALTER TABLE units ADD COLUMN token_hours INTEGER NOT NULL DEFAULT 0"
LINES_WITH_UNITS = "SELECT * FROM usage NATURAL LEFT JOIN units WHERE day = ?"


def amounts_in(row: Sequence[Any]) -> list[int]:
    """Returns the amounts in a row of `usage`, with those of `units` if they were joined to it."""
    return [*row[6:11], row[11] * _LOW + row[12], *(each for each in row[13:] if each is not None)]


class SpendFile:
    """The amount of each account, the lines of the report, and how far each journal has been counted."""

    def __init__(self, folder: Path) -> None:
        self.database = self._database = Database(
            folder / "spend.db", _SCHEMA, FORMAT_VERSION, "its record of spend"
        )
        self._data_version = 0
        self._room: dict[tuple[str, str], int] = {}
        """The number of lines that may be written before they must be counted again, by day and agent."""

    def read_accounts(self, keys: Sequence[str]) -> dict[str, int]:
        rows = self._database.run(
            "SELECT key, high, low FROM accounts WHERE key IN (SELECT value FROM json_each(?))",
            json.dumps(keys),
        )
        return dict.fromkeys(keys, 0) | {key: high * _LOW + low for key, high, low in rows}

    def was_written_by_others(self) -> bool:
        """Returns whether another process has written since this was last asked."""
        before, ((self._data_version,),) = self._data_version, self._database.run("PRAGMA data_version")
        return bool(before != self._data_version)

    def rows(self, day: str) -> list[Row]:
        if not self._database.path.exists():
            return []
        query = LINES_WITH_UNITS if self._has_units() else "SELECT * FROM usage WHERE day = ?"
        return [Row._make([*row[:6], Totals.of(amounts_in(row))]) for row in self._database.run(query, day)]

    def _has_units(self) -> bool:
        return bool(self._database.run("SELECT 1 FROM sqlite_master WHERE name = 'units'"))

    def expire(self, retention: float) -> None:
        """Deletes old usage, accounts and journal numbers. An account outlasts its month in any time zone."""
        self._room.clear()
        oldest = time.time() - retention - 86400
        days = [time.strftime("%Y-%m-%d", time.gmtime(at)) for at in (oldest, time.time() - 2 * 86400)]
        if self._database.path.exists():
            self._database.run("DELETE FROM usage WHERE day < ?", days[0])
            if self._has_units():
                self._database.run("DELETE FROM units WHERE day < ?", days[0])
            self._database.run("DELETE FROM accounts WHERE key < ?", month_of(days[1]))
            self._database.run("DELETE FROM accounts WHERE key > ? AND key < ?", UNTIL, UNTIL + days[1])
            self._database.run(_ADD_JOURNALS)
            self._database.run("DELETE FROM journals WHERE at < ?", oldest - 31 * 86400)

    def write(self, lines: Mapping[Line, Totals], journal_id: str, through: int) -> dict[str, int]:
        """Stores a journal's bills up to the number `through`. Returns what that added to each account."""
        with self._database.transaction():
            self._database.run(_ADD_JOURNALS)
            return self._add(lines, journal_id, through)

    def recover(self, journal_id: str, left: Sequence[Recovered]) -> dict[str, int]:
        """Stores those of the bills that are not yet counted. Returns what that added to each account."""
        with self._database.transaction():
            self._database.run(_ADD_JOURNALS)
            counted = self._database.run("SELECT through FROM journals WHERE id = ?", journal_id)
            pending = PendingSpend()
            for each in left:
                if not counted or each.number > counted[0][0]:
                    pending.add(each.bill.line, each.bill.totals)
            return self._add(pending.lines, journal_id, left[-1].number) if pending.lines else {}

    def _add(self, lines: Mapping[Line, Totals], journal_id: str, through: int) -> dict[str, int]:
        by_day: dict[str, dict[str, int]] = {}
        for (day, payer, _, _), totals in lines.items():
            costs = by_day.setdefault(day, {})
            for account in payer.accounts if totals.cost else ():
                costs[account] = costs.get(account, 0) + totals.cost
        added: dict[str, int] = {}
        for day, costs in by_day.items():
            for period in (day, month_of(day)):
                for account, cost in sorted(costs.items()):
                    if ":" not in account:
                        key = f"{period}:{account}"
                        added[key] = added.get(key, 0) + cost
            added |= {each: added.get(each, 0) + cost for each, cost in costs.items() if ":" in each}
        rows = [
            (*self._key_of(line), *totals.counts(), *divmod(totals.cost, _LOW))
            for line, totals in lines.items()
        ]
        self._database.run_for_each(_ADD_TO_USAGE, rows)
        units = [
            (*row[:6], *each.units) for row, each in zip(rows, lines.values(), strict=True) if each.units
        ]
        if units:
            self._database.run(ADD_UNITS)
            if not self._database.run(_HAS_TOKEN_HOURS):
                self._database.run(_ADD_TOKEN_HOURS)
            self._database.run_for_each(_ADD_TO_UNITS, units)
        self._database.run_for_each(
            _ADD_TO_ACCOUNT, [(key, *divmod(cost, _LOW)) for key, cost in added.items()]
        )
        self._database.run("REPLACE INTO journals VALUES (?, ?, ?)", journal_id, through, time.time())
        return added

    def _key_of(self, line: Line) -> tuple[str, ...]:
        """Returns the key of a line's row, or of the agent's `OTHER` row if the day has too many lines."""
        key, day_and_agent = (line[0], *labels_of(line)), (line[0], line[1].agent)
        if self._room.setdefault(day_and_agent, 0) == 0:
            query = "SELECT count(*) FROM usage WHERE day = ? AND agent = ?"
            ((count,),) = self._database.run(query, *day_and_agent)
            self._room[day_and_agent] = max(0, MAX_LINES_A_DAY - count) or _CROWDED
        known = "SELECT 1 FROM usage WHERE (day, agent, tenant, user, model, task) = (?, ?, ?, ?, ?, ?)"
        if self._room[day_and_agent] != _CROWDED:
            self._room[day_and_agent] -= 1
        elif not self._database.run(known, *key):
            return *day_and_agent, OTHER, OTHER, OTHER, OTHER
        return key

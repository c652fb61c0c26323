"""Spend in SQLite. It is written behind the calls: at once when they are few, in batches when many."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path

from proxy.limits.calendar import month_of
from proxy.limits.claims import MONEY, Bill, Gate, Line, Totals
from proxy.refusals import Refusal
from proxy.state.embedded.database import Database
from proxy.state.meter import MAX_LINES_A_DAY, OTHER, Row, Tally, labels_of

FORMAT_VERSION = 1
_LONGEST_REST = 1.0
_REST_PER_SECOND_OF_WRITING = 200
# An amount of money is too large for one of SQLite's integers.
_LOW = 10**15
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


class Spend:
    def __init__(self, folder: Path) -> None:
        self._database = Database(folder / "spend.db", _SCHEMA, FORMAT_VERSION, "its record of spend")
        self._tally = Tally()
        self._stored: dict[str, int] = {}
        self._unstored: dict[str, int] = {}
        """What the tally adds to the accounts that have a budget."""
        self._timer: asyncio.TimerHandle | None = None
        self._rest_until = 0.0
        self._room = 0
        """For new lines, at least, until they must be counted again."""
        self._crowded_day = ""
        self.failure: Refusal | None = None
        """Why the last write failed."""

    def spent(self, gate: Gate) -> int:
        if (stored := self._stored.get(gate.key)) is None:
            rows = self._database.run("SELECT high, low FROM accounts WHERE key = ?", gate.key)
            stored = self._stored[gate.key] = rows[0][0] * _LOW + rows[0][1] if rows else 0
        return stored + self._unstored.get(gate.key, 0)

    def add(self, bill: Bill) -> None:
        for gate in bill.gates:
            if gate.measure == MONEY:
                self._unstored[gate.key] = self._unstored.get(gate.key, 0) + bill.totals.cost
        self._tally.add(bill.line, bill.totals)
        if self._timer is None:
            self._flush_soon()

    def reread(self) -> None:
        """Another sidecar on this folder may have spent something."""
        self._stored.clear()

    def flush(self) -> None:
        began = time.monotonic()
        if self._timer:
            self._timer.cancel()
        self._timer = None
        try:
            if self._tally.lines:
                self._write(self._tally.lines)
        except Refusal as refusal:
            self.failure, self._rest_until = refusal, time.monotonic() + _LONGEST_REST
            self._flush_soon()
            return
        self._tally, self._stored, self._unstored, self.failure = Tally(), {}, {}, None
        now = time.monotonic()
        self._rest_until = now + min(_LONGEST_REST, (now - began) * _REST_PER_SECOND_OF_WRITING)

    def rows(self, day: str) -> list[Row]:
        self.flush()
        found = (
            self._database.run("SELECT * FROM usage WHERE day = ?", day)
            if self._database.path.exists()
            else []
        )
        return [Row._make([*row[:6], Totals(*[*row[6:11], row[11] * _LOW + row[12]])]) for row in found]

    def expire(self, retention: float) -> None:
        """An account outlasts its month in any time zone."""
        days = [
            time.strftime("%Y-%m-%d", time.gmtime(time.time() - age))
            for age in (retention + 86400, 2 * 86400)
        ]
        if self._database.path.exists():
            with suppress(Refusal):
                self._database.run("DELETE FROM usage WHERE day < ?", days[0])
                self._database.run("DELETE FROM accounts WHERE key < ?", month_of(days[1]))

    def close(self) -> None:
        self.flush()
        if self._timer:
            self._timer.cancel()
        self._database.close()

    def _flush_soon(self) -> None:
        wait = max(0.0, self._rest_until - time.monotonic())
        self._timer = asyncio.get_running_loop().call_later(wait, self.flush)

    def _write(self, lines: dict[Line, Totals]) -> None:
        by_day: dict[str, dict[str, int]] = {}
        for (day, payer, _, _), totals in lines.items():
            costs = by_day.setdefault(day, {})
            for account in payer.accounts if totals.cost else ():
                costs[account] = costs.get(account, 0) + totals.cost
        accounts = [
            (f"{period}:{account}", *divmod(cost, _LOW))
            for day, costs in by_day.items()
            for period in (day, month_of(day))
            for account, cost in sorted(costs.items())
        ]
        with self._database.transaction():
            self._count_lines(max(by_day), len(lines))
            rows = [
                (*self._key_of(line), *totals.counts(), *divmod(totals.cost, _LOW))
                for line, totals in lines.items()
            ]
            self._database.run_for_each(_ADD_TO_USAGE, rows)
            self._database.run_for_each(_ADD_TO_ACCOUNT, accounts)

    def _count_lines(self, day: str, coming: int) -> None:
        if self._room <= 0 and day != self._crowded_day:
            ((count,),) = self._database.run("SELECT count(*) FROM usage WHERE day = ?", day)
            self._room = MAX_LINES_A_DAY - count
            self._crowded_day = day if self._room <= 0 else ""
        self._room = max(0, self._room - coming)

    def _key_of(self, line: Line) -> tuple[str, ...]:
        key = (line[0], *labels_of(line))
        known = "SELECT 1 FROM usage WHERE (day, agent, tenant, user, model, task) = (?, ?, ?, ?, ?, ?)"
        if line[0] == self._crowded_day and not self._database.run(known, *key):
            return *key[:2], OTHER, OTHER, OTHER, OTHER
        return key

"""The spend that this sidecar has seen in Redis, which it puts back if Redis loses it."""

import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Sequence
from itertools import islice
from typing import Any

import orjson
from cachetools import FIFOCache

from proxy.features.quotas.calendar import UNTIL, month_of, seconds_left_of
from proxy.features.quotas.reservations import MONEY, Bill, QuotaCounter
from proxy.features.quotas.store.redis import arguments
from proxy.storage.redis.backup import Backup

LIFETIME = 34 * 86400.0
"""The seconds for which an account is kept, which outlast its month."""
MAX_FIELDS = 50_000
"""The number of fields that are remembered of one hash. Past it, those seen longest ago are forgotten."""
_FORGOTTEN_AT_ONCE = 512
"""The number of fields that go together, since a dict is slow to find its first key after deletions."""
_MAX_HASHES = 8
"""The number of hashes that are remembered. A day has two and a month one, so all live periods fit."""
_MAX_LIVES = 512
_RESTORED_AT_ONCE = 500


def lifetime_of(key: str) -> float:
    """Returns the seconds for which a hash of accounts is kept from now on."""
    return seconds_left_of(key.removeprefix("spent:"), time.time()) if UNTIL in key else LIFETIME


class KnownSpend:
    """The latest totals that Redis has reported, in memory and, for budgets, in the backup."""

    def __init__(self, backup: Backup) -> None:
        self._backup = backup
        self._unsaved: dict[tuple[str, str], float] = {}
        self._hashes: FIFOCache[str, dict[str, bytes]] = FIFOCache(_MAX_HASHES)
        """The fields of each hash. Writing an entry again makes it the newest, and reading does not.

        They are in a plain dict, which takes less memory than a cache.
        """
        self._lives: FIFOCache[str, dict[str, bytes]] = FIFOCache(_MAX_LIVES)
        """The same for the hashes of keys' lives, which must not push out those of the day and the month."""

    def note(self, key: str, values: Iterable[tuple[str, bytes]]) -> None:
        """Remembers what Redis has just said of some fields of the hash `key`."""
        hashes = self._lives if UNTIL in key else self._hashes
        fields = hashes[key] = hashes.get(key) or {}
        for field, value in values:
            fields.pop(field, None)
            fields[field] = value
        if (excess := len(fields) - MAX_FIELDS) >= _FORGOTTEN_AT_ONCE:
            for field in list(islice(fields, excess)):
                del fields[field]

    def note_spent(self, budgets: Sequence[QuotaCounter], amounts: list[bytes]) -> None:
        """Remembers the amounts that Redis has reported for these budgets."""
        for counter, amount in zip(budgets, amounts, strict=True):
            if amount != b"0":
                self.note(f"spent:{counter.table}", [(counter.key.rpartition(":")[2], amount)])

    def note_settled(self, bill: Bill | None, reply: list[Any] | None, now: float) -> None:
        """Remembers the totals in Redis's reply to a settlement."""
        if not (bill and reply):
            return
        (day, payer, _, _), (is_own_line, totals, *spent) = bill.line, reply
        self.note(
            f"usage:{day}",
            [
                (
                    arguments.usage_field(bill.line) if is_own_line else arguments.overflow_field(bill.line),
                    totals,
                )
            ],
        )
        by_period = payer.accounts
        if of_lives := spent[2:]:
            by_period = tuple(each for each in by_period if ":" not in each)
            for life, amount in zip((each for each in payer.accounts if ":" in each), of_lives, strict=True):
                period, _, account = life.partition(":")
                self.note(f"spent:{period}", [(account, amount)])
        for period, amounts in zip((day, month_of(day)), spent, strict=False):
            self.note(f"spent:{period}", zip(by_period, amounts.split(), strict=True))
        for counter in bill.counters:
            if counter.measure == MONEY:
                self.note_budget(f"spent:{counter.table}", counter.key.rpartition(":")[2], now)

    def note_budget(self, key: str, account: str, now: float) -> None:
        """Marks this account for the next `save`, so that its spend is known after a restart too."""
        self._unsaved[key, account] = now

    def save(self) -> None:
        """Copies the accounts that `note_budget` named to the backup."""
        unsaved, self._unsaved = self._unsaved, {}
        for (key, account), now in unsaved.items():
            hashes = self._lives if UNTIL in key else self._hashes
            if key in hashes and (amount := hashes[key].get(account)):
                copy = {"is": amount.decode(), "at": now}
                self._backup.keep("spend", f"{key} {account}", copy, lifetime_of(key))

    async def batches(self, before: float) -> AsyncIterator[tuple[str, bytes]]:
        """Yields the key of a hash with a JSON object of some of its fields, as they were before a loss."""
        for key, fields in [*self._hashes.items(), *self._lives.items()]:
            rest = iter(list(fields.items()))
            while batch := {field: value.decode() for field, value in islice(rest, _RESTORED_AT_ONCE)}:
                yield key, orjson.dumps(batch)
        async for page in self._backup.pages("spend"):
            saved: defaultdict[str, dict[str, str]] = defaultdict(dict)
            for copy in page:
                if copy.fields["at"] < before:  # A later copy has what was spent since, and so has Redis.
                    key, account = copy.name.split()
                    saved[key][account] = copy.fields["is"]
            for key, batch in saved.items():
                yield key, orjson.dumps(batch)

"""Makes the commands that settle calls in Redis, in such a way that each bill is counted exactly once."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

from adapters import json_text
from adapters.json_text import JsonObject
from proxy.config.schema import Config
from proxy.features.quotas.reservations import (
    Bill,
    Line,
    SessionDelta,
)
from proxy.features.quotas.store import bills
from proxy.features.quotas.store.base import PendingSpend
from proxy.features.quotas.store.bills import Lease
from proxy.features.quotas.store.redis import arguments
from proxy.features.quotas.store.redis.arguments import SCRIPT
from proxy.storage.journal import REMOVED, Journal
from proxy.storage.redis.scripts import Command, Keys


class Identity(NamedTuple):
    """The identity by which Redis counts a settlement once, however often it is sent."""

    sidecar: str
    number: int
    floor: int
    """The number below which Redis has confirmed every settlement of this sidecar."""


class Settlements:
    """Numbers this sidecar's settlements, and keeps each bill in the journal until Redis has confirmed it."""

    def __init__(self, journal: Journal, config: Callable[[], Config]) -> None:
        self._journal = journal
        self._config = config
        self._numbers = itertools.count(1)
        self._unconfirmed: dict[int, None] = {}
        """The numbers of the settlements that may have to be sent again, in order."""
        self._pending = PendingSpend()
        """The spend of an outage, added up by line."""
        self._pending_keys: dict[Line, str] = {}
        """The journal's key for each pending line."""

    def begin(
        self, leases: list[Lease], bill: Bill | None, delta: SessionDelta | None, replaced: str
    ) -> Command:
        """Returns the command of a new settlement, and journals its bill in place of the entry `replaced`."""
        number = next(self._numbers)
        self._unconfirmed[number] = None
        key, changes = f"{bills.NUMBERED}{number}", {replaced: REMOVED} if replaced else {}
        if bill:
            changes[key] = bills.encode(bill.line, bill.totals, leases)
        self._journal.write(changes)

        def when_over() -> None:
            self._unconfirmed.pop(number, None)
            self._journal.finish(key)

        identity = Identity(self._journal.id, number, next(iter(self._unconfirmed)))
        return self.command(identity, leases, bill, delta)._replace(when_over=when_over)

    def defer(self, bill: Bill | None, replaced: str) -> None:
        """Keeps a bill until Redis is back, and journals it in place of the entry `replaced`."""
        changes = {replaced: REMOVED} if replaced else {}
        if bill:
            line = self._pending.add(bill.line, bill.totals)
            key = self._pending_keys.setdefault(line, f"{bills.UNSENT}{next(self._numbers)}")
            changes[key] = bills.encode(line, self._pending.lines[line])
        self._journal.write(changes)

    def take_deferred(self, most: int) -> list[Command]:
        """Returns the commands that settle up to `most` lines of what was spent during an outage."""
        lines = self._pending.lines
        taken = [lines.popitem() for _ in range(min(len(lines), most))]
        return [
            self.begin([], Bill(line, totals, ()), None, self._pending_keys.pop(line))
            for line, totals in taken
        ]

    def command(
        self, identity: Identity, leases: list[Lease], bill: Bill | None, delta: SessionDelta | None
    ) -> Command:
        """Returns the command of a settlement that has its number already, such as a recovered one."""
        keys = Keys()
        given: JsonObject = {
            "settled": keys.position(f"settled:{identity.sidecar}"),
            "number": identity.number,
            "floor": identity.floor,
            "leases": [arguments.for_lease(each, keys) for each in leases],
        }
        if bill:
            given["bill"] = arguments.for_bill(bill, keys) | {
                "retention": arguments.usage_lifetime_ms(self._config())
            }
        if delta:
            given["session"] = arguments.for_session_delta(delta, keys)
        return Command(SCRIPT, ("settle", json_text.dump_plain(given)), keys=keys)

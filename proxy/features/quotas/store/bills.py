"""How bills are written down outside their store, and how they are read back."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import orjson

from adapters import json_text
from proxy.features.quotas.reservations import Bill, Line, Payer, Totals
from proxy.storage.journal import AbandonedJournal

Lease = tuple[str, str]
"""A gate's key, and the member that holds a reservation at it in Redis."""

# The kinds of entry in a meter's journal. A key is its kind, followed by a name or a number.
CALL = "call:"
"""A model's call that may have no audit record yet."""
UNSENT = "unsent:"
"""A bill that the store has certainly not had, such as the estimate for an attempt in flight."""
NUMBERED = "bill:"
"""A bill that the store may have had. The store counts each number of one journal once."""

_FIRST_RECOVERED_NUMBER = 2**40
"""This is beyond any number that a process gives out itself."""


class Recovered(NamedTuple):
    number: int
    bill: Bill
    leases: list[Lease]


def encode(line: Line, totals: Totals, leases: Sequence[Lease] = ()) -> bytes:
    amounts = b"%d,%d,%d,%d,%d,%d" % (*totals.counts(), totals.cost)  # A cost is too large for orjson.
    return b"[%b,[%b],%b]" % (_line(line), amounts, orjson.dumps(leases))


@lru_cache(2048)
def _line(line: Line) -> bytes:
    day, payer, model, task = line
    return json_text.dump_plain([day, list(payer), model, task])


def decode(entry: Any) -> Bill:
    """Returns the bill in a parsed entry. It names no gates, so it counts as spend and against no bucket."""
    (day, (agent, tenant, user, accounts), model, task), totals, _ = entry
    return Bill((day, Payer(agent, tenant, user, tuple(accounts)), model, task), Totals(*totals), ())


def left_in(journal: AbandonedJournal) -> list[Recovered]:
    """Returns a journal's bills. Every reading numbers them alike, so a recovery can be repeated."""
    entries = journal.entries
    numbers = {int(key.removeprefix(NUMBERED)): key for key in entries if key.startswith(NUMBERED)}
    numbers.update(
        enumerate(sorted(key for key in entries if key.startswith(UNSENT)), _FIRST_RECOVERED_NUMBER)
    )
    return [
        Recovered(number, decode(entries[key]), [(gate, member) for gate, member in entries[key][2]])
        for number, key in sorted(numbers.items())
    ]

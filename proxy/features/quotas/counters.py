"""Token buckets and reservations in one process. `state/fleet/meter.lua` has the same rules."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from proxy.features.quotas.reservations import (
    CONCURRENT,
    MONEY,
    PACE,
    REQUESTS,
    TOKENS,
    QuotaCounter,
    Reading,
    Reservation,
)

MAX_BUCKETS = 100_000
"""For each limit and agent. Past it, the bucket that was used longest ago is forgotten."""
_ROUNDING = 1e-6
_SWEPT_AT_ONCE = 2000


class Buckets(NamedTuple):
    """Some of one agent's buckets of one limit, as they are saved and restored."""

    limit: str
    agent: str
    per_second: float
    levels: dict[int, complex]
    """By the id of each bucket: how much is used, and when that was."""


class _Table(OrderedDict[int, complex]):
    """By the id of each bucket: how much is used, and when that was.

    A string and a tuple would take twice the memory.
    """

    def __init__(self) -> None:
        super().__init__()
        self.per_second = 0.0
        self.unsaved: set[int] = set()

    def sweep(self, now: float) -> None:
        for _ in range(min(len(self), _SWEPT_AT_ONCE)):
            oldest = next(iter(self.values()))
            if oldest.real > (now - oldest.imag) * self.per_second:
                break
            self.forget_oldest()

    def forget_oldest(self) -> None:
        self.unsaved.discard(self.popitem(last=False)[0])


class Counters:
    def __init__(self) -> None:
        self._tables: defaultdict[str, dict[str, _Table]] = defaultdict(dict)
        """By limit, and then by the agent whose call made the bucket."""
        self._held: dict[str, int] = {}
        self._loose: dict[str, set[Reservation]] = {}
        """The claims with a margin that hold each budget."""

    def take(self, claim: Reservation, now: float, spent: Callable[[QuotaCounter], int]) -> list[Reading]:
        """Takes nothing unless the list is empty."""
        blocking, takes, held_at, needs = [], [], self._held, claim.needs
        for gate in claim.gates:
            measure, held = gate.measure, held_at.get(gate.key, 0)
            used: float
            if measure == MONEY:
                used = spent(gate)
                most = gate.near if claim.may_downgrade and gate.near < gate.capacity else gate.capacity
                left = gate.capacity - used - held
                # One call may overdraw a budget: this one, or else the one in flight with the widest margin.
                if used >= most or (
                    needs[MONEY] > left and claim.holds[MONEY] > left + self._widest_margin(gate)
                ):
                    blocking.append(Reading(gate, used, held, gate.key in self._loose))
            else:
                used = self._used(gate, now) if gate.per_second else 0
                need = claim.needed(gate) if measure == TOKENS else 1
                if used + held + need > gate.capacity + gate.slack + _ROUNDING:
                    blocking.append(Reading(gate, used, held))
            takes.append((gate, used, held))
        for gate, used, held in () if blocking else takes:
            if gate.measure >= CONCURRENT:
                held_at[gate.key] = held + claim.holds[gate.measure]
                if claim.margin and gate.measure == MONEY:
                    self._loose.setdefault(gate.key, set()).add(claim)
            else:
                self._set(gate, used + 1, now)
                if gate.measure == PACE:
                    claim.delay = (used + 1 - gate.capacity) / gate.per_second
        return blocking

    def release(self, claim: Reservation, gates: Sequence[QuotaCounter]) -> None:
        for gate in gates:
            if claim.margin and (loose := self._loose.get(gate.key)):
                loose.discard(claim)
                if not loose:
                    del self._loose[gate.key]
            if (
                gate.measure >= CONCURRENT
                and (left := self._held.pop(gate.key, 0) - claim.holds[gate.measure]) > 0
            ):
                self._held[gate.key] = left

    def charge(self, gates: Sequence[QuotaCounter], tokens: int, now: float) -> None:
        for gate in gates:
            if gate.measure == TOKENS:
                self._set(gate, self._used(gate, now) + tokens, now)

    def sweep(self, now: float) -> None:
        """Forgets buckets that are full again."""
        for name, tables in list(self._tables.items()):
            for table in tables.values():
                table.sweep(now)
            if not any(tables.values()):
                del self._tables[name]

    def take_unsaved(self) -> list[Buckets]:
        """Returns the buckets of `is_saved` gates that have changed since it was last called."""
        found = []
        for limit, tables in self._tables.items():
            for agent, table in tables.items():
                if table.unsaved:
                    found.append(
                        Buckets(limit, agent, table.per_second, {key: table[key] for key in table.unsaved})
                    )
                    table.unsaved.clear()
        return found

    def note_unsaved(self, buckets: Buckets) -> None:
        """Takes back what `take_unsaved` returned, after it could not be saved."""
        if table := self._tables[buckets.limit].get(buckets.agent):
            table.unsaved.update(filter(table.__contains__, buckets.levels))

    def restore(self, buckets: Buckets) -> None:
        """Adds an earlier process's buckets. It is called before any call is admitted."""
        table = self._tables[buckets.limit].setdefault(buckets.agent, _Table())
        table.update(buckets.levels)
        table.per_second = buckets.per_second

    def _widest_margin(self, budget: QuotaCounter) -> int:
        return max((each.margin for each in self._loose.get(budget.key, ())), default=0)

    def _table_with(self, gate: QuotaCounter, key: int) -> _Table:
        """Returns the table that has the bucket, or else the agent's own. Agents share a user's bucket."""
        tables = self._tables[gate.table]
        for table in tables.values():
            if key in table:
                return table
        if gate.agent not in tables:
            tables[gate.agent] = _Table()
        return tables[gate.agent]

    def _used(self, gate: QuotaCounter, now: float) -> float:
        table = self._table_with(gate, key := gate.bucket_id)
        if (bucket := table.get(key)) is None:
            return 0.0
        table.move_to_end(key)  # Being refused must not be the way to a fresh bucket.
        used, then = bucket.real, bucket.imag
        if used > gate.capacity and gate.measure == REQUESTS:  # The limit was lowered.
            used = gate.capacity
        used -= (now - then) * gate.per_second
        return used if used > 0 else 0.0

    def _set(self, gate: QuotaCounter, used: float, now: float) -> None:
        table = self._table_with(gate, key := gate.bucket_id)
        table[key], table.per_second = complex(used, now), gate.per_second
        if gate.is_saved:
            table.unsaved.add(key)
        if len(table) > MAX_BUCKETS:
            table.forget_oldest()

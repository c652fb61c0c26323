"""Token buckets and reservations in one process. `store/redis/store.lua` has the same rules."""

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
"""The number of buckets for each limit and agent. Past it, the one that was used longest ago is forgotten."""
_ROUNDING = 1e-6
_SWEPT_AT_ONCE = 2000


class Buckets(NamedTuple):
    """Some of one agent's buckets of one limit, as they are saved and restored."""

    limit: str
    agent: str
    per_second: float
    levels: dict[int, complex]
    """The level of each bucket, by id. Its real part is the amount used, and its imaginary part the time."""


class _Table(OrderedDict[int, complex]):
    """One agent's buckets of one limit, by id, with the least recently used first.

    A level is a complex number of how much is used and when, since a string and a tuple would take twice the
    memory. It is no library cache, because a bucket also goes once it has refilled, which depends on its
    level.
    """

    def __init__(self) -> None:
        super().__init__()
        self.per_second = 0.0
        self.unsaved: set[int] = set()

    def used(self, counter: QuotaCounter, now: float) -> float:
        """Returns how much of a bucket is used, after what has refilled since it was last set."""
        if (bucket := self.get(key := counter.bucket_id)) is None:
            return 0.0
        self.move_to_end(key)  # Being refused must not be the way to a fresh bucket.
        used = bucket.real
        if used > counter.capacity and counter.measure == REQUESTS:  # The limit was lowered.
            used = counter.capacity
        used -= (now - bucket.imag) * counter.per_second
        return used if used > 0 else 0.0

    def set_used(self, counter: QuotaCounter, used: float, now: float) -> None:
        self[key := counter.bucket_id], self.per_second = complex(used, now), counter.per_second
        if counter.is_saved:
            self.unsaved.add(key)
        if len(self) > MAX_BUCKETS:
            self.forget_oldest()

    def sweep(self, now: float) -> None:
        """Forgets the oldest buckets, as far as they are full again."""
        for _ in range(min(len(self), _SWEPT_AT_ONCE)):
            oldest = next(iter(self.values()))
            if oldest.real > (now - oldest.imag) * self.per_second:
                break
            self.forget_oldest()

    def forget_oldest(self) -> None:
        self.unsaved.discard(self.popitem(last=False)[0])


class Counters:
    """The buckets and the held amounts of every limit and budget. The caller supplies the time."""

    def __init__(self) -> None:
        self._tables: defaultdict[str, dict[str, _Table]] = defaultdict(dict)
        """The buckets, by limit and then by the agent whose call made them."""
        self._held: dict[str, int] = {}
        """The amount that calls in flight hold of each counter."""
        self._loose: dict[str, set[Reservation]] = {}
        """The reservations with a margin that hold each budget."""

    def take(
        self, reservation: Reservation, now: float, spent: Callable[[QuotaCounter], int]
    ) -> list[Reading]:
        """Takes what a reservation needs from all of its counters or none, and returns those that block."""
        blocking, takes, held_at, needs = [], [], self._held, reservation.needs
        for counter in reservation.counters:
            measure, held = counter.measure, held_at.get(counter.key, 0)
            used: float = 0
            table = None
            if measure == MONEY:
                used = spent(counter)
                most = (
                    counter.near
                    if reservation.may_downgrade and counter.near < counter.capacity
                    else counter.capacity
                )
                left = counter.capacity - used - held
                # One call may overdraw a budget: this one, or else the one in flight with the widest margin.
                if used >= most or (
                    needs[MONEY] > left and reservation.holds[MONEY] > left + self._widest_margin(counter)
                ):
                    blocking.append(Reading(counter, used, held, counter.key in self._loose))
            else:
                if counter.per_second:
                    table = self._table_of(counter)
                    used = table.used(counter, now)
                need = reservation.needed(counter) if measure == TOKENS else 1
                if used + held + need > counter.capacity + counter.slack + _ROUNDING:
                    blocking.append(Reading(counter, used, held))
            takes.append((counter, table, used, held))
        for counter, table, used, held in () if blocking else takes:
            if counter.measure >= CONCURRENT:
                held_at[counter.key] = held + reservation.holds[counter.measure]
                if reservation.margin and counter.measure == MONEY:
                    self._loose.setdefault(counter.key, set()).add(reservation)
            elif table is not None:
                table.set_used(counter, used + reservation.holds[counter.measure], now)
                if counter.measure == PACE:
                    reservation.delay = (used + 1 - counter.capacity) / counter.per_second
        return blocking

    def release(self, reservation: Reservation, counters: Sequence[QuotaCounter]) -> None:
        """Gives back what a reservation holds of these counters."""
        for counter in counters:
            if reservation.margin and (loose := self._loose.get(counter.key)):
                loose.discard(reservation)
                if not loose:
                    del self._loose[counter.key]
            if (
                counter.measure >= CONCURRENT
                and (left := self._held.pop(counter.key, 0) - reservation.holds[counter.measure]) > 0
            ):
                self._held[counter.key] = left

    def charge(self, counters: Sequence[QuotaCounter], tokens: int, now: float) -> None:
        """Takes the tokens that a call has used from the token buckets among these counters."""
        for counter in counters:
            if counter.measure == TOKENS:
                table = self._table_of(counter)
                table.set_used(counter, table.used(counter, now) + tokens, now)

    def sweep(self, now: float) -> None:
        """Forgets buckets that are full again."""
        for name, tables in list(self._tables.items()):
            for table in tables.values():
                table.sweep(now)
            if not any(tables.values()):
                del self._tables[name]

    def take_unsaved(self) -> list[Buckets]:
        """Returns the buckets of `is_saved` counters that have changed since it was last called."""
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

    def _table_of(self, counter: QuotaCounter) -> _Table:
        """Returns the table that has the bucket, or else the agent's own. Agents share a user's bucket."""
        tables, key = self._tables[counter.table], counter.bucket_id
        for table in tables.values():
            if key in table:
                return table
        if counter.agent not in tables:
            tables[counter.agent] = _Table()
        return tables[counter.agent]

"""Asks policy about a call and adds the call to its totals, as one step across a whole fleet.

A call is added only once policy has allowed it, and only if the totals are still those that policy saw.
Adding first would let a call that is going to be refused take, for a moment, the room that another needs.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple
from weakref import WeakValueDictionary

from cachetools import FIFOCache

from proxy.core.decisions import Evaluation, Purpose
from proxy.features.totals.store.base import Stage, TotalStore
from proxy.policy.totals import Charge

_MAX_KNOWN = 10_000
_CONDITIONAL_TRIES = 8
"""The races that a call may lose to other sidecars. After that it is added before policy is asked."""

DecideOn = Callable[[Sequence[int]], Awaitable[Evaluation]]
"""A function that returns policy's decision, given the value of each counter."""


class Counted(NamedTuple):
    """A call that has been added to its totals."""

    charges: Sequence[Charge]
    stage: Stage
    slots: Sequence[str]


class Counting:
    """The totals in one store, with the values that this process last saw."""

    def __init__(self, store: TotalStore) -> None:
        self.store = store
        self._known = FIFOCache[str, int](_MAX_KNOWN)
        """A guess at each counter, which saves a read. No decision stands on it unless the store agrees."""
        self._locks = WeakValueDictionary[str, asyncio.Lock]()

    async def decide_and_add(
        self, charges: Sequence[Charge], stage: Stage, purpose: Purpose, decide: DecideOn
    ) -> tuple[Evaluation, Counted | None]:
        """Returns the decision, and what was added if the call goes on."""
        held = []
        try:
            # Calls of one process take turns at a counter, so that only sidecars can race.
            for counter in sorted(each.counter for each in charges):
                await (lock := self._locks.setdefault(counter, asyncio.Lock())).acquire()
                held.append(lock)
            return await self._until_agreed(charges, stage, purpose, decide)
        finally:
            for lock in held:
                lock.release()

    async def _until_agreed(
        self, charges: Sequence[Charge], stage: Stage, purpose: Purpose, decide: DecideOn
    ) -> tuple[Evaluation, Counted | None]:
        store, reading = self.store, None
        sums = [self._known.get(each.counter, 0) + each.amount for each in charges]
        for _ in range(_CONDITIONAL_TRIES):
            evaluation = await decide(sums)
            if evaluation.lets_go_on(purpose):
                reading = await store.add(charges, stage, sums)
            elif reading is None:
                reading = await store.read(charges, stage)
            if reading.sums == sums:
                break
            sums = reading.sums
        else:
            return await self._add_first(charges, stage, purpose, decide)
        for charge, total in zip(charges, sums, strict=True):
            self._known[charge.counter] = total if reading.slots else total - charge.amount
        if reading.slots:
            return evaluation, Counted(charges, stage, reading.slots)
        if reading.was_proposed:  # The call is not made, so its proposal must not keep the room.
            await asyncio.shield(store.withdraw_proposal(charges))
        return evaluation, None

    async def _add_first(
        self, charges: Sequence[Charge], stage: Stage, purpose: Purpose, decide: DecideOn
    ) -> tuple[Evaluation, Counted | None]:
        sums, _, slots = await self.store.add(charges, stage, None)
        assert slots is not None
        counted = Counted(charges, stage, slots)
        try:
            evaluation = await decide(sums)
        except BaseException:
            self.store.undo(*counted)
            raise
        if evaluation.lets_go_on(purpose):
            return evaluation, counted
        await asyncio.shield(self.store.undo(*counted))
        return evaluation, None

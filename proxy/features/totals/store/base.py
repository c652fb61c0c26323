"""The interface of the store of running totals.

A counter is a set of fields, on SQLite and on Redis alike:

    sum                 the sum of the slots, and the time at which the first of them expires
    slot:<expiry>       the amounts that expire at this millisecond
    proposal:<key>      the slot of each proposal with this key whose execution has not come yet
"""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from proxy.storage.spec import Store

if TYPE_CHECKING:
    from proxy.policy.totals import Charge

MAX_PROPOSALS = 64
"""The most proposals with one key that wait for their executions. A further one is counted twice."""

Stage = Literal["propose", "execute", ""]
"""A proposal is noted in its counters, so that its execution can take its place. Other calls have ""."""


class Reading(NamedTuple):
    """The state of a call's counters, read in one step."""

    sums: list[int]
    """The value of each counter with the call included."""
    was_proposed: bool = False
    """Whether a counter includes the call's proposal, and so does not count the call again."""
    slots: Sequence[str] | None = None
    """The slot to which each charge was added, or None if the call was not added."""


class TotalStore(Store, ABC):
    """Counters whose amounts expire. Each method handles all of a call's counters in one atomic step."""

    @abstractmethod
    async def read(self, charges: Sequence[Charge], stage: Stage) -> Reading:
        """Returns what the counters would be with this call, and changes nothing."""

    @abstractmethod
    async def add(self, charges: Sequence[Charge], stage: Stage, expected: Sequence[int] | None) -> Reading:
        """Adds the call, unless the sums would then not be the `expected` ones. None expects any sums.

        If the caller is cancelled, what was added is given back.
        """

    @abstractmethod
    def give_back(self, charges: Sequence[Charge], slots: Sequence[str]) -> asyncio.Future[Any]:
        """Takes a call out of its slots, whether or not anybody waits for that."""

    @abstractmethod
    def withdraw_proposal(self, charges: Sequence[Charge]) -> asyncio.Future[Any]:
        """Takes a proposal out of its counters, unless its execution has taken its place."""

    def undo(self, charges: Sequence[Charge], stage: Stage, slots: Sequence[str]) -> asyncio.Future[Any]:
        """Reverses what `add` did."""
        if stage == "propose" and any(each.proposal for each in charges):
            return self.withdraw_proposal(charges)
        return self.give_back(charges, slots)

"""Describes and counts the losses of data that a sidecar has found in a store."""

import logging
from collections import Counter
from typing import Literal, NamedTuple

log = logging.getLogger(__name__)

RECENT_FOR = 3600.0
"""The seconds for which the metrics show a loss as recent."""

Cause = Literal["emptied", "rolled_back", "evicted", "eviction_policy"]
CAUSES: dict[Cause, str] = {
    "emptied": "Redis has lost its state: it came back empty",
    "rolled_back": "Redis has lost state: it lacks writes that it had confirmed",
    "evicted": "Redis may have lost state: it has evicted keys",
    "eviction_policy": "Redis may have lost state: its eviction policy lets it drop keys",
}


class Loss(NamedTuple):
    """One occasion on which Redis was found to have lost data."""

    id: str
    """The loss's id, which is the same at every sidecar that learns of it."""
    cause: Cause
    """The way in which the data was lost.

    Only `emptied` means all of it. Otherwise any key may be missing, old or current.
    """
    found_at: float
    """The time at which the first sidecar found the loss, by the store's clock."""


class Losses:
    """The losses of one store, for the log, the audit log and the metrics."""

    def __init__(self) -> None:
        self.unreported: list[Loss] = []
        """The losses that the audit log does not have yet."""
        self.counts: Counter[Cause] = Counter()
        self.last_found_at: float | None = None
        """The time at which any sidecar of the fleet last found a loss."""
        self.may_evict = False
        """Whether Redis's eviction policy lets it drop a key at any moment."""

    def add(self, loss: Loss) -> None:
        log.error("%s. Sidecars put back the spend, keys and taint that they know of.", CAUSES[loss.cause])
        self.unreported.append(loss)
        self.counts[loss.cause] += 1

    def is_recent(self, now: float) -> bool:
        """Whether a loss was found within `RECENT_FOR`, or Redis may evict keys now."""
        return self.may_evict or (self.last_found_at is not None and now < self.last_found_at + RECENT_FOR)

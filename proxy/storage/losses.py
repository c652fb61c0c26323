"""What a sidecar knows when it finds that a store has lost data."""

import logging
from collections import Counter
from typing import Literal, NamedTuple

log = logging.getLogger(__name__)

RECENT_FOR = 3600.0

Cause = Literal["emptied", "rolled_back", "evicted", "eviction_policy"]
CAUSES: dict[Cause, str] = {
    "emptied": "Redis has lost its state: it came back empty",
    "rolled_back": "Redis has lost state: it lacks writes that it had confirmed",
    "evicted": "Redis may have lost state: it has evicted keys",
    "eviction_policy": "Redis may have lost state: its eviction policy lets it drop keys",
}


class Loss(NamedTuple):
    id: str
    """It is the same at every sidecar that learns of this loss."""
    cause: Cause
    """Only after `emptied` is everything gone. After the others, any key may be missing, old or current."""
    found_at: float
    """When the first sidecar found it, by the store's clock."""


class Losses:
    """The losses of one store, for the log, the audit log and the metrics."""

    def __init__(self) -> None:
        self.unreported: list[Loss] = []
        """Those that the audit log does not have yet."""
        self.counts: Counter[Cause] = Counter()
        self.last_found_at: float | None = None
        """By any sidecar of the fleet."""
        self.may_evict = False

    def add(self, loss: Loss) -> None:
        log.error("%s. Sidecars put back the spend, keys and taint that they know of.", CAUSES[loss.cause])
        self.unreported.append(loss)
        self.counts[loss.cause] += 1

    def is_recent(self, now: float) -> bool:
        return self.may_evict or (self.last_found_at is not None and now < self.last_found_at + RECENT_FOR)

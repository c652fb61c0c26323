"""What a sidecar knows when it finds that a store has lost data."""

from typing import Literal, NamedTuple

Cause = Literal["emptied", "rolled_back", "evicted", "eviction_policy"]


class Loss(NamedTuple):
    id: str
    """It is the same at every sidecar that learns of this loss."""
    cause: Cause
    """Only after `emptied` is everything gone. After the others, any key may be missing, old or current."""
    found_at: float
    """When the first sidecar found it, by the store's clock."""

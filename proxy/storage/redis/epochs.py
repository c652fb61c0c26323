"""How a sidecar knows that Redis still holds everything that it was given.

An epoch is a period in which Redis has lost nothing. Redis keeps the epoch's random id and a count of the
writes in it. Every command carries what its sidecar last saw of both, and runs only if Redis agrees. A
sidecar that finds a contradiction or an eviction begins a new epoch, from which all the others learn of it.
"""

import os
from dataclasses import dataclass, field

SAFE_POLICY = "noeviction"


class EpochEnded(Exception):
    """The command did not run, because Redis has lost data since the sidecar last asked."""


@dataclass(slots=True)
class Epoch:
    """What one sidecar knows of the current epoch."""

    id: str = ""
    """It is empty until Redis has first been reached. A command with an empty id is not checked."""
    found_at: int = 0
    """When it began, in milliseconds on Redis's clock."""
    writes: int = 0
    """The highest count that this sidecar has seen."""
    own_write: int = 0
    """The count at this sidecar's last write. Others' writes to a stale replica cannot hide its loss."""
    sidecar: str = field(default_factory=lambda: os.urandom(8).hex())


UNCHECKED = Epoch(sidecar="")

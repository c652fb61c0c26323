"""Epochs, by which a sidecar knows that Redis still holds everything that it was given.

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
    """One sidecar's view of the current epoch."""

    id: str = ""
    """The epoch's random id. It is empty until Redis is first reached, and a command is then not checked."""
    found_at: int = 0
    """The time at which the epoch began, in milliseconds on Redis's clock."""
    writes: int = 0
    """The highest count of writes that this sidecar has seen."""
    own_write: int = 0
    """The count at this sidecar's last write, so that others' writes to a stale replica hide no loss."""
    sidecar: str = field(default_factory=lambda: os.urandom(8).hex())


UNCHECKED = Epoch(sidecar="")
"""The epoch for a command that runs whatever Redis has lost."""

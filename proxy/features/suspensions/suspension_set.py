"""The suspensions that one process knows. Requests read only these, so none waits for a store."""

import time
from collections.abc import Callable

from proxy.features.suspensions.store.base import Contents, Replica
from proxy.features.suspensions.suspension import Suspension

ENDINGS_KEPT_FOR = 90 * 86400.0
"""The seconds for which an ending is kept, so that a sidecar that has been away does not undo it."""
MAX_ENDINGS = 10_000


class SuspensionSet:
    """The merge of every replica that this process has read. It outlives reloads and changes of store."""

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self.clock = clock
        self.active: dict[str, Suspension] = {}
        """The suspensions that have not been ended. One may have expired a moment ago."""
        self._ended: dict[str, float] = {}
        self.version = 0
        self.is_complete = False
        """Whether the shared replica has been read since the process started."""
        self.on_change: Callable[[], object] = tuple
        """The function that is called when `active` has changed."""

    def in_force(self) -> list[Suspension]:
        """Returns the suspensions that stop calls now, latest first."""
        now = self.clock()
        unexpired = (each for each in self.active.values() if not each.has_expired(now))
        return sorted(unexpired, key=lambda each: each.created_at, reverse=True)

    def merge(self, other: Contents) -> None:
        ended = {**other.ended, **self._ended}
        active = {name: each for name, each in {**other.active, **self.active}.items() if name not in ended}
        oldest = self.clock() - ENDINGS_KEPT_FOR
        kept = sorted((at, name) for name, at in ended.items() if at > oldest)[-MAX_ENDINGS:]
        ended, has_changed = {name: at for at, name in kept}, active.keys() != self.active.keys()
        self.version += has_changed or ended.keys() != self._ended.keys()
        self.active, self._ended = active, ended
        if has_changed:
            self.on_change()

    async def sync(self, replica: Replica) -> None:
        """Takes in what only the replica has, and then gives it what it lacks."""
        stamp = await replica.stamp()
        if replica.synced_at == (stamp, self.version):
            return
        self.merge(stored := await replica.read())
        lacking = Contents(
            {name: each for name, each in self.active.items() if name not in stored.active},
            {name: at for name, at in self._ended.items() if name not in stored.ended},
        )
        forgotten = stored.ended.keys() - self._ended.keys()
        if any(lacking) or forgotten:
            replica.synced_at = None  # If it lost this write, it would show the same stamp again.
            await replica.write(lacking, forgotten)
        else:
            replica.synced_at = stamp, self.version

    async def end(self, suspension: Suspension, shared: Replica) -> bool:
        """Ends a suspension, and returns True to the one process that did.

        The shared replica is written first. If that fails, the suspension stays as it is.
        """
        ending = Contents(ended={suspension.id: self.clock()})
        is_ours = bool(await shared.write(ending))
        self.merge(ending)
        return is_ours

"""The calls that must run at most once: those with a key, and those that wait for approval.

    pending -> ready -> running -> done, or refused when it was judged again
       |         |         `-> unknown, when whoever ran it is gone
       `---------+-> rejected, expired

Each step is one conditional write, so of any number who try it, in any process, one succeeds.
"""

import asyncio
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Literal, NamedTuple

from proxy.errors import ProxyError
from proxy.features.approvals.store.approvers import Approvers
from proxy.features.approvals.store.entry_watcher import EntryWatcher
from proxy.storage.spec import Store

MAX_PENDING = 1000
"""Past it, only an agent that is within its share may add one."""
MAX_PENDING_PER_CALLER = 100
MAX_LISTED = 5000
LEASE = 5.0
"""A running call whose sidecar has been silent for this long has an unknown outcome."""
EXPIRED_SHOWN_FOR = 3600.0
_POLL = 0.25
"""Another process's change wakes nobody here."""

Kind = Literal["keyed", "call", "proposal", "change", "session"]
"""All but the first wait for approval: a tool's call, a model's, a change to the registry, a runaway."""
State = Literal["pending", "ready", "running", "done", "refused", "unknown", "rejected", "expired"]


class Entry(NamedTuple):
    kind: Kind
    scope: str
    """Whose it is."""
    key: str | None
    fingerprint: str
    snapshot: bytes = b""
    is_detached: bool = False
    """Once approved, it is sent even if nobody waits for it."""
    id: str = ""
    state: State = "pending"
    created_at: float = 0.0
    expires_at: float = 0.0
    decided_by: str | None = None
    reason: str | None = None
    outcome: str | None = None
    tenant: str | None = None
    """Whose approval it is, even once it has expired. It is empty for no tenant, and None if not stored."""
    summary: bytes = b""
    """A short snapshot, for lists. It is given with a draft, and read back in place of `snapshot`."""
    agent: str = ""
    """Whose share of the ledger it takes. It is given with a draft, and not read back."""

    @property
    def shown_state(self) -> str:
        return "approved" if self.state == "ready" else self.state


def timestamp(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def most_listed(state: State | None) -> int:
    """Returns how many approvals a list holds. Agents' shares can take the pending ones past their bound."""
    return MAX_LISTED if state == "pending" else MAX_PENDING


def too_many_pending() -> ProxyError:
    return ProxyError("BUSY", "Too many calls wait for approval.", retry_after=60)


class Ledger(Store, ABC):
    def __init__(self) -> None:
        self.approvers = Approvers()
        self.watcher = EntryWatcher(self.states)
        self._changed = asyncio.Event()
        self._running: set[str] = set()
        self._waiters: Counter[str] = Counter()

    @property
    def exists(self) -> bool:
        """False while nothing has ever been stored, and so nothing needs looking after."""
        return True

    @contextmanager
    def waited_for(self, entry_id: str) -> Iterator[None]:
        self._waiters[entry_id] += 1
        try:
            yield
        finally:
            self._waiters[entry_id] -= 1
            if not self._waiters[entry_id]:
                del self._waiters[entry_id]

    async def changed(self, seconds: float = _POLL, *, is_polling: bool = True) -> None:
        """Waits for a change to any entry. A call that waits for its own entry uses `watcher`."""
        with suppress(TimeoutError):
            async with asyncio.timeout(min(seconds, _POLL) if is_polling else seconds):
                await self._changed.wait()

    def _wake(self, entry_id: str) -> None:
        self.watcher.notify(entry_id)
        self._changed.set()
        self._changed = asyncio.Event()

    @abstractmethod
    async def open(
        self, draft: Entry, *, expires: float, keep_for: float, rejoin: float
    ) -> tuple[Entry, bool]:
        """The entry that this call belongs to, and whether it is new.

        One without a key is joined until `rejoin` seconds after its caller learnt how it ended.
        A key whose call never ran is free again once it has expired, or now needs approval.
        """

    @abstractmethod
    async def get(self, entry_id: str) -> Entry | None: ...

    @abstractmethod
    async def states(self, entry_ids: Sequence[str]) -> Sequence[str]:
        """Returns the state of each entry, read in one step. An entry that is gone has expired."""

    @abstractmethod
    async def ending(self, entry_id: str) -> bytes | None: ...

    @abstractmethod
    async def approvals(self, state: State | None, tenant: str | None = None) -> list[Entry]:
        """Returns the latest approvals first, in brief. A `tenant` gets none that is stored as another's."""

    @abstractmethod
    async def count_pending(self) -> int: ...

    @abstractmethod
    async def has_sent(self, draft: Entry) -> bool:
        """An identical call of this caller's, under any key."""

    @abstractmethod
    async def decide(self, entry_id: str, state: State, by: str, reason: str | None) -> Entry | None:
        """An approval can be taken back until the call is sent."""

    @abstractmethod
    async def claim(self, entry_id: str) -> bool:
        """True for the one who may send it. That is stored before anything is sent."""

    @abstractmethod
    async def use_up(self, entry_id: str, ending: bytes) -> bool:
        """Claims and finishes in one step, for an approval that sends nothing. True for the one who did."""

    @abstractmethod
    async def release(self, entry_id: str, *, retry_in: float | None) -> None:
        """Nothing ran. Without `retry_in` it is sent again only when its caller asks."""

    @abstractmethod
    async def finish(self, entry_id: str, ending: bytes | None, outcome: str, *, is_delivered: bool) -> None:
        """Without an ending, the outcome is unknown."""

    @abstractmethod
    async def note_delivered(self, entry_id: str) -> None: ...

    @abstractmethod
    async def renew_leases(self) -> None: ...

    @abstractmethod
    async def unattended(self) -> list[Entry]:
        """Approved calls that nobody here waits for."""

    @abstractmethod
    async def take_unannounced(self, again_in: float) -> list[Entry]:
        """They come up again, unless `note_announced` follows."""

    @abstractmethod
    async def note_announced(self, entry_id: str) -> None: ...

    @abstractmethod
    async def purge(self) -> list[Entry]:
        """Returns the approvals that have just expired."""

    @abstractmethod
    async def ids_containing(self, mark: bytes, scopes: list[str] | None = None) -> list[str]:
        """Returns the entries of these callers, or of all, with `mark` in their snapshot or their ending.

        It goes through the whole ledger, so it is for commands.
        """

    @abstractmethod
    async def held_ids(self, scopes: list[str], mark: bytes) -> list[str]:
        """Returns these callers' approvals, in any state, with `mark` in their snapshot."""

    @abstractmethod
    async def overwrite(
        self,
        entry_id: str,
        *,
        snapshot: bytes | None = None,
        summary: bytes | None = None,
        ending: bytes | None,
    ) -> None:
        """Replaces what is given, to erase something from an entry. Its state and its times stay."""

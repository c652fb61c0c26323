"""The interface of the ledger, which stores the calls that must run at most once.

Those are the calls with an idempotency key, and those that wait for approval. An entry has these states:

    pending -> ready -> running -> done, or refused when policy was evaluated again
       |         |         `-> unknown, when whoever ran it is gone
       `---------+-> rejected, expired

A ready or claimed entry is pending again if policy then needs another approver.
Each step is one conditional write, so of any number who try it, in any process, one succeeds.

Snapshots, summaries and endings are stored encrypted. To read one entry whose key is missing raises
KeyUnavailable, so that it is never taken for a call that has not been made. A list shows it without them.
"""

import asyncio
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Literal, NamedTuple

from proxy.errors import ProxyError
from proxy.features.approvals.store.approvers import Approvers
from proxy.features.approvals.store.contents import Contents, Part
from proxy.features.approvals.store.entry_watcher import EntryWatcher
from proxy.storage.encryption.cipher import Cipher, KeyUnavailable
from proxy.storage.spec import Store

MAX_PENDING = 1000
"""The number of pending approvals past which only an agent that is within its share may add one."""
MAX_PENDING_PER_CALLER = 100
MAX_LISTED = 5000
LEASE = 5.0
"""The seconds of its sidecar's silence after which a running call has an unknown outcome."""
EXPIRED_SHOWN_FOR = 3600.0
"""The seconds for which an approval is still listed after it has expired."""
_POLL = 0.25
"""The seconds between looks at the store, since another process's change wakes nobody here."""

Kind = Literal["keyed", "call", "proposal", "change", "session"]
"""The kind of an entry.

`keyed` is a call with an idempotency key. The others wait for approval: a call to a tool, a call that a model
proposed, a change to the registry, and a runaway session.
"""
State = Literal["pending", "ready", "running", "done", "refused", "unknown", "rejected", "expired"]


class Entry(NamedTuple):
    """One call or approval in the ledger. A draft for `Ledger.open` is an entry without an id."""

    kind: Kind
    scope: str
    """The caller that the entry belongs to."""
    key: str | None
    """The idempotency key, if the call has one."""
    fingerprint: str
    """The digest by which an identical call is recognized."""
    snapshot: bytes = b""
    """The call as it is stored, from which it can be shown and sent."""
    is_detached: bool = False
    """Whether the call is sent once it is approved, even if nobody waits for it."""
    id: str = ""
    state: State = "pending"
    created_at: float = 0.0
    expires_at: float = 0.0
    decided_by: str | None = None
    reason: str | None = None
    outcome: str | None = None
    tenant: str | None = None
    """The approval's tenant, which outlasts its snapshot. It is empty for none, and None if not stored."""
    summary: bytes = b""
    """A short snapshot, for lists. It is given with a draft, and read back in place of `snapshot`."""
    agent: str = ""
    """The agent whose share of the ledger the entry takes. It is given with a draft, and not read back."""
    is_unreadable: bool = False
    """Whether the snapshot is left out because this sidecar cannot decrypt it."""

    @property
    def shown_state(self) -> str:
        """The state as the API names it."""
        return "approved" if self.state == "ready" else self.state


def most_listed(state: State | None) -> int:
    """Returns how many approvals a list holds. Agents' shares can take the pending ones past their bound."""
    return MAX_LISTED if state == "pending" else MAX_PENDING


def too_many_pending() -> ProxyError:
    return ProxyError("BUSY", "Too many calls wait for approval.", retry_after=60)


class Ledger(Store, ABC):
    """The entries, and the steps between their states."""

    def __init__(self, cipher: Cipher) -> None:
        self._contents = Contents(cipher)
        self.approvers = Approvers()
        self.watcher = EntryWatcher(self.states)
        self._changed = asyncio.Event()
        self._running: set[str] = set()
        self._waiters: Counter[str] = Counter()

    @property
    def exists(self) -> bool:
        """Whether anything has ever been stored. Until then, the ledger needs no maintenance."""
        return True

    @contextmanager
    def waited_for(self, entry_id: str) -> Iterator[None]:
        """Keeps an entry out of `unattended` while a caller here waits for it, and so will send it."""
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

    def _decrypted(self, stored: Entry) -> Entry:
        """Returns the entry with its snapshot decrypted. Raises KeyUnavailable."""
        return stored._replace(snapshot=self._contents.decrypted(stored.id, "snapshot", stored.snapshot))

    def _listed(self, stored: Entry) -> Entry:
        """Returns the entry with its snapshot decrypted, or without it if that fails."""
        try:
            return self._decrypted(stored)
        except KeyUnavailable:
            return stored._replace(snapshot=b"", is_unreadable=True)

    def _readable(self, stored: Iterable[Entry]) -> list[Entry]:
        """Returns the entries that this sidecar can decrypt. The others are left to one that has the key."""
        return [entry for entry in map(self._listed, stored) if not entry.is_unreadable]

    def _encrypted(self, entry_id: str, part: Part, plain: bytes | None) -> bytes | None:
        return plain and self._contents.encrypted(entry_id, part, plain)

    @abstractmethod
    async def open(
        self, draft: Entry, *, expires: float, keep_for: float, rejoin: float
    ) -> tuple[Entry, bool]:
        """Returns the entry that this call belongs to, and whether it is new.

        An entry without a key is joined until `rejoin` seconds after its caller learnt how it ended.
        A key whose call never ran is free again once it has expired, or now needs approval.
        """

    @abstractmethod
    async def find(self, draft: Entry, *, rejoin: float) -> Entry | None:
        """Returns in brief the entry that `open` would join, and changes nothing."""

    async def get(self, entry_id: str) -> Entry | None:
        stored = await self._stored(entry_id)
        return stored and self._decrypted(stored)

    @abstractmethod
    async def _stored(self, entry_id: str) -> Entry | None:
        """Returns an entry with its snapshot as it is stored."""

    @abstractmethod
    async def states(self, entry_ids: Sequence[str]) -> Sequence[str]:
        """Returns the state of each entry, read in one step. An entry that is gone has expired."""

    async def ending(self, entry_id: str) -> bytes | None:
        """Returns the stored result of an entry, or None if it has none."""
        stored = await self._stored_ending(entry_id)
        return stored and self._contents.decrypted(entry_id, "ending", stored)

    @abstractmethod
    async def _stored_ending(self, entry_id: str) -> bytes | None: ...

    @abstractmethod
    async def approvals(self, state: State | None, tenant: str | None = None) -> list[Entry]:
        """Returns the latest approvals first, in brief. A `tenant` gets none that is stored as another's."""

    @abstractmethod
    async def count_pending(self) -> int: ...

    @abstractmethod
    async def has_sent(self, draft: Entry) -> bool:
        """Whether this caller has sent an identical call, under any key."""

    async def decide(
        self, entry_id: str, state: State, by: str, reason: str | None, *, snapshot: bytes = b""
    ) -> Entry | None:
        """Approves, rejects or expires an entry and returns it, or returns None if it is too late for that.

        An approval can be taken back until the call is sent. With a `snapshot`, it is also too late once
        the entry has another, as it has after `reopen`.
        """
        if not snapshot:
            decided = await self._decide(entry_id, state, by, reason, b"")
            return decided and self._listed(decided)
        tried = b""
        # A rotation of keys may change the stored form of the same snapshot between the two steps.
        while (stored := await self._stored(entry_id)) and stored.snapshot != tried:
            if self._decrypted(stored).snapshot != snapshot:
                break
            if decided := await self._decide(entry_id, state, by, reason, tried := stored.snapshot):
                return decided._replace(snapshot=snapshot)
        return None

    @abstractmethod
    async def _decide(
        self, entry_id: str, state: State, by: str, reason: str | None, stored_snapshot: bytes
    ) -> Entry | None:
        """Decides an entry and returns it as stored. A `stored_snapshot` that is not empty must match."""

    @abstractmethod
    async def claim(self, entry_id: str) -> bool:
        """Marks a ready entry as running, and returns True to the one caller who may send it.

        The claim is stored before anything is sent. It is refused if the result could not be encrypted.
        """

    @abstractmethod
    async def use_up(self, entry_id: str, ending: bytes) -> bool:
        """Claims and finishes an approval that sends nothing. Returns True to the one caller who did."""

    @abstractmethod
    async def release(self, entry_id: str, *, retry_in: float | None) -> None:
        """Makes a running entry ready again, because nothing ran.

        It is sent again after `retry_in` seconds, or, if that is None, only when its caller asks.
        """

    @abstractmethod
    async def reopen(self, entry_id: str, snapshot: bytes, summary: bytes) -> None:
        """Makes an approved entry pending again, with a new snapshot, and has it announced anew.

        Its call has not been sent. If the entry is running, this process has claimed it.
        """

    @abstractmethod
    async def finish(self, entry_id: str, ending: bytes | None, outcome: str, *, is_delivered: bool) -> None:
        """Stores the result of a running entry. Without an `ending`, its outcome is unknown."""

    @abstractmethod
    async def note_delivered(self, entry_id: str) -> None:
        """Notes that the entry's caller has learnt how it ended."""

    @abstractmethod
    async def renew_leases(self) -> None:
        """Extends the lease of each entry that this process is running."""

    @abstractmethod
    async def unattended(self) -> list[Entry]:
        """Returns the approved calls that are due to be sent, and that no caller here waits for."""

    @abstractmethod
    async def take_unannounced(self, again_in: float) -> list[Entry]:
        """Returns the pending approvals that the webhook has not been told of.

        Each is returned again after `again_in` seconds, unless `note_announced` follows.
        """

    @abstractmethod
    async def note_announced(self, entry_id: str) -> None: ...

    @abstractmethod
    async def purge(self) -> list[Entry]:
        """Expires and deletes the entries that are due, and returns the approvals that just expired."""

    @abstractmethod
    async def ids_containing(self, mark: bytes, scopes: list[str] | None = None) -> list[str]:
        """Returns the entries of these callers, or of all, with `mark` in their snapshot or their ending.

        One that cannot be decrypted counts. It goes through the whole ledger, so it is for commands.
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

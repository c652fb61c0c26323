"""One request's view of its session's history, and its writes to it."""

import asyncio
import time

from adapters.errors import TooLarge
from proxy.core import observe
from proxy.core.caller import Caller
from proxy.core.flow import Flow
from proxy.core.keys import short_digest
from proxy.errors import ProxyError
from proxy.features.history.store.base import OWNER_LENGTH, Address, HistoryStore
from proxy.policy import history
from proxy.policy.history import Change, Entries, Entry
from proxy.policy.inputs import MAX_TOOLS


def address_of(caller: Caller) -> Address | None:
    """Returns where the caller's history is, or None for an anonymous caller without a session."""
    agent, session = caller.agent, caller.context.session
    if issued := caller.context.issued_key:  # A delegated call has its first delegator's history, if any.
        agent, session = issued.chain[0], caller.root_session if caller.user.id else session
    if session:
        # A tool's endpoint cannot see a user whom only the body of a model request names.
        key = f"{caller.root_header_digest[:OWNER_LENGTH]}:{short_digest(session)}"
        return Address(key, agent, history.SESSION_KEPT_FOR)
    if not caller.user.id:
        return None
    return Address(f"{caller.root_digest[:OWNER_LENGTH]}:", agent, history.CALLER_KEPT_FOR)


class Session:
    """The entries of one history, as this request last saw them."""

    def __init__(self, store: HistoryStore, flow: Flow) -> None:
        self._store, self._flow, self._address = store, flow, address_of(flow.caller)
        self._has_session = self._address is not None and not self._address.key.endswith(":")
        self.entries: dict[str, Entry] = {}
        self.is_unknown = False
        """Whether the store could not be read."""

    @property
    def is_kept(self) -> bool:
        return self._address is not None

    async def load(self) -> None:
        try:
            if self._address:
                self._see(await self._store.read(self._address))
            self.is_unknown = False
        except ProxyError:
            self.is_unknown = True

    async def put_and_load(self, put: Entries) -> None:
        """Writes the entries, and reads all of them in the same step. In an outage it writes them later."""
        self._require_room(put)
        try:
            if self._address:
                self._see(await self._store.change(self._address, Change(put)))
        except ProxyError:
            self.is_unknown = True
            await self.put(put)

    async def put(self, put: Entries) -> None:
        """Writes the entries. It refuses the request if they would be lost, since a rule would miss them."""
        self._require_room(put)
        if put and self._address and not await asyncio.shield(self.change_soon(Change(put))):
            message = "Sidegate cannot add this call to the session's history."
            observe.refuse(self._flow, ProxyError("STATE_UNAVAILABLE", message))

    def change_soon(self, change: Change) -> asyncio.Future[bool]:
        assert self._address is not None
        return self._store.change_soon(self._address, change)

    def _require_room(self, put: Entries) -> None:
        if not history.has_room_for(self.entries, (each.tool for each in put.values() if each.tool)):
            raise TooLarge(f"the history uses more than {MAX_TOOLS} different tools")

    def _see(self, stored: dict[str, Entry]) -> None:
        now = time.time()
        self.entries = history.unexpired(stored, now, has_session=self._has_session)
        if (trimming := history.trimming(stored, now, has_session=self._has_session)).delete:
            self.change_soon(trimming)
            for name in trimming.delete:
                self.entries.pop(name, None)
            self.entries |= trimming.put

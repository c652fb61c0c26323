"""Lets one of the requests that come together with one Idempotency-Key go first.

The ledger knows a call only once policy has allowed it. Until then a repeat would look like a second call,
and a total or a history would count it against the first.
"""

import asyncio
import time

from proxy.core.context import BuildContext
from proxy.core.flow import Flow
from proxy.core.keys import short_digest
from proxy.core.request import ToolRequest
from proxy.features.approvals.executions import Executions
from proxy.features.approvals.state import ApprovalState, identity_of
from proxy.features.approvals.store.base import Entry
from proxy.storage.ttl_store import TtlStore

_LONGEST_WAIT = 5.0
"""The seconds after which a repeat goes on by itself, since the first request's sidecar may have died."""
_POLL_INTERVAL = 0.05


class FirstRequests:
    """The marks of keyed requests that are on their way to the ledger."""

    def __init__(self, context: BuildContext, executions: Executions) -> None:
        self._store, self._background = context.storage.get(TtlStore), context.storage.background
        self._executions = executions

    async def earlier_entry(self, flow: Flow, request: ToolRequest) -> Entry | None:
        """Returns the entry of an earlier request for this call, and waits for one that is being decided."""
        deadline = time.monotonic() + _LONGEST_WAIT
        while True:
            entry = await self._executions.earlier_entry(flow, request)
            is_taken = entry is not None and (entry.kind, entry.state) != ("keyed", "ready")
            if is_taken or not request.key or time.monotonic() > deadline:
                return entry
            name = int(short_digest(flow.caller.digest, request.key, identity_of(flow, request))[:15], 16)
            if until := await self._store.begin_write(name, _LONGEST_WAIT):
                flow.state[ApprovalState].first_mark = name, until
                return entry
            await asyncio.sleep(_POLL_INTERVAL)

    def finish(self, flow: Flow) -> None:
        """Ends the request's mark. If the call was not made, the next request may go first at once."""
        if (state := flow.state.get(ApprovalState)) and state.first_mark:
            is_free = state.entry is None or state.left_no_trace
            ending = self._store.end_write(*state.first_mark, 0 if is_free else None)
            flow.writes.append(self._background.spawn(ending))

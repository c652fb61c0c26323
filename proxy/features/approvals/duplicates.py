"""Notices a write that repeats a recent one without a key to say whether that is meant.

The window runs from the last identical write that was sent. A refused or pending repeat does not move it.
"""

import asyncio
import logging
import time
from contextlib import suppress
from typing import NamedTuple

from proxy.core.context import BuildContext
from proxy.core.flow import Flow
from proxy.core.permit import Permit
from proxy.core.request import ToolRequest
from proxy.errors import ProxyError
from proxy.features.approvals.approvals import Approvals
from proxy.features.approvals.state import (
    ApprovalState,
    ResumedCall,
    last_attempt,
    was_sent,
    was_served_from_store,
)
from proxy.features.approvals.store.base import Entry
from proxy.forwarding.tools.requests import call_fingerprint
from proxy.storage.ttl_store import Item, TtlStore

log = logging.getLogger(__name__)

_SLOW_AFTER = 1.0
"""The seconds after which a call counts as slow. A slow call's window starts again when it ends."""
_EXPIRED_BY = "sidegate"


class WriteMark(NamedTuple):
    """The note in the store that a write was recently sent."""

    name: int
    until: float | None
    """The time at which the mark expires. It is None for a duplicate, which did not set the mark."""

    @property
    def is_duplicate(self) -> bool:
        return self.until is None


class Duplicates:
    """The marks of recent writes."""

    def __init__(self, context: BuildContext, approvals: Approvals) -> None:
        config = context.config
        self._store, self._approvals = context.storage.get(TtlStore), approvals
        self._window = config.idempotency.duplicate_window
        self._refuses_in_an_outage = config.state.outage.duplicates == "refuse"
        self._count = context.host.metrics.counter(
            "duplicate_calls", "Writes repeated without a key.", "agent", "tool"
        )

    async def look_for(self, flow: Flow, permit: Permit[ToolRequest]) -> WriteMark | None:
        """Marks a write as recently sent, and raises the alert `duplicate` if it was already marked.

        It returns None if the write is not checked for duplicates.
        """
        request = permit.request
        # Sidegate makes a subrequest's key itself, so the key does not show that a repeat is meant.
        if not self._window or (request.key and not flow.inbound.subrequest) or permit.needs_approval:
            return None
        if flow.state[ApprovalState].joins_an_approval:
            return None
        name = _mark_id(flow, call_fingerprint(flow, request))
        await asyncio.sleep(0)  # Marks are written back to back, as requests are in `Client.write_soon`.
        try:
            if until := await self._set_mark(flow, name):
                return WriteMark(name, until)
        except ProxyError:
            if self._refuses_in_an_outage:
                raise
            return None
        if isinstance(request, ResumedCall) and not request.is_edited and not request.is_a_repeat:
            # The existing mark was set by the failed call that this one resumes.
            await self._store.keep_mark(name, self._window)
            return None
        self._count[flow.caller.agent, request.tool.name] += 1
        log.warning(
            "%s repeats a recent call of agent '%s' to '%s'.", flow.id, flow.caller.agent, request.tool.name
        )
        flow.facts.alerts = ["duplicate"]
        return WriteMark(name, None)

    async def _set_mark(self, flow: Flow, name: int) -> float | None:
        """Marks this write as recently sent, and returns when the mark expires, or None for a duplicate."""
        is_free = False
        if (until := await self._store.begin_write(name, self._window)) is None:
            return None
        try:
            is_free = await self._expire_pending_repeat(flow, name)
        finally:
            if not is_free:
                await self._store.end_write(name, until, 0)
        return until if is_free else None

    async def _expire_pending_repeat(self, flow: Flow, name: int) -> bool:
        """Returns whether a write may be sent although an earlier repeat of it asked for approval.

        An approval that is still pending expires, or the write would run again when it is given. One that
        a person has decided stands until its caller has learnt the ending.
        """
        ledger, caller = self._approvals.ledger, flow.caller.digest
        if (pointer := await self._store.get("held", str(name), caller)) is None:
            return True
        entry = await ledger.get(pointer.value.decode())
        if entry and entry.state == "pending":
            retry = await self._store.get("held", f"{name}:retry", caller)
            if retry and retry.value == pointer.value:
                return False
            if not await ledger.decide(entry.id, "expired", _EXPIRED_BY, "An identical call was sent."):
                return False
            self._approvals.record_step(entry.id, "expired", call=flow.id)
        elif entry and entry.state != "expired":
            return False
        await self._store.take("held", str(name), caller)
        return True

    async def note_held(self, flow: Flow, request: ToolRequest, entry: Entry) -> None:
        """Remembers the approval that a repeat waits for, since that may outlast the window."""
        if "duplicate" in flow.facts.alerts and entry.state == "pending":
            name, until = (
                _mark_id(flow, call_fingerprint(flow, request)),
                time.time() + self._approvals.settings.expires + self._window,
            )
            await self._store.put(
                "held", str(name), flow.caller.digest, Item(entry.id.encode(), until, flow.caller.agent)
            )

    async def note_reported(self, flow: Flow, entry: Entry) -> None:
        """Notes what a caller has learnt by asking about an approval by its id."""
        with suppress(ProxyError):
            await self._note_ending(flow, _mark_id(flow, entry.fingerprint))

    async def note_already_made(self, flow: Flow, request: ToolRequest) -> None:
        """Starts a window when an anonymous caller learns that its approved repeat has run."""
        with suppress(ProxyError):
            await self._start_last_window(flow, _mark_id(flow, call_fingerprint(flow, request)))

    async def _note_ending(self, flow: Flow, name: int) -> None:
        entry = flow.state[ApprovalState].entry
        if entry and (was_sent(flow) or was_served_from_store(flow) or entry.state == "rejected"):
            await self._start_last_window(flow, name)

    async def _start_last_window(self, flow: Flow, name: int) -> None:
        """Starts a window when a caller first learns how the approval of its repeat ended."""
        if await self._store.take("held", str(name), flow.caller.digest):
            await self._store.keep_mark(name, self._window)

    async def settle(self, flow: Flow, mark: WriteMark) -> None:
        """Keeps, renews or removes the mark, by what became of the write."""
        with suppress(ProxyError):
            if mark.until is not None:
                await self._end_write(flow, mark.name, mark.until)
                return
            if was_sent(flow):
                await self._store.keep_mark(mark.name, self._window)
            await self._note_ending(flow, mark.name)

    async def _end_write(self, flow: Flow, name: int, until: float) -> None:
        attempt = last_attempt(flow)
        is_declined = attempt is not None and (
            attempt.is_unfinished or (attempt.progress.status >= 400 and attempt.has_done_nothing)
        )
        flow.state[ApprovalState].left_no_trace = left_no_trace = not was_sent(flow) or is_declined
        is_slow = time.monotonic() - flow.inbound.started > _SLOW_AFTER
        try:
            # A repeat that came while this slow write ran is a caller's retry, and is left to a person.
            if (
                is_slow
                and not left_no_trace
                and (pointer := await self._store.get("held", str(name), flow.caller.digest))
            ):
                await self._store.put("held", f"{name}:retry", flow.caller.digest, pointer)
        finally:
            await self._store.end_write(
                name, until, 0 if left_no_trace else self._window if is_slow else None
            )


def _mark_id(flow: Flow, identity: str) -> int:
    """Returns the mark's id: 60 bits, which fit a row id. A collision only costs a needless approval."""
    return int(flow.caller.digest[:15], 16) ^ int(identity[:15], 16)

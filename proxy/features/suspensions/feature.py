"""Refuses and ends what is suspended, and keeps this process's suspensions in step with its fleet's."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, Self

from adapters.json_text import JsonObject
from proxy.core.attempt import Attempt, ModelAttempt
from proxy.core.caller import Caller
from proxy.core.context import BuildContext, Live
from proxy.core.feature import DeliveredToolCall, Feature
from proxy.core.flow import Flow
from proxy.core.permit import Permit
from proxy.core.ports import EmergencyStop
from proxy.core.record import Record
from proxy.core.request import ModelRequest, Request, ToolRequest
from proxy.core.upstream import Routing
from proxy.error_log import ErrorLog
from proxy.errors import ProxyError
from proxy.features.suspensions.store.base import SuspensionStore
from proxy.features.suspensions.suspension import Suspension
from proxy.features.suspensions.suspension_set import SuspensionSet
from proxy.tools.catalog import Tool

if TYPE_CHECKING:
    from proxy.features.suspensions.guard import Guard

SYNC_EVERY = 0.5
"""The seconds between two looks at a store, and so the longest that another process's change goes unseen."""

_errors = ErrorLog()


class SuspensionFeature(Feature, EmergencyStop):
    """The emergency stop. It is dormant while nothing is suspended, so that no request pays for it."""

    holds_in_observe_mode = True

    def __init__(self, context: BuildContext, previous: Self | None) -> None:
        self.context, self.store = context, context.storage.get(SuspensionStore)
        self.suspensions: SuspensionSet = previous.suspensions if previous else SuspensionSet()
        self._is_first = previous is None
        self._guard: Guard | None = None

    @classmethod
    def build(cls, context: BuildContext, previous: Self | None) -> Self:
        return cls(context, previous)

    async def prepare(self) -> None:
        """Reads the suspensions before the first call. A sidecar whose Redis is down starts with its file."""
        if not self._is_first:
            return
        if self.store.backup:
            await self.suspensions.sync(self.store.backup)
        with suppress(ProxyError) if self.context.config.state.redis else nullcontext():
            await self.suspensions.sync(self.store.shared)
            self.suspensions.is_complete = True

    def activate(self) -> None:
        self.suspensions.on_change = self._enforce
        self._enforce()  # Under this revision, a name may mean another tool or model.

    @property
    def is_dormant(self) -> bool:
        return not (self.suspensions.active or self._refuses_everything)

    @property
    def _refuses_everything(self) -> bool:
        return not self.suspensions.is_complete and self.context.config.state.outage.suspensions == "refuse"

    @property
    def guard(self) -> Guard:
        if self._guard is None or self._guard.version != self.suspensions.version:
            from proxy.features.suspensions.guard import Guard  # Most sidecars never suspend anything.

            self._guard = Guard(self.context, self.suspensions)
        return self._guard

    def _enforce(self) -> None:
        """Wakes the hooks and ends the requests in flight in one step, so that none passes between them."""
        self.context.host.refresh_hooks()
        if not self.is_dormant:
            self._stop_flows(self.guard.error_for)

    def _stop_flows(self, error_for: Callable[[Flow], ProxyError | None]) -> None:
        def logged(flow: Flow) -> ProxyError | None:
            with _errors.log_and_continue("Matching a call in flight"):  # One must not shield those after it.
                return error_for(flow)
            return None

        self.context.host.stop_flows(logged)

    # Between requests

    @classmethod
    async def run(cls, live: Live[Self]) -> None:
        async def repeat(work: Callable[[Self], Awaitable[None]]) -> None:
            while True:
                await asyncio.sleep(SYNC_EVERY)
                with _errors.log_and_continue("Following suspensions"):
                    await work(live.all[-1])

        # They are apart, so that a Redis that hangs does not keep one worker's suspension from the others.
        await asyncio.gather(repeat(cls._follow_own), repeat(cls._follow_shared))

    async def _follow_own(self) -> None:
        if not self.is_dormant:
            self._stop_flows(self.guard.error_for_caller)
        if self.store.backup:
            await self.suspensions.sync(self.store.backup)

    async def _follow_shared(self) -> None:
        suspensions, shared = self.suspensions, self.store.shared
        await suspensions.sync(shared)
        if not suspensions.is_complete:
            suspensions.is_complete = True
            self.context.host.refresh_hooks()
        for each in [each for each in suspensions.active.values() if each.has_expired(suspensions.clock())]:
            can_record = self.context.host.is_serving and self.context.audit.log.healthy
            if can_record and await suspensions.end(each, shared):
                self.record(each, "expired")

    def record(self, suspension: Suspension, step: str, by: str | None = None) -> None:
        """Writes the audit record of a suspension that was set or lifted, or that has expired."""
        audit, shown = self.context.audit, suspension.shown()
        trusted = {"event": "suspension", "step": step, "suspension_id": suspension.id}
        untrusted: JsonObject = {
            kind: audit.recorded_name(name) if kind in ("user", "tenant") else name
            for kind, name in suspension.target.given.items()
        }
        untrusted |= {"reason": suspension.reason} | ({"by": by} if by else {})
        audit.write_event(trusted | {"expires_at": shown["expires_at"]}, untrusted)

    # Hooks

    async def on_request(self, flow: Flow, request: Request) -> None:
        self.guard.check_request(flow, request)
        if self._refuses_everything:
            message = "The fleet's store has not yet said what is suspended."
            raise ProxyError("STATE_UNAVAILABLE", message, retry_after=1)

    async def on_routing(self, flow: Flow, request: ModelRequest, routing: Routing) -> Routing:
        return self.guard.without_suspended(flow, request, routing)

    async def on_resolved(self, flow: Flow, request: Request) -> None:
        await self.guard.check_resolved(flow, request)

    async def on_permit(self, flow: Flow, permit: Permit[Request]) -> None:
        if isinstance(permit.request, ModelRequest) and flow.decisions.offers:
            self.guard.hide_offers(flow, permit.request)

    async def check_tool_call(self, flow: Flow, tool: Tool, arguments: JsonObject) -> None:
        self.guard.check(flow, [tool])

    async def on_approved(self, flow: Flow, request: ToolRequest) -> None:
        self.guard.check(flow, [request.tool])

    async def on_reserve(self, flow: Flow, attempt: Attempt) -> None:
        self.guard.check(flow)

    async def on_tool_call(self, flow: Flow, attempt: ModelAttempt, call: DeliveredToolCall) -> None:
        """Ends the response if it would deliver a suspended call that `check_tool_call` was not shown."""
        self.guard.check(flow, [flow.plan.catalog.named(call.name)])

    def on_record(self, flow: Flow, record: Record) -> None:
        if flow.error and (suspension_id := flow.error.details.get("suspension_id")):
            record.trusted["suspension_id"] = suspension_id

    # The `EmergencyStop` interface

    def refusal_of(
        self, caller: Caller, tool: Tool | None, sessions: Sequence[str | None]
    ) -> ProxyError | None:
        return None if self.is_dormant else self.guard.refusal_of(caller, tool, sessions)


FEATURE = SuspensionFeature

"""Takes one turn of a session through the pipeline: a response, a transcript, or input for the model."""

from __future__ import annotations

import asyncio
from collections import deque
from contextlib import suppress
from typing import TYPE_CHECKING

from aiohttp import web

from adapters.errors import TooLarge, Unreadable
from adapters.formats.sockets import Delivery, Turn
from proxy.core.attempt import Attempt, ModelAttempt
from proxy.core.feature import Reroute
from proxy.core.flow import Flow
from proxy.core.metering import Metering
from proxy.core.outcome import Progress
from proxy.core.permit import Permit
from proxy.core.request import ModelRequest
from proxy.errors import ProxyError
from proxy.forwarding.attempts import begin_sending, reserve, start_attempt
from proxy.forwarding.models.disconnects import after_disconnect
from proxy.forwarding.models.failover import try_models
from proxy.forwarding.models.response_filter import announce_stored_ids
from proxy.forwarding.models.rewrite import rewrite
from proxy.forwarding.sending import OwnConnection
from proxy.forwarding.websockets import incurred
from proxy.forwarding.websockets.exchange import SocketExchange
from proxy.forwarding.websockets.routing import route_session
from proxy.http.websocket import Closed
from proxy.ingress.model import ModelIngress
from proxy.reporting.records import require_audit_log
from proxy.upstream.client import Exchange, UpstreamError

if TYPE_CHECKING:
    from proxy.ingress.websocket.conversation import ConversationSession

_LONGER_THAN_A_SESSION = 86400.0


class TurnIngress(ModelIngress):
    """Reads one turn, and holds what the upstream sends for it until the turn is admitted."""

    def __init__(self, session: ConversationSession, turn: Turn, fault: Unreadable | None = None) -> None:
        """Takes the `fault` of a message that cannot be read, so that its refusal has a record too."""
        self._session, self.turn, self._fault = session, turn, fault
        timeouts = session.upstream.upstream.settings.timeouts
        if turn.is_open_ended:
            timeouts = timeouts.model_copy(
                update=dict.fromkeys(("first_byte", "idle"), _LONGER_THAN_A_SESSION)
            )
        self.exchange = SocketExchange(timeouts, session.flow.plan.bounds.body)
        self.sent: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        """The future that is done once the turn's messages have been sent, or never will be."""
        self.finished: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        """The future that is done once the turn's flow has ended, and holds no place in a bulkhead."""
        self._early: deque[Delivery] = deque()
        self._early_size = 0
        self._is_stopped = self._has_ended = False
        self._failure: Exception | None = None
        self.is_charged = False
        """Whether the turn's own flow has been given all that the provider bills for it."""

    async def take(self, delivery: Delivery) -> None:
        """Passes a message on. Sound goes straight to the caller, once the turn has been admitted."""
        if not self.sent.done():
            await self.exchange.progress.wait()
        if self.sent.done() and not self._early:
            await self._pass(delivery)
            await self.exchange.progress.wait()
        elif self._early_size <= self._session.flow.plan.bounds.body:
            self._early.append(delivery)
            self._early_size += len(delivery.data)
        else:
            self.exchange.end(TooLarge("more than bounds.body of it came before it was admitted"))

    async def _pass(self, delivery: Delivery) -> None:
        if delivery.way != "direct":
            self._has_ended |= bool(delivery.ends)
            self.exchange.feed(delivery.data, delivery.ends)
        elif not self._is_stopped:
            await self._session.show(delivery.data, self.turn)

    async def _release(self) -> None:
        if self.sent.done():
            return
        self.sent.set_result(None)
        while self._early:  # A message leaves the queue last, so that no newer one overtakes it.
            await self._pass(self._early[0])
            self._early.popleft()
        if self._failure:
            self.cut(self._failure)

    async def stop(self) -> None:
        """Asks the provider to stop the turn, and lets no more of it reach the caller."""
        self._is_stopped = True
        with suppress(Closed):
            for message in self._session.state.cancel(self.turn):
                await self._session.upstream.send(message)
        await self._release()

    async def finish(self) -> None:
        """Lets the next message be sent, and drops whatever else comes for this turn."""
        self._is_stopped = True
        self.exchange.close()
        self.finished.set_result(None)
        await self._release()

    def stop_lingering(self) -> bool:
        """Takes no more messages if the provider has ended the turn, and returns whether it has."""
        if self._has_ended and not self._early:
            self.exchange.end()
        return self._has_ended

    def cut(self, failure: Exception) -> None:
        """Ends the turn after all that has come, since the upstream's socket has closed."""
        self._failure = failure
        if not self._early:
            self.exchange.end(None if self._has_ended else failure)

    async def read(self, flow: Flow) -> ModelRequest:
        assert flow.inbound.child is not None
        if self._fault:
            raise self._fault
        if len(flow.inbound.child.body) > flow.plan.bounds.body:
            raise TooLarge(f"the session's text is over {flow.plan.bounds.body} bytes (bounds.body)")
        if not self.turn.is_request:
            flow.state[Metering] = Metering(needs_budget=self.turn.is_opening)
        flow.facts.names = self._session.names
        request = await super().read(flow)
        request.summary.stored += self._session.resumed
        return request

    async def resolve(self, flow: Flow, request: ModelRequest) -> ModelRequest:
        connected = flow.plan.upstreams.get(self._session.upstream.upstream.name)
        if connected is None:
            raise ProxyError("NOT_FOUND", "The session's upstream is no longer configured.")
        return await route_session(flow, request, connected)

    async def execute(self, flow: Flow, permit: Permit[ModelRequest]) -> web.StreamResponse:
        if not permit.request.summary.stream:
            return await self._add_input(flow, permit)
        flow.state[OwnConnection] = OwnConnection(self._send)
        try:
            try:
                return await try_models(flow, permit)
            except Reroute:  # A budget would like a cheaper model, and a session cannot change its own.
                return await try_models(flow, permit)
        except (Exception, asyncio.CancelledError) as raised:
            await self._settle_early(flow, raised)
            raise

    async def _add_input(self, flow: Flow, permit: Permit[ModelRequest]) -> web.StreamResponse:
        start_attempt(
            flow, attempt := ModelAttempt(permit, permit.grants[0], Progress(), permit.request.document)
        )
        await rewrite(flow, attempt)
        if cap := attempt.candidate.cap:
            attempt.request.format.cap_output(
                attempt.document, cap, attempt.candidate.profile, attempt.dropped
            )
        if self.turn.is_opening:
            await reserve(flow, attempt)
        require_audit_log(flow)
        begin_sending(flow, attempt)
        await self._write(flow, attempt)
        attempt.progress.content = "success"
        return web.Response()

    async def _send(self, flow: Flow, attempt: Attempt) -> Exchange:
        assert isinstance(attempt, ModelAttempt)
        await self._write(flow, attempt)
        attempt.exchange, self.is_charged = self.exchange.as_exchange, True
        await self._release()
        return attempt.exchange

    async def _write(self, flow: Flow, attempt: ModelAttempt) -> None:
        if not self.turn.is_aside:
            self._session.latest = flow
            if attempt.request.summary.models:
                self._session.flow.facts.socket_model = attempt.candidate
            # A session that resumes this one must find its taint and its placeholders.
            ids = filter(None, {self._session.state.stored_id, *self._session.resumed})
            attempt.stored_ids = [(each, []) for each in ids]
            if attempt.stored_ids:
                await announce_stored_ids(flow, attempt)
        attempt.progress.is_reached = attempt.progress.is_sent = True
        try:
            for message in self.turn.write(attempt.document):
                await self._session.upstream.send(message)
        except Closed:
            raise UpstreamError("closed the WebSocket") from None

    async def _settle_early(self, flow: Flow, raised: BaseException) -> None:
        """Stops a response that has been refused, cut short or left, and finds out what it has cost."""
        attempt, wire = flow.attempt, self.turn.format
        if not (isinstance(attempt, ModelAttempt) and (self.is_charged or self.turn.is_under_way)):
            return
        await self.stop()
        if isinstance(raised, asyncio.CancelledError):
            if not self.is_charged:
                return  # The session charges for it as it ends.
            await after_disconnect(flow, raised)
        if wire.purpose != "count" and (attempt.usage is None or attempt.usage.estimated):
            attempt.usage = await incurred.reported_usage(flow, self.exchange, wire) or attempt.usage
        if not self.is_charged:
            usage, attempt.usage, self.is_charged = attempt.usage, None, True
            await incurred.charge(flow, attempt, wire, usage)

    def error_event(self, flow: Flow, error: ProxyError) -> bytes:
        return b""  # The session reports it, as it does a refusal.

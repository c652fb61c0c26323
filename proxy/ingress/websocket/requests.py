"""Serves a WebSocket whose every message is a request that HTTP could carry too.

Each passes the model ingress whole, with routing, translation and failover. An attempt at the upstream that
was called goes over that upstream's socket, and any other over HTTP.
"""

import asyncio
from collections import deque
from contextlib import suppress
from functools import partial

from aiohttp import web
from multidict import CIMultiDict

from adapters import json_text, providers
from adapters.errors import TooLarge, Unreadable
from adapters.formats.sockets import Requests, SocketFormat, SocketRequest
from proxy.core.attempt import Attempt, ModelAttempt
from proxy.core.flow import Flow
from proxy.core.permit import Permit
from proxy.core.request import ModelRequest
from proxy.core.upstream import Candidate
from proxy.errors import ProxyError
from proxy.forwarding.attempts import respond_locally
from proxy.forwarding.relay import send_headers
from proxy.forwarding.sending import Outgoing, OwnConnection
from proxy.forwarding.websockets.exchange import SocketDownstream, SocketExchange
from proxy.forwarding.websockets.upstream import NoSocket, UpstreamSocket, is_same_server, open_socket
from proxy.http.websocket import Closed, WebSocket
from proxy.ingress.children import child_of
from proxy.ingress.model import ModelIngress
from proxy.ingress.websocket.session import Session
from proxy.upstream.client import Exchange, UpstreamError

_OF_AN_ERROR = ("retry-", "x-should-retry", "x-sidegate-", "x-request-id", "x-ratelimit-")
"""The starts of the names of the headers that an error's message repeats."""


class RequestSession(Session):
    """Serves the requests of each lane in order, and those of different lanes side by side."""

    def __init__(
        self, flow: Flow, caller: WebSocket, upstream: UpstreamSocket, state: Requests, handshake: Outgoing
    ) -> None:
        super().__init__(flow, caller, upstream)
        self._state, self._handshake = state, handshake
        self._lanes: dict[str, deque[tuple[SocketRequest, int]]] = {}
        self._awaited: dict[str, deque[tuple[SocketRequest, SocketExchange]]] = {}
        """The responses that the upstream's socket owes on each lane, oldest first."""
        self._is_connected = True
        self._connecting = asyncio.Lock()
        route = flow.route
        api = providers.find(
            upstream.upstream.settings.kind, "POST", route.target.decoded_path, route.target.query
        )
        assert api is not None
        self._api = api

    async def from_caller(self, data: bytes) -> None:
        request = self._state.from_caller(data)
        self.backlog.add(len(data))
        if request.lane not in self._lanes:
            self._lanes[request.lane] = deque()
            self.spawn(self._serve_lane(request.lane))
        self._lanes[request.lane].append((request, len(data)))

    async def _serve_lane(self, lane: str) -> None:
        waiting = self._lanes[lane]
        while waiting:
            request, size = waiting.popleft()
            if (receipt := request.receipt()) is None:
                await self._serve(request)
            elif receipt:
                with suppress(Closed):
                    await self.upstream.send(receipt)
            self.backlog.remove(size)
        del self._lanes[lane]

    async def _serve(self, request: SocketRequest) -> None:
        ingress, body = RequestIngress(self, request), b""
        try:
            body = request.whole_body()
        except Unreadable as fault:
            ingress.fault = fault
        inbound = child_of(self.flow, ingress, self._api, self.flow.route.target, body, is_nested=False)
        flow = await self.run_child(inbound, SocketDownstream(ingress.deliver))
        if flow.downstream.stream is None and isinstance(response := flow.response, web.Response):
            body = response.body if isinstance(response.body, bytes) else b""
            with suppress(Unreadable):
                body = flow.decoded(body, response.headers)
            named = ((name.lower(), value) for name, value in response.headers.items())
            headers = {name: value for name, value in named if name.startswith(_OF_AN_ERROR)}
            status = response.status if response.status >= 400 else 502
            await self.send_to_caller(
                request.error(status, body if status == response.status else b"", headers)
            )
        if flow.error and flow.error.code == "UNAUTHENTICATED" and flow.attempt is None:
            self.fail(flow.error)

    async def report_stop(self, error: ProxyError) -> None:
        if self.backlog:  # Each request was stopped too, or is refused, and reports that on its own lane.
            await self.backlog.wait_until_empty()

    def carries(self, request: ModelRequest, candidate: Candidate) -> bool:
        """Returns whether a request for this model goes over the upstream's socket."""
        if isinstance(self.upstream, NoSocket) or candidate.format is not request.format:
            return False
        return is_same_server(candidate.upstream, self.upstream.upstream)

    async def send(self, flow: Flow, attempt: Attempt, request: SocketRequest) -> Exchange | None:
        """Sends an attempt over the upstream's socket, or returns None if it is to go over HTTP."""
        assert isinstance(attempt, ModelAttempt)
        request.note_other_way()
        if not self.carries(attempt.request, attempt.candidate):
            return None
        if not await self._connect(flow, attempt):
            if request.is_warm_up:
                raise UpstreamError("did not take a new WebSocket")
            return None
        exchange = SocketExchange(attempt.upstream.settings.timeouts, flow.plan.bounds.body)
        exchange.on_close = partial(self._give_up, exchange)
        message = request.message_for(self.upstream, attempt.body)
        self._awaited.setdefault(request.lane, deque()).append((request, exchange))
        attempt.exchange = exchange.as_exchange
        attempt.progress.is_reached = attempt.progress.is_sent = True
        try:
            await self.upstream.send(message)
        except Closed:
            attempt.exchange = None
            raise UpstreamError("closed the WebSocket") from None
        return attempt.exchange

    async def _connect(self, flow: Flow, attempt: ModelAttempt) -> bool:
        """Returns whether there is a socket. One that was closed, or has an old key, is replaced."""
        async with self._connecting:
            is_stale = (
                self.upstream.upstream.credentials.fingerprint != attempt.upstream.credentials.fingerprint
            )
            if is_stale and self._is_connected and not self._owes_a_response:
                self._disconnect()
            if not self._is_connected:
                if socket := await open_socket(flow, attempt, self._handshake):
                    self.follow(socket)
                    self._is_connected = True
                elif attempt.exchange:
                    attempt.exchange.close()
                    attempt.exchange = None
            return self._is_connected

    @property
    def _owes_a_response(self) -> bool:
        awaited = (exchange for lane in self._awaited.values() for _, exchange in lane)
        return any(not (each.has_ended or each.is_closed) for each in awaited)

    def _give_up(self, exchange: SocketExchange) -> None:
        """Stops a response that nobody reads any more. Only closing the socket does that."""
        if not exchange.has_ended and self._is_connected and not self._owes_a_response:
            self._disconnect()

    def _disconnect(self) -> None:
        self._is_connected = False
        self._awaited.clear()
        self.drop_upstream()

    async def from_upstream(self, data: bytes) -> None:
        event = json_text.parse_object(data, allow_non_finite=True)
        lane = self._state.lane_of(event)
        if not lane and len(self._awaited) == 1:  # Some servers know no lanes.
            (lane,) = self._awaited
        awaited = self._awaited.get(lane, deque())
        while awaited and awaited[0][1].has_ended:
            awaited.popleft()
        if awaited:
            request, exchange = awaited[0]
            request.from_provider(event)
            exchange.feed(data, self._state.ending_of(event, has_begun=exchange.has_begun))
            if exchange.has_ended:
                awaited.popleft()
            await exchange.progress.wait()
        elif loose := self._state.filter_loose(event, self.loose_guard(self.flow)[0]):
            await self.send_to_caller(self.flow.scrubber.without_secrets(loose))
        if lane in self._awaited and not self._awaited[lane]:
            del self._awaited[lane]

    def cut_responses(self) -> None:
        for lane in self._awaited.values():
            for _, exchange in lane:
                exchange.end(UpstreamError("closed the WebSocket before its answer was complete"))
        self._is_connected = False
        self._awaited.clear()
        self.drop_upstream()


class RequestIngress(ModelIngress):
    """Reads one request of a session."""

    def __init__(self, session: RequestSession, request: SocketRequest) -> None:
        self._session, self._request = session, request
        self._status = 502
        self.fault: Unreadable | None = None

    async def read(self, flow: Flow) -> ModelRequest:
        assert flow.inbound.child is not None
        if self.fault:
            raise self.fault
        if len(flow.inbound.child.body) > flow.plan.bounds.body:
            raise TooLarge(f"with its history it is over {flow.plan.bounds.body} bytes (bounds.body)")
        if self._request.is_lost:
            raise ProxyError(
                "BAD_REQUEST", "This socket no longer has that response. Send the whole history."
            )
        wire = self._session.flow.route.api[0]
        assert isinstance(wire, SocketFormat)
        request = await super().read(flow)
        request.headers = CIMultiDict(x for x in request.headers.items() if not wire.is_of_the_socket(*x))
        flow.state[OwnConnection] = OwnConnection(partial(self._session.send, request=self._request))
        return request

    async def resolve(self, flow: Flow, request: ModelRequest) -> ModelRequest:
        self._request.owner = flow.caller.digest
        if self._request.earlier_owner not in (None, self._request.owner):  # A body may name another user.
            raise ProxyError.denied("user", "NOT_OWNER", "The request continues another caller's response.")
        routed = await super().resolve(flow, request)
        if not self._request.is_warm_up:
            return routed
        return routed.routed(routed.routing._replace(candidates=routed.routing.candidates[:1]), routed.action)

    async def execute(self, flow: Flow, permit: Permit[ModelRequest]) -> web.StreamResponse:
        if self._request.is_warm_up and not self._session.carries(permit.request, permit.grants[0].candidate):
            return await respond_locally(flow, permit, partial(self._warm_up, flow))
        return await super().execute(flow, permit)

    async def _warm_up(self, flow: Flow, attempt: Attempt) -> web.StreamResponse:
        response = await send_headers(flow, 200, CIMultiDict())
        await self.deliver(self._request.own_response(flow.id))
        return response

    def error_event(self, flow: Flow, error: ProxyError) -> bytes:
        self._status = error.status
        return super().error_event(flow, error) or b""

    async def deliver(self, events: bytes) -> None:
        for message in self._request.for_caller(events, self._status):
            await self._session.send_to_caller(message)

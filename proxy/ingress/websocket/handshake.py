"""Admits a WebSocket: authorizes its handshake, opens the upstream's, and runs the session to its end."""

from collections import Counter
from functools import partial

from aiohttp import web
from multidict import CIMultiDict

from adapters.errors import Malformed
from adapters.formats.sockets import Opened, Requests, SocketFormat
from adapters.json_text import JsonObject
from proxy.core.attempt import ModelAttempt
from proxy.core.flow import Flow
from proxy.core.ingress import Ingress
from proxy.core.outcome import Progress
from proxy.core.permit import Grant, Permit
from proxy.core.request import ModelRequest
from proxy.core.upstream import Routing
from proxy.errors import ProxyError
from proxy.forwarding.attempts import begin_sending, reserve, start_attempt
from proxy.forwarding.failures import ATTEMPT_ERRORS, classify_error
from proxy.forwarding.models.addressing import outgoing_request, target_of
from proxy.forwarding.models.provider_errors import edited_error
from proxy.forwarding.relay import commit, relay_unread, response_headers
from proxy.forwarding.sending import Outgoing
from proxy.forwarding.websockets.routing import route_session
from proxy.forwarding.websockets.upstream import NoSocket, UpstreamSocket, open_socket, without_handshake
from proxy.http.websocket import Closing, WebSocket, accept_value
from proxy.ingress.passthrough import request_action
from proxy.ingress.websocket.conversation import ConversationSession
from proxy.ingress.websocket.recognition import SUBPROTOCOLS, subprotocols_of
from proxy.ingress.websocket.requests import RequestSession
from proxy.reporting.records import record_sending
from proxy.upstream.call_result import CallResult


class SocketIngress(Ingress):
    """Reads a handshake as a model request without a body. Its record, at the end, is the session's."""

    name = "websocket"

    def __init__(self) -> None:
        self._open: Counter[str] = Counter()
        """The number of each agent's sessions."""

    async def read(self, flow: Flow) -> ModelRequest:
        route, given, (wire, params) = flow.route, flow.inbound.headers, flow.route.api
        mount = route.upstream
        assert mount is not None
        if flow.inbound.method != "GET" or flow.downstream.http.body_exists:
            raise Malformed("a WebSocket is opened by GET, without a body")
        has_upgrade = "upgrade" in given.get("Connection", "").lower()
        if not (
            has_upgrade and given.get("Sec-WebSocket-Key") and given.get("Sec-WebSocket-Version") == "13"
        ):
            raise Malformed("a handshake needs Connection, Sec-WebSocket-Key and Sec-WebSocket-Version: 13")
        summary, headers = wire.read_request({}, params), route.headers.end_to_end
        action = request_action(flow, mount, "websocket", route.target.decoded_path, is_read=True)
        return ModelRequest(action, mount, b"", headers, mount, wire, params, b"{}", {}, summary, Routing())

    async def resolve(self, flow: Flow, request: ModelRequest) -> ModelRequest:
        return await route_session(flow, request)

    async def execute(self, flow: Flow, permit: Permit[ModelRequest]) -> web.StreamResponse:
        agent = flow.caller.agent
        if flow.plan.host.draining.is_set():
            raise ProxyError("BUSY", "This sidecar is stopping.", retry_after=1)
        if self._open[agent] >= flow.plan.bounds.sockets:
            raise ProxyError(
                "BUSY", f"Agent '{agent}' has too many WebSockets (bounds.sockets).", retry_after=1
            )
        self._open[agent] += 1
        try:
            opened = await _open_first(flow, permit)
            return await _serve(flow, permit, opened) if isinstance(opened, UpstreamSocket) else opened
        finally:
            self._open[agent] -= 1

    def error_body(self, flow: Flow, error: ProxyError) -> tuple[int, JsonObject]:
        is_a_stranger = error.status == 401 and not error.reasons
        has_no_model = any(each["code"] == "MODEL_NOT_GRANTED" for each in error.reasons)
        is_suspended = error.code == "SUSPENDED" and not error.is_about_the_target
        if _format_of(flow).also_over_http and not (is_a_stranger or has_no_model or is_suspended):
            # The client falls back to HTTP, where its model may be routed elsewhere, or refused by name.
            error.status, error.retryable = 426, False
        return super().error_body(flow, error)


def _format_of(flow: Flow) -> SocketFormat:
    wire = flow.route.api[0]
    assert isinstance(wire, SocketFormat)
    return wire


async def _open_first(flow: Flow, permit: Permit[ModelRequest]) -> UpstreamSocket | web.StreamResponse:
    """Returns the socket of the first deployment that accepts one, or else the last one's refusal."""
    for grant in permit.grants[:-1]:
        try:
            opened = await _open(flow, permit, grant)
        except ATTEMPT_ERRORS as raised:
            assert flow.attempt is not None
            error = flow.attempt.error = classify_error(flow, raised)
            if not (flow.attempt.progress.was_attempted or error.is_about_the_target):
                raise error from None
            flow.decisions.note_skipped(grant.candidate, error.own_words)
        else:
            if isinstance(opened, UpstreamSocket) or opened.status == 400:
                return opened
            flow.decisions.note_skipped(grant.candidate, f"It answered the handshake with {opened.status}.")
    return await _open(flow, permit, permit.grants[-1])


async def _open(
    flow: Flow, permit: Permit[ModelRequest], grant: Grant
) -> UpstreamSocket | web.StreamResponse:
    start_attempt(flow, attempt := ModelAttempt(permit, grant, Progress(), {}))
    flow.decisions.evaluation, progress, wire = grant.evaluation, attempt.progress, _format_of(flow)
    if wire.also_over_http and flow.plan.interceptor:  # Only calls over HTTP are recorded and replayed.
        attempt.target = target_of(flow, attempt)
        return NoSocket(attempt.upstream)
    if wire.is_served(grant.candidate.profile) is False:
        raise _use_http(attempt, f"The upstream '{attempt.upstream.name}' lacks this API.")
    outgoing = _handshake_of(flow, attempt)
    await reserve(flow, attempt)
    record_sending(flow)
    begin_sending(flow, attempt)
    try:
        if socket := await open_socket(flow, attempt, outgoing):
            progress.status, progress.is_complete, progress.health = 101, True, CallResult.SUCCESS
            return socket
    except ATTEMPT_ERRORS as raised:
        if not wire.also_over_http:
            raise
        raise _use_http(attempt, classify_error(flow, raised).message) from None
    exchange = attempt.exchange
    assert exchange is not None
    progress.status = exchange.status
    if wire.also_over_http or exchange.status < 400:
        name = attempt.upstream.name
        raise _use_http(attempt, f"The upstream '{name}' answered the handshake with {exchange.status}.")
    returned = response_headers(flow, attempt.upstream, exchange.headers, attempt.target)
    return await relay_unread(flow, attempt, exchange, returned, partial(edited_error, flow, attempt))


def _use_http(attempt: ModelAttempt, why: str) -> ProxyError:
    """Returns the refusal for an upstream without the WebSocket, which says nothing of its health."""
    attempt.progress.was_attempted, attempt.progress.health = False, CallResult.NEUTRAL
    return ProxyError("BAD_REQUEST", f"{why} Use plain HTTP in place of this WebSocket.", status=426)


def _handshake_of(flow: Flow, attempt: ModelAttempt) -> Outgoing:
    request, candidate = attempt.request, attempt.candidate
    attempt.target = target = target_of(flow, attempt)
    base_path = candidate.upstream.handle.destination.base_path
    if request.summary.models and (candidate.id != candidate.name or candidate.upstream is not request.mount):
        path = base_path + target.path
        attempt.target = target._replace(query=_format_of(flow).query_for(path, target.query, candidate.id))
    outgoing = outgoing_request(flow, attempt)
    if own := _format_of(flow).own_target(base_path, str(flow.route.target)):
        outgoing = outgoing._replace(target=own)
    if SUBPROTOCOLS in request.headers:
        outgoing.headers[SUBPROTOCOLS] = request.headers[SUBPROTOCOLS]
    return outgoing


async def _serve(flow: Flow, permit: Permit[ModelRequest], upstream: UpstreamSocket) -> web.StreamResponse:
    opening = flow.attempt
    assert isinstance(opening, ModelAttempt)
    request, candidate, bounds = permit.request, opening.candidate, flow.plan.bounds
    try:
        # The handshake's attempt ends here, so that an open session holds nothing.
        progress = Progress(status=101, content="success", was_attempted=True)
        start_attempt(
            flow, attempt := ModelAttempt(permit, Grant(candidate, opening.evaluation), progress, {})
        )
        attempt.target = opening.target
        response = await commit(flow, attempt, _acceptance(flow, attempt, upstream))
        response.force_close()
        idle = candidate.upstream.settings.timeouts.idle
        caller = WebSocket(flow.downstream.http.protocol, bounds.body, idle, is_client=False)
    except BaseException:
        await upstream.close(Closing())
        raise
    name, model_id = (candidate.name, candidate.id) if request.summary.models else ("", "")
    base_path = candidate.upstream.handle.destination.base_path
    opened = Opened(
        request.path, request.headers, name, model_id, bool(candidate.cap), base_path, bounds.body
    )
    state = _format_of(flow).session(opened)
    with flow.waiting():
        if isinstance(state, Requests):
            await RequestSession(flow, caller, upstream, state, _handshake_of(flow, attempt)).run()
        else:
            await ConversationSession(flow, caller, upstream, state).run()
    return response


def _acceptance(flow: Flow, attempt: ModelAttempt, upstream: UpstreamSocket) -> CIMultiDict[str]:
    headers = without_handshake(response_headers(flow, attempt.upstream, upstream.headers, attempt.target))
    headers.extend(Connection="Upgrade", Upgrade="websocket")
    headers["Sec-WebSocket-Accept"] = accept_value(flow.inbound.headers["Sec-WebSocket-Key"])
    if offered := subprotocols_of(flow):  # A browser that has offered any insists on one.
        chosen = upstream.headers.get(SUBPROTOCOLS, "")
        headers[SUBPROTOCOLS] = chosen if chosen in offered else offered[0]
    return headers

"""Sends an attempt's HTTP request, with the upstream's credentials in place of the caller's."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, NamedTuple

from multidict import CIMultiDict, CIMultiDictProxy

from adapters.framing import content_coding
from proxy.config.sections.routing import Timeouts
from proxy.core.attempt import Attempt, ToolAttempt
from proxy.core.flow import Flow
from proxy.core.upstream import Upstream
from proxy.errors import ProxyError
from proxy.forwarding import user_credentials
from proxy.forwarding.callers_keys import key_for, require_key
from proxy.forwarding.rejections import Rejections, is_harmless_to_repeat
from proxy.http.target import Target
from proxy.upstream.auth.base import OutgoingRequest
from proxy.upstream.client import Exchange, Upload

if TYPE_CHECKING:
    from proxy.upstream.auth.oauth.token import Token

_JSON_TYPES = ("application/json", "application/json;charset=utf-8")


class Outgoing(NamedTuple):
    """An HTTP request for an upstream, before its credentials are added."""

    method: str
    target: str
    """The path and the query, as the upstream receives them."""
    headers: CIMultiDict[str]
    body: bytes | Upload
    callers_keys: list[tuple[str, str]]
    """The headers in which the caller sent API keys that were meant for this upstream."""
    timeouts: Timeouts


class OwnConnection(NamedTuple):
    """The connection that a child flow has already, as one on a WebSocket does. It is in `flow.state`."""

    send: Callable[[Flow, Attempt], Awaitable[Exchange | None]]
    """Sends an attempt over that connection, or returns None if the attempt is to go the usual way."""


def below_base_url(upstream: Upstream, below: Target) -> str:
    """Returns the request target for a path and query that are relative to the upstream's base URL."""
    target = upstream.handle.destination.base_path + str(below)
    return target if target.startswith("/") else f"/{target}"


async def send_once(flow: Flow, attempt: Attempt, outgoing: Outgoing) -> Exchange:
    """Authenticates, connects and sends, and returns once the response's headers have come."""
    upstream, progress = attempt.server, attempt.progress
    method, target, given, body, callers_keys, timeouts = outgoing
    own = flow.state.get(OwnConnection) if method == "POST" else None
    if own and (sent := await own.send(flow, attempt)):
        return sent
    if upstream.settings.takes_callers_key:
        require_key(flow, upstream)
        callers_keys = list(key.headers) if (key := key_for(flow, upstream)) else []
    headers = given.copy()
    if attempt.extra_headers:
        headers.update(attempt.extra_headers)
    if upstream.credentials.tokens:
        return await _send_with_token(flow, attempt, outgoing._replace(headers=headers))
    whole_body = body if isinstance(body, bytes) else b""
    request = OutgoingRequest(method, upstream.handle.destination.host, target, headers, whole_body)
    # Credentials come before the connection, so that a failure to get them counts as not sent.
    await upstream.credentials.apply(request, flow.caller, callers_keys)
    if interceptor := flow.plan.interceptor:
        attempt.exchange = exchange = await interceptor.connect(flow, attempt, timeouts)
    else:
        attempt.exchange = exchange = await upstream.handle.connect(timeouts)
    progress.is_reached = progress.is_sent = True
    await exchange.send(method, request.target, request.headers, body)
    if exchange.status in (401, 403):
        upstream.credentials.note_rejection(exchange.status)
    return exchange


async def _send_with_token(flow: Flow, attempt: Attempt, outgoing: Outgoing) -> Exchange:
    """Sends the request with an OAuth token, and once more with a new one if a 401 allows that."""
    upstream, progress = attempt.server, attempt.progress
    exchange, token = await _send(flow, attempt, outgoing, None)
    if exchange.status not in (401, 403):
        return exchange
    if (rejections := attempt.state.get(Rejections)) is None:  # A redirect is part of the same attempt.
        rejections = attempt.state[Rejections] = Rejections(upstream, user_credentials.holder(flow))
    progress.status, is_write = exchange.status, not is_harmless_to_repeat(progress)
    if exchange.status == 401 and token:
        may_repeat = isinstance(outgoing.body, bytes) and (  # An upload has been read from its caller.
            not is_write or await rejections.has_not_run(token, _challenge_of(exchange))
        )
        if may_repeat:
            progress.status, progress.is_sent = 0, False
        with attempt.paused():
            token = await rejections.token_for_a_repeat(token, may_repeat=may_repeat)
        if token:
            exchange.close()
            exchange, _ = await _send(flow, attempt, outgoing, token)
            if exchange.status not in (401, 403):
                return exchange
        progress.status, progress.is_sent = exchange.status, True
    try:
        await rejections.note_final(exchange.status, _challenge_of(exchange))
    except ProxyError:
        progress.is_sent = exchange.status == 401 and is_write
        raise
    is_wrapped = isinstance(attempt, ToolAttempt) and not attempt.request.ingress.is_transparent
    if exchange.status == 401 and (upstream.handle.mcp or is_wrapped):
        raise rejections.error(is_write=is_write)
    # The challenge is to Sidegate. A client would take it for its own, and sign in at the wrong server.
    shown = exchange.headers.copy()
    shown.popall("WWW-Authenticate", None)
    exchange.headers = CIMultiDictProxy(shown)
    return exchange


async def _send(
    flow: Flow, attempt: Attempt, outgoing: Outgoing, token: "Token | None"
) -> "tuple[Exchange, Token | None]":
    """Returns the response to one request, and the token that it had. A replayed request has none."""
    upstream, (method, target, headers, body, _, timeouts) = attempt.server, outgoing
    request = OutgoingRequest(method, upstream.handle.destination.host, target, headers.copy(), b"", token)
    if user_credentials.token_source(flow, upstream):
        with attempt.paused():  # A slow authorization server does not count against the model.
            await upstream.credentials.apply(request, user_credentials.holder(flow))
    interceptor = flow.plan.interceptor
    attempt.exchange = exchange = await (
        interceptor.connect(flow, attempt, timeouts) if interceptor else upstream.handle.connect(timeouts)
    )
    if request.token and request.token.replaced:
        exchange.withhold(request.token.replaced)
    attempt.progress.is_reached = attempt.progress.is_sent = True
    await exchange.send(method, request.target, request.headers, body)
    return exchange, request.token


def _challenge_of(exchange: Exchange) -> str:
    return ", ".join(exchange.headers.getall("WWW-Authenticate", ()))


def as_inspected(headers: CIMultiDict[str], body: bytes) -> None:
    """Makes the upstream read the body as it was authorized, and respond in a coding that Sidegate reads."""
    if body and headers.get("Content-Type", "").lower().replace(" ", "") not in _JSON_TYPES:
        headers["Content-Type"] = _JSON_TYPES[0]
    if offers := headers.get("Accept-Encoding"):
        headers["Accept-Encoding"] = content_coding.decodable(offers)

"""Passes an upstream's bytes on as they arrive. The upstream is read no faster than the caller reads."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy

from adapters.errors import Unreadable
from proxy.authorization import hidden_tools
from proxy.core.attempt import Attempt
from proxy.core.flow import Flow
from proxy.core.own_url import mount_url
from proxy.core.upstream import Upstream
from proxy.http import headers
from proxy.http.target import Target
from proxy.threads.offload import run_in_thread, size_of
from proxy.upstream.client import Exchange

ErrorEditor = Callable[[int, bytes, CIMultiDict[str]], bytes]
"""A function that returns an upstream's error body for the caller, given its status, body and headers."""


def response_headers(
    flow: Flow, upstream: Upstream, given: CIMultiDictProxy[str], requested: Target
) -> CIMultiDict[str]:
    """Returns the upstream's headers for the caller. Relative links are resolved against `requested`."""
    outgoing = headers.of_response(given)
    if headers.has_links(outgoing) and flow.downstream.is_connection:
        base = upstream.handle.destination.base
        mount = mount_url(flow, upstream.name)
        headers.rewrite_links(outgoing, asked=base + str(requested), base=base, mount=mount)
    outgoing["X-Sidegate-Request-Id"] = flow.id
    return outgoing


async def commit(flow: Flow, attempt: Attempt, outgoing: CIMultiDict[str]) -> web.StreamResponse:
    """Starts the stream of this attempt's response. From here on no other upstream can take over."""
    attempt.progress.is_committed = True
    for on_commit in flow.hooks.on_commit:
        on_commit(flow, attempt)
    return await send_headers(flow, attempt.progress.status, outgoing)


def send_headers(flow: Flow, status: int, outgoing: CIMultiDict[str]) -> Awaitable[web.StreamResponse]:
    hidden_tools.add_header(flow, outgoing)
    return flow.downstream.start_stream(status, outgoing)


async def relay_unread(
    flow: Flow,
    attempt: Attempt,
    exchange: Exchange,
    outgoing: CIMultiDict[str],
    edit_error: ErrorEditor | None = None,
    *,
    waits_for: int = -1,
) -> web.StreamResponse:
    """Returns a response that no guard has to read.

    It is streamed, unless it is an error or its body has at most `waits_for` bytes.
    """
    length = exchange.headers.get("Content-Length", "")
    is_here = exchange.is_all_here or (length.isdecimal() and int(length) <= waits_for)
    can_stream = flow.downstream.stream is None and flow.downstream.is_connection
    response: web.StreamResponse
    if flow.inbound.method == "HEAD" or (exchange.status < 400 and not is_here and can_stream):
        response = await _relay_bytes(flow, attempt, exchange, outgoing)
    else:
        body = await exchange.read_all(flow.plan.bounds.body)
        if exchange.status >= 400:
            edit = partial(edit_error or partial(_without_secrets, flow), exchange.status, body, outgoing)
            body = await run_in_thread(size_of(body, outgoing), edit)
        response = web.Response(status=exchange.status, headers=outgoing, body=body)
    attempt.progress.is_complete = True
    return response


def decoded_if_possible(flow: Flow, body: bytes, outgoing: CIMultiDict[str]) -> bytes:
    with suppress(Unreadable):
        return flow.decoded(body, outgoing)
    return body


def _without_secrets(flow: Flow, status: int, body: bytes, outgoing: CIMultiDict[str]) -> bytes:
    return without_secrets(flow, body, decoded_if_possible(flow, body, outgoing), outgoing)


def without_secrets(flow: Flow, body: bytes, decoded: bytes, outgoing: CIMultiDict[str]) -> bytes:
    """Returns the body without the key that Sidegate added, which an error may quote."""
    scrubbed = flow.scrubber.without_secrets(decoded)
    if scrubbed == decoded:
        return body
    headers.forget_old_body(outgoing)
    return scrubbed


async def _relay_bytes(
    flow: Flow, attempt: Attempt, exchange: Exchange, outgoing: CIMultiDict[str]
) -> web.StreamResponse:
    if "Content-Length" in exchange.headers and "Transfer-Encoding" not in exchange.headers:
        outgoing["Content-Length"] = exchange.headers["Content-Length"]
    response = await commit(flow, attempt, outgoing)
    while chunk := await exchange.read():
        exchange.mark_started()
        await flow.downstream.write(chunk, attempt.server.settings.timeouts.idle)
    return response

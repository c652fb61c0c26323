"""Passes bytes on as they arrive. The upstream is read no faster than the caller reads."""

import time
from urllib.parse import quote

from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy

from proxy.call import Call
from proxy.features.breakers.breaker import CallResult
from proxy.http import downstream, headers, tunnel
from proxy.stages import hidden_tools
from proxy.upstream.client import Exchange

_KEPT_IN_TRANSLATION = ("Retry-After", "Retry-After-Ms", "X-Should-Retry", "X-Request-Id", "Request-Id")
_NAME_CHARACTERS = "/:@*, "


def outgoing_headers(call: Call, given: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    outgoing, model = headers.of_response(given), call.model
    if model and model.translator:
        kept = [
            (name, outgoing[name]) for name in (*_KEPT_IN_TRANSLATION, "Content-Encoding") if name in outgoing
        ]
        outgoing = CIMultiDict([*kept, ("Content-Type", "application/json")])
    elif headers.has_links(outgoing) and not call.inner:
        base = call.upstream.destination.base
        prefix = "" if call.entrance.upstream == call.upstream.name else f"/{call.upstream.name}"
        mount = f"http://{call.request.host}{prefix}"
        headers.rewrite_links(outgoing, asked=base + str(call.sent_to or call.target), base=base, mount=mount)
    outgoing["X-Sidegate-Request-Id"] = call.id
    if model and model.format.has_body and call.action.kind == "model":
        name = model.choice.name
        outgoing["X-Sidegate-Model"] = name if name.isascii() else quote(name, _NAME_CHARACTERS)
        outgoing["X-Sidegate-Upstream"] = call.upstream.name
        if model.dropped:
            outgoing["X-Sidegate-Dropped"] = quote(", ".join(sorted(model.dropped)), _NAME_CHARACTERS)
    return outgoing


async def open_stream(call: Call, answer: Exchange, outgoing: CIMultiDict[str]) -> web.StreamResponse:
    call.is_committed, call.status = True, answer.status
    if call.ticket and call.ticket.is_probe and answer.status < 400:
        # A stream may last for minutes, and the breaker admits nobody until its probe is back.
        call.upstream.breakers.report(call.ticket, CallResult.SUCCESS, time.monotonic())
    return await send_headers(call, answer.status, outgoing)


async def send_headers(call: Call, status: int, outgoing: CIMultiDict[str]) -> web.StreamResponse:
    if call.stream is None:
        hidden_tools.add_header(call, outgoing)
        call.stream = web.StreamResponse(status=status, headers=outgoing)
        await call.stream.prepare(call.request)
    return call.stream


async def raw_bytes(call: Call, answer: Exchange, outgoing: CIMultiDict[str]) -> web.StreamResponse:
    if "Content-Length" in answer.headers and "Transfer-Encoding" not in answer.headers:
        outgoing["Content-Length"] = answer.headers["Content-Length"]
    response = await open_stream(call, answer, outgoing)
    while chunk := await answer.read():
        answer.mark_started()
        await downstream.write(call.request, response, chunk, call.upstream.settings.timeouts.idle)
    return response


async def websocket(call: Call, answer: Exchange, outgoing: CIMultiDict[str]) -> web.StreamResponse:
    outgoing.extend(Connection="Upgrade", Upgrade="websocket")
    response = await open_stream(call, answer, outgoing)
    response.force_close()
    call.outcome = "ok"  # Either side ends it by leaving.
    await tunnel.join(call.request.protocol, answer.protocol, call.upstream.settings.timeouts.idle)
    return response

"""Sends a tool call over HTTP."""

import asyncio
import time

from multidict import CIMultiDict

from adapters.connectors.contract import Result
from proxy.config.sections.routing import Timeouts
from proxy.core.attempt import ToolAttempt
from proxy.core.feature import Buffering
from proxy.core.flow import Flow
from proxy.core.permit import Permit
from proxy.core.request import ToolRequest
from proxy.forwarding.sending import Outgoing, below_base_url
from proxy.forwarding.tools.requests import TAKEN_FROM_THE_LIVE_REQUEST
from proxy.http.target import Target
from proxy.upstream.client import Exchange, UpstreamError

_SHORT_UP_TO = 1024**2


def tool_headers(flow: Flow, attempt: ToolAttempt) -> CIMultiDict[str]:
    """Returns the headers of the call, without credentials."""
    request, is_transparent = attempt.request, attempt.request.ingress.is_transparent
    if attempt.http:
        sent = CIMultiDict(attempt.http.headers)
        live = [name for name in TAKEN_FROM_THE_LIVE_REQUEST if name != "cookie" or is_transparent]
        sent.extend((name, value) for name, value in attempt.headers.items() if name.lower() in live)
        if traceparent := flow.facts.traceparent:  # It may be that of its proposal, or of the approved call.
            sent.setdefault("traceparent", traceparent)
    else:
        sent = attempt.headers.copy()
    if key := request.upstream_key:
        sent["Idempotency-Key"] = key
    if request.tool.settings.retry or not is_transparent:
        sent.setdefault("X-Request-Id", flow.id)
    return sent


def timeouts_of(attempt: ToolAttempt) -> Timeouts:
    timeouts, own = attempt.server.settings.timeouts, attempt.request.tool.settings.timeout
    return timeouts.model_copy(update={"first_byte": own, "idle": own}) if own else timeouts


def outgoing_call(flow: Flow, attempt: ToolAttempt, sent: CIMultiDict[str]) -> Outgoing:
    """Returns the request that was built for the tool, or else the caller's own."""
    built = attempt.http
    method, body = (built.method, built.body) if built else (flow.inbound.method, attempt.body)
    below = Target(built.path, built.query) if built else flow.route.target
    keys = flow.route.headers.api_keys if attempt.request.ingress.passes_credentials else []
    return Outgoing(method, below_base_url(attempt.server, below), sent, body, keys, timeouts_of(attempt))


def buffering_of(flow: Flow, permit: Permit[ToolRequest]) -> Buffering:
    """Returns how much the tool's descriptor and the features need its result whole."""
    settings = permit.request.tool.settings
    if settings.returns or settings.audit == "full":
        return Buffering.ALWAYS
    return max((buffering(flow, permit) for buffering in flow.hooks.buffering), default=Buffering.NONE)


def is_short(flow: Flow, exchange: Exchange) -> bool:
    length = exchange.headers.get("Content-Length", "")
    return exchange.is_all_here or (
        length.isdecimal() and int(length) <= min(_SHORT_UP_TO, flow.plan.bounds.body)
    )


async def read_result(flow: Flow, attempt: ToolAttempt, exchange: Exchange) -> Result:
    try:
        async with asyncio.timeout(attempt.request.tool.settings.timeout):
            body = await exchange.read_all(flow.plan.bounds.body)
    except TimeoutError:
        raise UpstreamError("did not finish its answer in time (timeout)", timed_out=True) from None
    attempt.responded_at = time.monotonic()
    attempt.result = Result(exchange.status, list(exchange.headers.items()), body)
    return attempt.result

"""Sends the request on, once."""

import asyncio
import time
from functools import partial

from multidict import CIMultiDict

from adapters import content_coding
from adapters.connectors.contract import Result
from proxy.call import Call, ModelExchange
from proxy.config.schema import Timeouts
from proxy.http.headers import forget_old_body
from proxy.http.target import Target
from proxy.stages import spans
from proxy.stages.tools import stored
from proxy.stages.tools.invoke import effect_of, invoke
from proxy.upstream import credentials
from proxy.upstream.client import Exchange, UpstreamError

_JSON_TYPES = ("application/json", "application/json;charset=utf-8")
_FOR_ANY_UPSTREAM = ("User-Agent", "traceparent", "tracestate")
_FOR_ANY_OF_ITS_KIND = ("Accept", "Accept-Encoding", "anthropic-version", "anthropic-beta", "OpenAI-Beta")
_ANTHROPIC_VERSION = "2023-06-01"
_SCREENED_UP_TO = 1024**2


async def forward(call: Call) -> Exchange | Result:
    """A tool's answer comes back whole if it must be stored or checked."""
    call.was_attempted, call.sent_at, use = True, time.monotonic(), call.use
    if tracer := call.runtime.tracer:
        spans.begin_attempt(call, tracer)
    if use is None:
        return await _send(call, call.method, call.sent_to or call.target, call.body)
    if call.own_door and use.request is None:
        use.result = await invoke(call, use)
        call.answered_at = time.monotonic()
        return use.result
    request = use.request
    target = Target(request.path, request.query) if request else call.target
    answer = await _send(
        call, request.method if request else call.method, target, request.body if request else call.body
    )
    use.status = answer.status
    if call.is_proxied_mcp or not (use.is_read_whole or _is_screened_anyway(call, answer)):
        return answer
    try:
        async with asyncio.timeout(use.tool.settings.timeout):
            body = await answer.read_all(call.runtime.config.bounds.body)
    except TimeoutError:
        raise UpstreamError("did not finish its answer in time (timeout)", timed_out=True) from None
    call.answered_at = time.monotonic()
    use.result = Result(answer.status, list(answer.headers.items()), body)
    return use.result


def _is_screened_anyway(call: Call, answer: Exchange) -> bool:
    """For its session, if waiting for all of it costs little. A download or a stream still flows."""
    if not (call.stated.session and call.protection.flags) or call.method == "HEAD":
        return False
    length = answer.headers.get("Content-Length", "")
    is_short = length.isdecimal() and int(length) <= min(_SCREENED_UP_TO, call.runtime.config.bounds.body)
    return is_short or answer.is_all_here


async def _send(call: Call, method: str, below: Target, body: bytes) -> Exchange:
    upstream = call.upstream
    timeouts = upstream.settings.timeouts
    if timeout := call.use and call.use.tool.settings.timeout:
        timeouts = timeouts.model_copy(update={"first_byte": timeout, "idle": timeout})
    if call.is_proxied_mcp:
        target = str(Target(upstream.link.endpoint, below.query))
    else:
        target = upstream.link.destination.base_path + str(below)
    if not target.startswith("/"):
        target = f"/{target}"
    if not call.is_proxied_mcp:
        answer = await _send_to(call, method, body, timeouts, target)
        # At a mount the caller follows a redirect. At Sidegate's own doors nobody else can.
        location = answer.headers.get("Location") if call.own_door and call.use else None
        if location and (
            moved := upstream.link.redirects.with_other_slash(answer.status, method, target, location)
        ):
            call.is_sent = False
            answer.close()
            return await _send_to(call, method, body, timeouts, moved)
        return answer

    def turned_back() -> None:
        call.is_sent = False

    send = partial(_send_to, call, method, body, timeouts)
    return await upstream.link.deliver(method, target, send, turned_back, effect=effect_of(call))


async def _send_to(call: Call, method: str, body: bytes, timeouts: Timeouts, target: str) -> Exchange:
    upstream = call.upstream
    if tape := call.runtime.tape:
        from proxy.stages import taping

        call.exchange = exchange = await taping.connect(call, tape, timeouts)
    else:
        call.exchange = exchange = await upstream.link.connect(timeouts)
    call.is_reached = call.is_sent = True
    headers = _headers(call)
    credentials.sign(headers, upstream.settings.auth, method, target, body)
    await exchange.send(method, target, headers, call.upload or body)
    return exchange


def _headers(call: Call) -> CIMultiDict[str]:
    if call.model:
        headers = _model_headers(call, call.model)
        callers_keys = call.headers.api_keys if call.upstream is call.door else []
    else:
        headers = _tool_headers(call)
        callers_keys = [] if call.own_door == "mcp" else call.headers.api_keys
    if call.trace_headers:
        headers.update(call.trace_headers)
    if call.is_websocket:
        headers.extend(Connection="Upgrade", Upgrade="websocket")
    agent_key = call.runtime.config.agents[call.agent].key
    is_azure = "api-version=" in (call.sent_to or call.target).query
    credentials.swap(headers, callers_keys, call.upstream.settings, agent_key, is_azure=is_azure)
    return headers


def _tool_headers(call: Call) -> CIMultiDict[str]:
    given, use = call.headers.end_to_end, call.use
    if use and use.request:
        headers = CIMultiDict(use.request.headers)
        live = [name for name in stored.TAKEN_FROM_THE_LIVE_REQUEST if name != "cookie" or not call.own_door]
        headers.extend((name, value) for name, value in given.items() if name.lower() in live)
    else:
        headers = given.copy()
    if use:
        if key := use.upstream_key:
            headers["Idempotency-Key"] = key
        if call.own_door or use.tool.settings.retry:
            headers.setdefault("X-Request-Id", call.id)
        if use.request and call.traceparent:  # It may be that of its proposal, or of the call that was held.
            headers.setdefault("traceparent", call.traceparent)
    if call.own_door:
        headers.setdefault("Accept", "application/json, */*;q=0.5")
        headers.setdefault("User-Agent", "sidegate")
    elif call.mcp:
        _as_inspected(call, headers)
        if call.upstream.link.bridge:
            headers["X-Sidegate-Scope"] = stored.mcp_scope(call)
            headers["X-Sidegate-Sharer"] = call.upstream.sharer(call.agent)
            if use and use.tool.settings.permission == "read_only":
                headers["X-Sidegate-Read-Only"] = "1"
    elif use and use.is_read_whole:
        headers["Accept-Encoding"] = content_coding.decodable(headers.get("Accept-Encoding", ""))
        if call.guards_results:  # Half of a value would not be recognised.
            headers.popall("Range", None)
    return headers


def _model_headers(call: Call, model: ModelExchange) -> CIMultiDict[str]:
    given, is_native = call.headers.end_to_end, model.choice.format is model.format
    if call.upstream is call.door:
        headers = given.copy()
    else:  # The others were meant for the upstream that was called: its account, its cookies.
        names = _FOR_ANY_UPSTREAM + (_FOR_ANY_OF_ITS_KIND if is_native else ())
        headers = CIMultiDict((name, value) for name in names for value in given.getall(name, ()))
        if call.upstream.settings.kind == "anthropic":
            headers.setdefault("anthropic-version", _ANTHROPIC_VERSION)
    if call.body_changed:
        forget_old_body(headers)
    _as_inspected(call, headers)
    return headers


def _as_inspected(call: Call, headers: CIMultiDict[str]) -> None:
    # It was authorized as JSON in UTF-8, so that is how the server must read it.
    if call.body and headers.get("Content-Type", "").lower().replace(" ", "") not in _JSON_TYPES:
        headers["Content-Type"] = _JSON_TYPES[0]
    if offers := headers.get("Accept-Encoding"):
        headers["Accept-Encoding"] = content_coding.decodable(offers)

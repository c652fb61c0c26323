"""Sends the request on, once."""

from multidict import CIMultiDict

from adapters import content_coding
from proxy.call import Call, ModelExchange
from proxy.transport import credentials
from proxy.transport.headers import forget_old_body
from proxy.transport.upstream_side import Exchange

_JSON_TYPES = ("application/json", "application/json;charset=utf-8")
_FOR_ANY_UPSTREAM = ("User-Agent", "traceparent", "tracestate")
_FOR_ANY_OF_ITS_KIND = ("Accept", "Accept-Encoding", "anthropic-version", "anthropic-beta", "OpenAI-Beta")
_ANTHROPIC_VERSION = "2023-06-01"


async def forward(call: Call) -> Exchange:
    upstream, method = call.upstream, call.request.method
    timeouts = upstream.settings.timeouts
    if timeout := call.tool and call.tool.settings.timeout:
        timeouts = timeouts.model_copy(update={"first_byte": timeout, "idle": timeout})
    target = upstream.destination.base_path + str(call.sent_to or call.target)
    if not target.startswith("/"):
        target = f"/{target}"

    call.was_attempted = True
    call.exchange = exchange = await call.runtime.client.connect(upstream.destination, timeouts)
    headers = _headers(call)
    credentials.sign(headers, upstream.settings, method, target, call.body)
    await exchange.send(method, target, headers, call.upload or call.body)
    return exchange


def _headers(call: Call) -> CIMultiDict[str]:
    headers = _model_headers(call, call.model) if call.model else call.headers.end_to_end
    if call.is_websocket:
        headers.extend(Connection="Upgrade", Upgrade="websocket")
    agent_key = call.runtime.config.agents[call.agent].key
    is_door = call.upstream is call.door
    is_azure = "api-version=" in (call.sent_to or call.target).query
    callers_keys = call.headers.api_keys if is_door else []
    credentials.swap(headers, callers_keys, call.upstream.settings, agent_key, is_azure=is_azure)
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
    # It was authorized as JSON in UTF-8, so that is how the provider must read it.
    if call.body and headers.get("Content-Type", "").lower().replace(" ", "") not in _JSON_TYPES:
        headers["Content-Type"] = _JSON_TYPES[0]
    if offers := headers.get("Accept-Encoding"):
        headers["Accept-Encoding"] = content_coding.decodable(offers)
    return headers

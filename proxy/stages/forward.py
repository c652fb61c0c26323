"""Sends the request on, once."""

from multidict import CIMultiDict

from adapters import content_coding
from proxy.call import Call
from proxy.transport import credentials
from proxy.transport.headers import forget_old_body
from proxy.transport.upstream_side import Exchange

_JSON_TYPES = ("application/json", "application/json;charset=utf-8")


async def forward(call: Call) -> Exchange:
    upstream, method = call.upstream, call.request.method
    timeouts = upstream.settings.timeouts
    if timeout := call.tool and call.tool.settings.timeout:
        timeouts = timeouts.model_copy(update={"first_byte": timeout, "idle": timeout})
    target = upstream.destination.base_path + str(call.target)
    if not target.startswith("/"):
        target = f"/{target}"

    call.was_attempted = True
    call.exchange = exchange = await call.runtime.client.connect(upstream.destination, timeouts)
    headers = _headers(call)
    credentials.sign(headers, upstream.settings, method, target, call.body)
    await exchange.send(method, target, headers, call.body)
    return exchange


def _headers(call: Call) -> CIMultiDict[str]:
    headers = call.headers.end_to_end
    if call.body_changed:
        forget_old_body(headers)
    if call.model:
        # It was authorized as JSON in UTF-8, so that is how the provider must read it.
        if headers.get("Content-Type", "").lower().replace(" ", "") not in _JSON_TYPES:
            headers["Content-Type"] = _JSON_TYPES[0]
        if offers := headers.get("Accept-Encoding"):
            headers["Accept-Encoding"] = content_coding.decodable(offers)
    agent_key = call.runtime.config.agents[call.agent].key
    credentials.swap(headers, call.headers.api_keys, call.upstream.settings, agent_key)
    return headers

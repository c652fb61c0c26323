"""Sends the request on, once."""

from multidict import CIMultiDict

from adapters import content_coding
from proxy.call import Call
from proxy.transport import credentials, headers
from proxy.transport.upstream_side import Answer

_JSON_TYPES = ("application/json", "application/json;charset=utf-8")


async def forward(call: Call) -> Answer:
    upstream, tool = call.upstream, call.tool
    timeouts = upstream.settings.timeouts
    if tool and tool.settings.timeout:
        timeouts = timeouts.model_copy(
            update={"first_byte": tool.settings.timeout, "idle": tool.settings.timeout}
        )
    target = str(call.target)
    if not call.target.path and not upstream.destination.base_path:
        target = f"/{target}"
    outgoing = _headers(call, target)
    call.sent = True
    call.answer = await call.runtime.client.send(
        upstream.destination, call.request.method, target, outgoing, call.body, timeouts
    )
    return call.answer


def _headers(call: Call, target: str) -> CIMultiDict[str]:
    upstream = call.upstream
    outgoing = headers.end_to_end(call.request.headers)
    if call.body_changed:
        headers.forget_old_body(outgoing)
    if call.model:
        # It was authorized as JSON in UTF-8, so that is how the provider must read it.
        if outgoing.get("Content-Type", "").lower().replace(" ", "") not in _JSON_TYPES:
            outgoing["Content-Type"] = _JSON_TYPES[0]
        if "Accept-Encoding" in outgoing:
            outgoing["Accept-Encoding"] = content_coding.decodable(outgoing["Accept-Encoding"])
    agent_key = call.runtime.config.agents[call.agent].key
    credentials.swap(outgoing, upstream.settings, agent_key)
    credentials.sign(
        outgoing, upstream.settings, call.request.method, upstream.destination.base_path + target, call.body
    )
    return outgoing

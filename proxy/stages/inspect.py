"""Returns the upstream's answer to the caller, through the guards if it is a model's."""

from aiohttp import web
from multidict import CIMultiDict

from adapters import content_coding, json_text
from adapters.errors import Unreadable
from proxy.call import Call, ModelExchange
from proxy.limits.breaker import Verdict
from proxy.stages import relay
from proxy.stages.answer_guard import Guard
from proxy.transport import headers
from proxy.transport.upstream_side import Exchange


async def inspect(call: Call, answer: Exchange) -> web.StreamResponse:
    outgoing = _headers(call, answer)
    model = call.model
    response: web.StreamResponse
    if model is None or not 200 <= answer.status < 300:
        response = await _uninspected(call, answer, outgoing)
    elif model.request.stream and "json" not in answer.headers.get("Content-Type", ""):
        return await relay.events(call, model, answer, outgoing)
    else:
        response = await _whole_answer(call, model, answer, outgoing)

    call.status = answer.status
    call.outcome = "ok" if answer.status < 400 else "failed"
    call.verdict = Verdict.of_status(answer.status)
    return response


def _headers(call: Call, answer: Exchange) -> CIMultiDict[str]:
    outgoing = headers.of_answer(answer.headers)
    if "Location" in outgoing or "Link" in outgoing:
        base = call.upstream.destination.base
        prefix = "" if call.entrance.upstream else f"/{call.upstream.name}"
        mount = f"http://{call.request.host}{prefix}"
        headers.rewrite_links(outgoing, asked=base + str(call.target), base=base, mount=mount)
    outgoing["X-Sidegate-Request-Id"] = call.id
    return outgoing


async def _whole_answer(
    call: Call, model: ModelExchange, answer: Exchange, outgoing: CIMultiDict[str]
) -> web.Response:
    limit = call.runtime.config.bounds.body
    body = await answer.read_all(limit)
    decoded = content_coding.decode(body, outgoing.get("Content-Encoding", ""), limit)
    model.output_bytes = len(decoded)
    document = json_text.parse_object(decoded, allow_non_finite=True)
    model.usage = model.format.read_usage(document)
    if await model.format.guard_answer(document, Guard(call, model)):
        body = json_text.dump(document)
        headers.forget_old_body(outgoing)
        decoded = body
    if "error" in document:  # Some gateways report a failure with 200.
        body = _without_secrets(call, body, decoded, outgoing)
    return web.Response(status=answer.status, headers=outgoing, body=body)


def _without_secrets(call: Call, body: bytes, decoded: bytes, outgoing: CIMultiDict[str]) -> bytes:
    """An error may quote the key that we added."""
    scrubbed = call.runtime.scrubber.without_secrets(decoded)
    if scrubbed == decoded:
        return body
    headers.forget_old_body(outgoing)
    return scrubbed


async def _uninspected(call: Call, answer: Exchange, outgoing: CIMultiDict[str]) -> web.StreamResponse:
    limit = call.runtime.config.bounds.body
    if call.request.method == "HEAD" or (answer.status < 400 and not answer.is_all_here):
        return await relay.raw_bytes(call, answer, outgoing)
    body = await answer.read_all(limit)
    if answer.status >= 400:
        try:
            decoded = content_coding.decode(body, outgoing.get("Content-Encoding", ""), limit)
        except Unreadable:
            decoded = body
        body = _without_secrets(call, body, decoded, outgoing)
    return web.Response(status=answer.status, headers=outgoing, body=body)

"""Returns the upstream's answer to the caller, through the guards."""

import time
from functools import partial

from aiohttp import web
from multidict import CIMultiDict

from adapters import json_text, tool_results
from adapters.connectors.contract import Result
from adapters.errors import Malformed
from adapters.formats.other_text import mask_error
from adapters.formats.provider_errors import read_error
from proxy.call import Call, ModelExchange
from proxy.http import headers
from proxy.routing import prompt
from proxy.stages import billing, embeddings, error_answers, event_relay, ownership, refuse, relay
from proxy.stages.answer_guard import Guard
from proxy.stages.data import editors
from proxy.stages.data.rehearsal import Rehearsal
from proxy.stages.tools import mcp_relay
from proxy.stages.tools.present import present
from proxy.threads.offload import run_coroutine_in_thread, run_in_thread, size_of
from proxy.upstream.client import Exchange


async def inspect(call: Call, answer: Exchange | Result) -> web.StreamResponse:
    if isinstance(answer, Result):
        assert call.use is not None
        return await present(call, call.use, answer)
    outgoing = relay.outgoing_headers(call, answer.headers)
    if call.mcp:
        return await mcp_relay.inspect(call, call.mcp, answer, outgoing)
    model = call.model
    response: web.StreamResponse
    try:
        if answer.status == 101:
            response = await relay.websocket(call, answer, outgoing)
        elif model is None or not 200 <= answer.status < 300 or answer.status == 204:
            response = await _uninspected(call, answer, outgoing)
        elif model.request.stream and "json" not in answer.headers.get("Content-Type", ""):
            return await event_relay.relay(call, model, answer, outgoing)
        elif model.format.returns_vectors:
            response = await embeddings.relay_answer(call, model, answer, outgoing)
        else:
            response = await _whole_answer(call, model, answer, outgoing)
    finally:
        if model and model.format.purpose == "fetch":
            await billing.take_estimate(call, model)

    if model and call.tally and call.stream is None and (masked := call.masked):
        response.headers["X-Sidegate-Masked"] = ", ".join(f"{kind}={masked[kind]}" for kind in sorted(masked))
    call.note_status(answer.status)
    return response


async def _whole_answer(
    call: Call, model: ModelExchange, answer: Exchange, outgoing: CIMultiDict[str]
) -> web.Response:
    limit, wire, translator = call.runtime.config.bounds.body, model.format, model.translator
    body, call.answered_at = await answer.read_all(limit), time.monotonic()
    decoded = call.decoded(body, outgoing)
    document, size = wire.parse_response(decoded), len(decoded)
    model.has_reported_error = has_error = bool(document.get("error"))  # Some gateways send one with 200.
    model.usage = model.choice.format.read_usage(document)  # First: an unusable answer is billed too.
    if has_error and (translator or model.has_fallback):
        error = await run_in_thread(size, partial(error_answers.masked, call, model, document))
        raise refuse.ProviderFailure(read_error(error))
    if translator and model.request.stream:
        raise Malformed("it is one JSON document, where a stream was asked for")
    if translator:
        document = translator.whole(document)
        model.usage, model.output_bytes = translator.reader.usage, translator.reader.output_bytes
    elif model.usage is None and wire.purpose == "generate" and not has_error:
        model.output_bytes = prompt.text_size(document.get("output", document))
    if editors.needs_analyzer(call, "to_caller"):
        await run_coroutine_in_thread(size, wire.filter_response(document, rehearsal := Rehearsal()))
        await rehearsal.learn_names(call)
    guard = Guard(call, model)
    is_error_masked = has_error and await run_in_thread(size, partial(mask_error, document, guard))
    is_edited = await run_coroutine_in_thread(size, wire.filter_response(document, guard))
    if is_edited or is_error_masked or translator:
        body = decoded = json_text.dump(document)
        headers.forget_old_body(outgoing)
    if model.unkept:
        await ownership.keep_all(call, model)
    if has_error:
        body = error_answers.without_secrets(call, body, decoded, outgoing)
    return web.Response(status=answer.status, headers=outgoing, body=body)


async def _uninspected(call: Call, answer: Exchange, outgoing: CIMultiDict[str]) -> web.StreamResponse:
    limit = call.runtime.config.bounds.body
    length = answer.headers.get("Content-Length", "") if call.use else ""
    is_brief = length.isdecimal() and int(length) <= tool_results.LONGEST_EMPTY
    is_arriving = answer.status < 400 and not (answer.is_all_here or is_brief) and call.stream is None
    if call.method == "HEAD" or (is_arriving and not call.inner):
        return await relay.raw_bytes(call, answer, outgoing)
    body = await answer.read_all(limit)
    if call.use and not call.use.tool.is_write:
        call.use.is_empty = tool_results.says_nothing(body)
    if answer.status >= 400:
        edit = partial(error_answers.edited, call, answer.status, body, outgoing)
        body = await run_in_thread(size_of(body, outgoing), edit)
    return web.Response(status=answer.status, headers=outgoing, body=body)

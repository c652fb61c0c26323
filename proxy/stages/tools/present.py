"""Writes what a tool answered for the door that it was called at."""

from functools import partial
from typing import Any

from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy

from adapters import json_text, tool_results
from adapters.connectors.contract import Result
from adapters.json_text import JsonObject
from adapters.mcp import messages
from proxy.call import Call, McpExchange, ToolUse
from proxy.errors import APPROVAL_HEADER
from proxy.stages import relay
from proxy.stages.data.arguments import recall_placeholders
from proxy.stages.data.record_scrubbing import scrub_ahead
from proxy.stages.data.results import ResultGuard, screen_body
from proxy.stages.tools import results
from proxy.stages.tools.envelope import envelope_of
from proxy.threads.offload import run_in_thread, size_of


async def present(call: Call, use: ToolUse, result: Result) -> web.Response:
    use.status = result.status
    call.note_status(result.status)
    if use.served_from:
        await recall_placeholders(call, use)
    await screen_body(call, result.body, headers := CIMultiDict(result.headers))
    size = size_of(result.body, headers) if call.guards_results else 0
    if call.own_door:
        response = _enveloped(call, await envelope_of(call, use, result))
    elif call.mcp:
        response = json_response(
            call, await run_in_thread(size, partial(_as_reply, call, call.mcp, use, result))
        )
    else:
        response = await run_in_thread(size, partial(_as_it_came, call, use, result))
    if use.tool.settings.audit == "full":
        await scrub_ahead(call, use.data, size_of(result.body, headers))
    if use.served_from in ("stored", "cache"):
        response.headers["X-Sidegate-Replayed"] = use.served_from
    if use.entry and use.entry.kind != "keyed":
        response.headers[APPROVAL_HEADER] = use.entry.id
    call.status = response.status
    return response


def _enveloped(call: Call, envelope: JsonObject) -> web.Response:
    if mcp := call.mcp:
        write = messages.content_result if mcp.is_content_only else messages.tool_result
        result = write(envelope, mcp.blocks)
        envelope = messages.result(mcp.message.id, result, is_sessionless=mcp.is_sessionless)
    return json_response(call, envelope)


def json_response(call: Call, body: JsonObject) -> web.Response:
    headers = {"X-Sidegate-Request-Id": call.id, "Cache-Control": "no-store"}
    return web.Response(headers=headers, body=json_text.dump(body), content_type="application/json")


def _as_reply(call: Call, mcp: McpExchange, use: ToolUse, result: Result) -> JsonObject:
    reply = json_text.parse_object(result.body, allow_non_finite=True)
    if "result" in reply:
        members = json_text.object_at(reply, "result")
        reply = messages.result(mcp.message.id, members, is_sessionless=mcp.is_sessionless)
    else:
        error: Any = {"code": messages.INTERNAL_ERROR} | json_text.object_at(reply, "error")
        reply = {"jsonrpc": "2.0", "id": mcp.message.id, "error": error}
    results.check_reply(call, use, reply)
    guard = ResultGuard(call)
    masked: JsonObject = guard.message(guard.message_without_fields(reply))
    return masked


def _as_it_came(call: Call, use: ToolUse, result: Result) -> web.Response:
    """At a mount, the service's own answer, in its own bytes unless something had to go."""
    outgoing = relay.outgoing_headers(call, CIMultiDictProxy(CIMultiDict(result.headers)))
    settings, body = use.tool.settings, result.body
    use.is_empty = call.method != "HEAD" and tool_results.says_nothing(body)
    is_checked = bool(settings.returns) and result.status < 300 and call.method != "HEAD"
    if (is_checked or settings.audit == "full") and (
        reading := results.reading_of(call, use, result)
    ).failure is None:
        use.data = reading.data
        if is_checked and not reading.resembles_an_error:  # The product must get its service's errors.
            results.check(call, use, reading.data)
    if call.guards_results or result.status >= 400:
        body = ResultGuard(call).body(body, outgoing)
    return web.Response(status=result.status, headers=outgoing, body=body)

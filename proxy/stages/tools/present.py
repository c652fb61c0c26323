"""Writes what a tool answered for the door that it was called at: checked, masked, and in pages."""

import os
import time
from contextlib import suppress
from typing import Any

from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy

from adapters import content_coding, dialect, json_text, tool_answers
from adapters.connectors.contract import Result
from adapters.json_text import JsonObject
from adapters.mcp import messages
from adapters.tool_answers import Reading
from proxy.call import Call, McpExchange, ToolUse
from proxy.limits import cooldowns
from proxy.limits.breaker import Verdict
from proxy.redaction.values import mask_text, mask_value
from proxy.refusals import APPROVAL_HEADER, Refusal
from proxy.stages import refuse, relay
from proxy.stages.ownership import caller_digest
from proxy.stages.tools import results
from proxy.state.shelf import Thing
from proxy.tools import paging
from proxy.tools.snapshot import Snapshot, pack_result

PAGES_KEPT_FOR = 1800.0
_AS_LETTERS = str.maketrans("0123456789", "ghijklmnop")
"""A token passes through a model's answer, where a run of digits might be masked."""


def present(call: Call, use: ToolUse, result: Result) -> web.Response:
    use.status, call.verdict = result.status, Verdict.of_status(result.status)
    call.outcome = "ok" if result.status < 400 else "failed"
    if call.own_door:
        response = _enveloped(call, _envelope(call, use, result))
    elif call.mcp:
        response = json_response(call, _as_reply(call, call.mcp, use, result))
    else:
        response = _as_it_came(call, use, result)
    if use.served_from in ("stored", "cache"):
        response.headers["X-Sidegate-Replayed"] = use.served_from
    if use.entry and use.entry.kind != "keyed":
        response.headers[APPROVAL_HEADER] = use.entry.id
    call.status = response.status
    return response


def _enveloped(call: Call, envelope: JsonObject) -> web.Response:
    if mcp := call.mcp:
        result = messages.tool_result(envelope)
        envelope = messages.result(mcp.message.id, result, is_sessionless=mcp.is_sessionless)
    return json_response(call, envelope)


def json_response(call: Call, body: JsonObject) -> web.Response:
    headers = {"X-Sidegate-Request-Id": call.id, "Cache-Control": "no-store"}
    return web.Response(headers=headers, body=json_text.dump(body), content_type="application/json")


def reading_of(call: Call, use: ToolUse, result: Result) -> Reading:
    headers, limit = CIMultiDict(result.headers), call.runtime.config.bounds.body
    body = content_coding.decode(result.body, headers.get("Content-Encoding", ""), limit)
    body = call.runtime.scrubber.without_secrets(body)  # Even a 200 may hold an error that quotes our key.
    if use.tool.remote_name:
        return tool_answers.read_mcp(json_text.parse_object(body, allow_non_finite=True))
    is_rest = use.tool.settings.request is not None
    return tool_answers.read_http(
        result.status, headers.get("Content-Type", ""), body, use.tool.shape, guess=is_rest
    )


def _envelope(call: Call, use: ToolUse, result: Result) -> JsonObject:
    reading = reading_of(call, use, result)
    if reading.failure is not None:
        raise _failure(call, use, result, reading)
    results.check(call, use, reading.data)
    if reading.is_binary:
        results.require_unreadable(call, reading.data["content_type"])
    page = paging.cut(reading.data, use.page.start if use.page else 0, paging.size_for(use.tool))
    name = page and (use.page.id if use.page else _keep_pages(call, use, result))
    data = page.data if page and name else reading.data
    if not reading.is_binary:
        data = results.mask_data(call, data, is_blocks=reading.is_blocks)
    use.data = data
    envelope = dialect.success(data)
    if page and name:
        envelope["page"] = {
            "total": page.total,
            "next": f"{name}.{page.end}" if page.end < page.total else None,
        }
        if call.mcp and page.end < page.total:
            envelope["page"]["hint"] = 'For more rows, repeat the call with "_page" set to `next`.'
    return envelope


def _keep_pages(call: Call, use: ToolUse, result: Result) -> str | None:
    name = "pg_" + os.urandom(16).hex().translate(_AS_LETTERS)
    value = Snapshot(use.tool.key, use.arguments).packed() + b"\n" + pack_result(result)
    with suppress(Refusal):  # Then the caller gets all of it at once.
        call.runtime.shelf.put("page", name, caller_digest(call), Thing(value, time.time() + PAGES_KEPT_FOR))
        return name
    return None


def _failure(call: Call, use: ToolUse, result: Result, reading: Reading) -> Refusal:
    status, tool = result.status, use.tool
    is_rest = tool.settings.request is not None
    message = f"The tool '{tool.key}' " + (f"answered {status}" if is_rest and status >= 300 else "failed")
    if status in (502, 504) and not tool.is_idempotent:  # A gateway's word, which does not know either.
        refusal = Refusal("OUTCOME_UNKNOWN", f"{message}, so the action may or may not have happened")
    elif status == 429:
        wait = cooldowns.retry_after(CIMultiDictProxy(CIMultiDict(result.headers)))
        refusal = Refusal("RATE_LIMITED", message, retry_after=wait or None)
    elif status >= 500:
        is_harmless = tool.is_idempotent or not (call.is_sent or use.served_from)
        refusal = Refusal("UPSTREAM_FAILED", message, retryable=is_harmless)
    else:
        refusal = Refusal("INVALID_ARGUMENTS" if status in (400, 422) else "TOOL_FAILED", message)
    words = mask_text(reading.failure or "", call.mask_results, call.masked)[
        : tool_answers.MAX_MESSAGE_LENGTH
    ]
    refusal.told_only_to_caller = f": {words}" if words else "."
    refusal.message += refusal.told_only_to_caller
    code = reading.code if isinstance(reading.code, str | int) and len(str(reading.code)) <= 128 else None
    details = {
        "tool_status": status if is_rest else None,
        "tool_code": mask_value(code, call.mask_results, {}),
    }
    refusal.details = {name: value for name, value in details.items() if value is not None}
    return refuse.ended(call, refusal, "unknown" if refusal.code == "OUTCOME_UNKNOWN" else "failed")


def _as_reply(call: Call, mcp: McpExchange, use: ToolUse, result: Result) -> JsonObject:
    reply = json_text.parse_object(result.body, allow_non_finite=True)
    if "result" in reply:
        members = json_text.object_at(reply, "result")
        reply = messages.result(mcp.message.id, members, is_sessionless=mcp.is_sessionless)
    else:
        error: Any = {"code": messages.INTERNAL_ERROR} | json_text.object_at(reply, "error")
        reply = {"jsonrpc": "2.0", "id": mcp.message.id, "error": error}
    results.check_reply(call, use, reply)
    masked: JsonObject = results.mask_message(reply, call.mask_results, call.masked)
    return masked


def _as_it_came(call: Call, use: ToolUse, result: Result) -> web.Response:
    """At a mount, the service's own answer, in its own bytes unless something had to go."""
    outgoing = relay.outgoing_headers(call, CIMultiDictProxy(CIMultiDict(result.headers)))
    settings, body = use.tool.settings, result.body
    is_checked = bool(settings.returns) and result.status < 300 and call.method != "HEAD"
    if (is_checked or settings.audit == "full") and (
        reading := reading_of(call, use, result)
    ).failure is None:
        use.data = reading.data
        if is_checked:
            results.check(call, use, reading.data)
    if call.mask_results or result.status >= 400:
        body = results.cleaned(call, body, outgoing, call.masked)
    return web.Response(status=result.status, headers=outgoing, body=body)

"""Reads what a tool answers, and checks it against what the tool promised, for every door."""

from typing import Any

from multidict import CIMultiDict

from adapters import content_coding, json_text, tool_results
from adapters.connectors.contract import MAY_HAVE_RUN, Result
from adapters.json_text import JsonObject
from adapters.tool_results import ParsedResult
from proxy.call import Call, Spared, ToolUse
from proxy.errors import ProxyError
from proxy.stages import observing, refuse
from proxy.stages.data.results import ResultGuard


def check(call: Call, use: ToolUse, data: Any) -> None:
    validator = use.tool.result_validator
    if validator and (faults := validator.faults(data)):
        message = f"The tool '{use.tool.key}' ran, but its result is not what `returns` describes"
        reason = {"part": "action", "code": "INVALID_RESULT", "message": f"{message}."}
        if call.is_observed:
            observing.note(call, Spared("refuse", [reason]))
            return
        refusal = ProxyError("UPSTREAM_FAILED", message, reasons=[reason], retryable=False)
        # The name of a member is the tool's text too.
        refusal.tell_only_the_caller(ResultGuard(call).remark(f": {'; '.join(faults)}."))
        raise refuse.ended(call, refusal, "unknown" if use.tool.has_effects else "failed")


def check_reply(call: Call, use: ToolUse, reply: JsonObject) -> None:
    """For the answer of a proxied MCP server."""
    reading = tool_results.read_mcp(reply)
    if reading.failure is None:
        check(call, use, reading.data)
        use.data = reading.data
    use.has_said_no, use.is_declined = reading.failure is not None, reading.is_declined
    call.outcome = "failed" if use.has_said_no else "ok"


def reading_of(call: Call, use: ToolUse, result: Result, guard: ResultGuard | None = None) -> ParsedResult:
    """With `guard`, protected fields go first: their paths are those of the tool's own answer."""
    reading = _read(call, use, result, guard)
    if reading.failure is None or result.status < 300 or use.tool.settings.request:
        return reading
    # A connector's refusal has a status of Sidegate's own, and says itself whether the action may have run.
    return reading._replace(is_declined=MAY_HAVE_RUN not in dict(result.headers))


def _read(call: Call, use: ToolUse, result: Result, guard: ResultGuard | None) -> ParsedResult:
    headers, limit = CIMultiDict(result.headers), call.runtime.config.bounds.body
    body = content_coding.decode(result.body, headers.get("Content-Encoding", ""), limit)
    body = call.runtime.scrubber.without_secrets(body)  # Even a 200 may hold an error that quotes our key.
    if use.tool.remote_name:
        reply = json_text.parse_object(body, allow_non_finite=True)
        return tool_results.read_mcp(guard.message_without_fields(reply) if guard else reply)
    if guard:
        body = guard.body_without_fields(body, headers.get("Content-Type", ""))
    is_read = use.tool.settings.request is not None and not use.tool.may_write
    return tool_results.read_http(
        result.status, headers.get("Content-Type", ""), body, use.tool.shape, is_read=is_read
    )

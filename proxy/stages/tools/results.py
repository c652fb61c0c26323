"""The guards on what a tool answers. They are written once, here, for every door."""

import base64
from collections.abc import Collection
from typing import Any

from multidict import CIMultiDict

from adapters import content_coding, json_text, tool_answers
from adapters.connectors.contract import Result
from adapters.errors import Malformed, Unreadable
from adapters.json_text import JsonObject
from adapters.tool_answers import Reading
from proxy.call import Call, ToolUse
from proxy.redaction.values import mask_text, mask_value
from proxy.refusals import Refusal
from proxy.stages import refuse
from proxy.transport.headers import forget_old_body

_WITHOUT_TEXT = ("image/", "audio/", "video/")
_OPAQUE = frozenset(
    {"id", "requestId", "progressToken", "requestState", "nextCursor", "taskId", "elicitationId"}
)
_OPAQUE |= {"io.modelcontextprotocol/subscriptionId"}
_UNINSPECTABLE = "it is not text in its stated character set, so it cannot be masked"


def check(call: Call, use: ToolUse, data: Any) -> None:
    validator = use.tool.result_validator
    if validator and (faults := validator.faults(data)):
        message = f"The tool '{use.tool.key}' ran, but its result is not what `returns` describes"
        reason = {"part": "action", "code": "INVALID_RESULT", "message": f"{message}."}
        refusal = Refusal("UPSTREAM_FAILED", message, reasons=[reason], retryable=False)
        # The name of a member is the tool's text too.
        refusal.told_only_to_caller = mask_text(f": {'; '.join(faults)}.", call.mask_results, {})
        refusal.message += refusal.told_only_to_caller
        raise refuse.ended(call, refusal, "failed")


def check_reply(call: Call, use: ToolUse, reply: JsonObject) -> None:
    """For the answer of a proxied MCP server."""
    reading = tool_answers.read_mcp(reply)
    if reading.failure is None:
        check(call, use, reading.data)
        use.data = reading.data
    use.has_said_no = reading.failure is not None
    call.outcome = "failed" if use.has_said_no else "ok"


def require_unreadable(call: Call, content_type: str) -> None:
    """Bytes may pass unmasked only if there is no text in them to mask."""
    if call.mask_results and not content_type.lower().startswith(_WITHOUT_TEXT):
        raise Malformed(_UNINSPECTABLE)


def mask_data(call: Call, data: Any, *, is_blocks: bool) -> Any:
    return (mask_message if is_blocks else mask_value)(data, call.mask_results, call.masked)


def cleaned(call: Call, body: bytes, outgoing: CIMultiDict[str]) -> bytes:
    """A body of any type, without our secrets and masked. The same bytes if that changes nothing."""
    try:
        decoded = content_coding.decode(
            body, outgoing.get("Content-Encoding", ""), call.runtime.config.bounds.body
        )
    except Unreadable:
        if call.mask_results:
            raise
        return body
    edited = call.runtime.scrubber.without_secrets(decoded)
    if call.mask_results:
        edited = _mask_bytes(edited, outgoing.get("Content-Type", ""), call.mask_results, call.masked)
    if edited == decoded:
        return body
    forget_old_body(outgoing)
    return edited


def _mask_bytes(body: bytes, content_type: str, kinds: Collection[str], counts: dict[str, int]) -> bytes:
    text = tool_answers.text_of(body, content_type)
    if text is None:
        if content_type.lower().startswith(_WITHOUT_TEXT):
            return body
        raise Malformed(_UNINSPECTABLE)
    masked = mask_text(text, kinds, counts)
    return (
        body if masked == text else masked.encode(tool_answers.charset_of(content_type), "backslashreplace")
    )


def mask_message(value: Any, kinds: Collection[str], counts: dict[str, int], label: str = "") -> Any:
    """A message of MCP, all but the ids and tokens that the client must send back as they are."""
    if not kinds:
        return value
    if isinstance(value, list):
        return [mask_message(item, kinds, counts, label) for item in value]
    if not isinstance(value, dict):
        return mask_value(value, kinds, counts, label)
    masked = {}
    for key, member in value.items():
        is_bytes = key == "blob" or (key == "data" and value.get("type") in ("image", "audio"))
        if is_bytes and isinstance(member, str):
            masked[key] = _mask_base64(member, str(value.get("mimeType")), kinds, counts)
        elif key in ("structuredContent", "data"):
            masked[key] = mask_value(member, kinds, counts)
        else:
            masked[key] = member if key in _OPAQUE else mask_message(member, kinds, counts, key)
    return masked


def _mask_base64(encoded: str, content_type: str, kinds: Collection[str], counts: dict[str, int]) -> str:
    try:
        raw = base64.b64decode(encoded)
    except ValueError:
        raise Malformed(_UNINSPECTABLE) from None
    masked = _mask_bytes(raw, content_type, kinds, counts)
    return encoded if masked == raw else base64.b64encode(masked).decode()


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

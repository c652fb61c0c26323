"""Whatever a tool answered, as the one envelope of the tool API and `/mcp`."""

import base64
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import quote

from multidict import CIMultiDict, CIMultiDictProxy

from adapters import error_formats, tool_results
from adapters.connectors.contract import Result
from adapters.errors import Malformed
from adapters.json_text import JsonObject
from adapters.mcp import content
from adapters.tool_results import ParsedResult
from proxy.call import Call, ToolUse
from proxy.errors import ProxyError
from proxy.routing import cooldowns
from proxy.stages import refuse
from proxy.stages.caller import caller_digest
from proxy.stages.data.results import ResultGuard
from proxy.stages.tools import effects, results
from proxy.storage.ids import new_id
from proxy.storage.ttl_store import Item
from proxy.threads.offload import run_in_thread, size_of
from proxy.tools import paging
from proxy.tools.snapshot import Snapshot, pack_result

PAGES_KEPT_FOR = 1800.0
_WITHHELD = "Sidegate withheld a block of this result, since it cannot be masked."


async def envelope_of(call: Call, use: ToolUse, result: Result) -> JsonObject:
    reading, guard = results.reading_of(call, use, result), ResultGuard(call)
    body_size = size_of(result.body, CIMultiDict(result.headers))
    if reading.failure is None:
        results.check(call, use, reading.data)
    if call.fields:
        reading = await run_in_thread(body_size, partial(results.reading_of, call, use, result, guard))
    if reading.failure is not None:
        if call.mcp:
            call.mcp.blocks = await _guarded(call, guard, reading.blocks, body_size)
        fail = partial(_failure, call, use, result, reading, guard)
        raise await run_in_thread(body_size if call.guards_results else 0, fail)
    if reading.is_binary:
        guard.require_no_text(reading.data["content_type"])
    size = 0 if call.inner and call.inner.wants_all_rows else paging.size_for(use.tool)
    page = paging.cut(reading.data, use.page.start if use.page else 0, size)
    name = page and (use.page.id if use.page else await _keep_pages(call, use, result))
    data = page.data if page and name else reading.data
    if call.guards_results and not reading.is_binary:
        data = await run_in_thread(
            body_size, partial(guard.message if reading.is_blocks else guard.data, data)
        )
    use.data, use.is_empty = data, data is None
    if mcp := call.mcp:
        if reading.is_blocks:
            mcp.blocks, mcp.is_content_only = data, True
        elif file := _file_in(call, use, result, reading, data):
            mcp.blocks, mcp.is_content_only = [file], True
        else:
            blocks = _on_this_page(use, reading, page if name else None)
            mcp.blocks = await _guarded(call, guard, blocks, body_size)
    envelope = error_formats.success(data)
    if not call.mcp and reading.is_structured and (blocks := _on_this_page(use, reading, None)):
        envelope["content"] = await _guarded(call, guard, blocks, body_size)
    if call.judged and call.judged.said.unconfirmed:
        envelope["unconfirmed"] = True
    if page and name:
        envelope["page"] = {
            "total": page.total,
            "next": f"{name}.{page.end}" if page.end < page.total else None,
        }
        if page.member is not None:
            envelope["page"]["member"] = guard.remark(page.member)
        if call.mcp and page.end < page.total:
            envelope["page"]["hint"] = 'For more rows, repeat the call with "_page" set to `next`.'
    return envelope


async def _guarded(
    call: Call, guard: ResultGuard, blocks: Sequence[JsonObject], size: int
) -> Sequence[JsonObject]:
    if not (blocks and call.guards_results):
        return blocks
    return await run_in_thread(size, lambda: [_masked_or_withheld(guard, each) for each in blocks])


def _masked_or_withheld(guard: ResultGuard, block: JsonObject) -> JsonObject:
    """Returns the masked block, or a notice in its place, so that the rest of the result still arrives."""
    try:
        masked: JsonObject = guard.message(block)
    except Malformed:
        return {"type": "text", "text": _WITHHELD}
    return masked


def _on_this_page(use: ToolUse, reading: ParsedResult, page: paging.Page | None) -> Sequence[JsonObject]:
    """Returns the blocks for this page: those that are its rows, or else all of them on the first page."""
    start = use.page.start if use.page else 0
    if page and not reading.is_structured and len(reading.blocks) == page.total:
        return reading.blocks[start : page.end]
    if start:
        return ()
    return (
        tool_results.without_repeats(reading.blocks, reading.data)
        if reading.is_structured
        else reading.blocks
    )


def _file_in(call: Call, use: ToolUse, result: Result, reading: ParsedResult, data: Any) -> JsonObject | None:
    """Returns an HTTP tool's answer as a content block if it is a file. `data` has been guarded."""
    content_type = CIMultiDict(result.headers).get("Content-Type", "")
    uri = f"sidegate://results/{quote(use.tool.key, safe='')}/{call.id}"
    if reading.is_binary:
        return content.file_block(content_type, data["base64"], uri)
    if isinstance(data, str) and content.is_file_type(content_type):  # Its bytes happen to be valid text.
        raw = data.encode(tool_results.charset_of(content_type), "backslashreplace")
        return content.file_block(content_type, base64.b64encode(raw).decode(), uri)
    return None


async def _keep_pages(call: Call, use: ToolUse, result: Result) -> str | None:
    name = new_id("pg")
    value = Snapshot(use.tool.key, use.arguments).packed() + b"\n" + pack_result(result)
    with suppress(ProxyError):  # Then the caller gets all of it at once.
        await call.runtime.shelf.put(
            "page", name, caller_digest(call), Item(value, time.time() + PAGES_KEPT_FOR, call.agent)
        )
        return name
    return None


def _failure(
    call: Call, use: ToolUse, result: Result, reading: ParsedResult, guard: ResultGuard
) -> ProxyError:
    status, tool = result.status, use.tool
    is_rest = tool.settings.request is not None
    message = f"The tool '{tool.key}' " + (f"answered {status}" if is_rest and status >= 300 else "failed")
    if reading.is_inconclusive:
        message = f"The tool '{tool.key}' answered without the code that its `answer` names"
    is_unclear = reading.is_inconclusive or status in tool_results.AFTER_AN_ACTION
    use.has_said_no, use.is_declined = not is_unclear, reading.is_declined
    if call.outcome == "unknown" or (is_unclear and tool.has_effects):
        refusal = ProxyError("OUTCOME_UNKNOWN", f"{message}, so the action may or may not have happened")
    elif status == 429:
        wait = cooldowns.retry_after(CIMultiDictProxy(CIMultiDict(result.headers)))
        refusal = ProxyError("RATE_LIMITED", message, retry_after=wait or None)
    elif status >= 500:
        is_harmless = tool.is_idempotent or not (call.is_sent or use.served_from)
        refusal = ProxyError("UPSTREAM_FAILED", message, retryable=is_harmless)
    else:
        refusal = ProxyError("INVALID_ARGUMENTS" if status in (400, 422) else "TOOL_FAILED", message)
    if refusal.code == "TOOL_FAILED" and effects.may_have_run(call, use):
        refusal.suggestion = (
            "Read the tool's message. It may have had an effect, so check before repeating it."
        )
    words = guard.data(reading.failure or "")[: tool_results.MAX_MESSAGE_LENGTH]
    refusal.tell_only_the_caller(f": {words}" if words else ".")
    code = reading.code if isinstance(reading.code, str | int) and len(str(reading.code)) <= 128 else None
    details = {
        "tool_status": status if is_rest else None,
        "tool_code": guard.remark(code),
    }
    refusal.details = {name: value for name, value in details.items() if value is not None}
    return refuse.ended(call, refusal, "unknown" if refusal.code == "OUTCOME_UNKNOWN" else "failed")

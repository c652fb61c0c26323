"""Writes whatever a tool returned as the one envelope of the tool API and of `/mcp`."""

import base64
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import quote

from multidict import CIMultiDict, CIMultiDictProxy

from adapters import error_formats
from adapters.connectors.contract import Result
from adapters.errors import Malformed
from adapters.json_text import JsonObject
from adapters.mcp import content
from adapters.tools import tool_results
from adapters.tools.tool_results import ParsedResult
from proxy.core.attempt import ToolAttempt
from proxy.core.flow import Flow
from proxy.core.outcome import is_lost_by_a_gateway
from proxy.core.ports import ResultMasker
from proxy.errors import ProxyError
from proxy.forwarding.tools.results import check_result, parse_result
from proxy.forwarding.user_credentials import reader_of
from proxy.routing import cooldowns
from proxy.storage.ids import new_id
from proxy.storage.ttl_store import Item
from proxy.threads.offload import run_in_thread, size_of
from proxy.tools import paging
from proxy.tools.snapshot import Snapshot, pack_result

PAGES_KEPT_FOR = 1800.0
_WITHHELD = "Sidegate withheld a block of this result, since it cannot be masked."


class Envelope:
    """The envelope of one result. For an MCP client it also sets the attempt's content blocks."""

    def __init__(self, flow: Flow, attempt: ToolAttempt, result: Result) -> None:
        self._flow, self._attempt, self._result = flow, attempt, result
        self._request, self._tool = attempt.request, attempt.request.tool
        self._is_for_mcp = attempt.progress.is_rpc
        self._masker = flow.plan.redactor.result_masker(flow, attempt)
        self._is_masked = flow.plan.redactor.masks_results(flow, attempt.permit)
        self._size = size_of(result.body, CIMultiDict(result.headers)) if self._is_masked else 0

    async def build(self) -> JsonObject:
        """Returns the envelope of a success, and raises the error of a failure."""
        attempt, masker, stored = self._attempt, self._masker, self._request.page
        parsed = await self._parse()
        if parsed.is_binary:
            masker.require_no_text(parsed.data["content_type"])
        subrequest = self._flow.inbound.subrequest
        rows = 0 if subrequest and subrequest.wants_all_rows else paging.size_for(self._tool)
        page = paging.cut(parsed.data, stored.start if stored else 0, rows)
        name = page and (stored.id if stored else await self._store_pages())
        page = page if name else None
        data = page.data if page else parsed.data
        if self._is_masked and not parsed.is_binary:
            data = await run_in_thread(
                self._size, partial(masker.message if parsed.is_blocks else masker.data, data)
            )
        attempt.data, attempt.is_empty = data, data is None
        envelope = error_formats.success(data)
        if self._is_for_mcp:
            await self._set_blocks(parsed, page, data)
        elif parsed.is_structured and (blocks := self._blocks_on(parsed, None)):
            envelope["content"] = await self._masked(blocks)
        if attempt.evaluation.original_decision.unconfirmed:
            envelope["unconfirmed"] = True
        if page:
            envelope["page"] = self._page_member(page, str(name))
        return envelope

    async def _parse(self) -> ParsedResult:
        flow, attempt = self._flow, self._attempt
        parsed = parse_result(flow, self._tool, self._result)
        if parsed.failure is None:
            check_result(flow, attempt, parsed.data)
        if attempt.permit.fields:
            parsed = await run_in_thread(
                self._size, partial(parse_result, flow, self._tool, self._result, self._masker)
            )
        if parsed.failure is not None:
            if self._is_for_mcp:
                attempt.blocks = await self._masked(parsed.blocks)
            raise await run_in_thread(
                self._size, partial(_failure, attempt, self._result, parsed, self._masker)
            )
        return parsed

    def _page_member(self, page: paging.Page, name: str) -> JsonObject:
        has_more = page.end < page.total
        member: JsonObject = {"total": page.total, "next": f"{name}.{page.end}" if has_more else None}
        if page.member is not None:
            member["member"] = self._masker.quote(page.member)
        if self._is_for_mcp and has_more:
            member["hint"] = 'For more rows, repeat the call with "_page" set to `next`.'
        return member

    async def _set_blocks(self, parsed: ParsedResult, page: paging.Page | None, data: Any) -> None:
        attempt = self._attempt
        if parsed.is_blocks:
            attempt.blocks, attempt.is_content_only = data, True
        elif file := self._file_block(parsed, data):
            attempt.blocks, attempt.is_content_only = [file], True
        else:
            attempt.blocks = await self._masked(self._blocks_on(parsed, page))

    async def _masked(self, blocks: Sequence[JsonObject]) -> Sequence[JsonObject]:
        if not (blocks and self._is_masked):
            return blocks
        return await run_in_thread(self._size, lambda: list(map(self._masked_or_withheld, blocks)))

    def _masked_or_withheld(self, block: JsonObject) -> JsonObject:
        """Returns the masked block, or a notice if it cannot be masked, so that the rest still arrives."""
        try:
            masked: JsonObject = self._masker.message(block)
        except Malformed:
            return {"type": "text", "text": _WITHHELD}
        return masked

    def _blocks_on(self, parsed: ParsedResult, page: paging.Page | None) -> Sequence[JsonObject]:
        """Returns this page's blocks. Blocks that are not rows all go on the first page."""
        start = self._request.page.start if self._request.page else 0
        if page and not parsed.is_structured and len(parsed.blocks) == page.total:
            return parsed.blocks[start : page.end]
        if start:
            return ()
        return (
            tool_results.without_repeats(parsed.blocks, parsed.data)
            if parsed.is_structured
            else parsed.blocks
        )

    def _file_block(self, parsed: ParsedResult, data: Any) -> JsonObject | None:
        """Returns an HTTP tool's result as a content block if it is a file. `data` has been masked."""
        content_type = CIMultiDict(self._result.headers).get("Content-Type", "")
        uri = f"sidegate://results/{quote(self._tool.key, safe='')}/{self._flow.id}"
        if parsed.is_binary:
            return content.file_block(content_type, data["base64"], uri)
        if isinstance(data, str) and content.is_file_type(content_type):  # Its bytes happen to be valid text.
            raw = data.encode(tool_results.charset_of(content_type), "backslashreplace")
            return content.file_block(content_type, base64.b64encode(raw).decode(), uri)
        return None

    async def _store_pages(self) -> str | None:
        """Stores the result for its later pages, and returns its id.

        It returns None if the store fails, and the caller then gets all rows.
        """
        name, caller = new_id("pg"), self._flow.caller
        value = Snapshot(self._tool.key, self._request.arguments).packed() + b"\n" + pack_result(self._result)
        with suppress(ProxyError):
            reader = await reader_of(self._flow, self._request.upstream)
            await self._flow.plan.pages.put(
                "page", name, reader, Item(value, time.time() + PAGES_KEPT_FOR, caller.agent)
            )
            return name
        return None


def _failure(attempt: ToolAttempt, result: Result, parsed: ParsedResult, masker: ResultMasker) -> ProxyError:
    """Returns the error for a result in which the tool reports a failure."""
    status, tool, progress = result.status, attempt.request.tool, attempt.progress
    is_rest = tool.settings.request is not None
    message = f"The tool '{tool.key}' " + (f"answered {status}" if is_rest and status >= 300 else "failed")
    if parsed.is_inconclusive:
        message = f"The tool '{tool.key}' answered without the code that its `answer` names"
    is_unclear = parsed.is_inconclusive or status in tool_results.AFTER_AN_ACTION
    progress.content, attempt.is_declined = "failure", parsed.is_declined
    if is_lost_by_a_gateway(progress) or (is_unclear and tool.has_effects):
        error = ProxyError("OUTCOME_UNKNOWN", f"{message}, so the action may or may not have happened")
    elif status == 429:
        wait = cooldowns.retry_after(CIMultiDictProxy(CIMultiDict(result.headers)))
        error = ProxyError("RATE_LIMITED", message, retry_after=wait or None)
    elif status >= 500:
        is_harmless = tool.is_idempotent or not (progress.is_sent or attempt.served_from)
        error = ProxyError("UPSTREAM_FAILED", message, retryable=is_harmless)
    else:
        error = ProxyError("INVALID_ARGUMENTS" if status in (400, 422) else "TOOL_FAILED", message)
    if error.code == "TOOL_FAILED" and attempt.may_have_run("failed"):
        error.suggestion = "Read the tool's message. It may have had an effect, so check before repeating it."
    words = masker.data(parsed.failure or "")[: tool_results.MAX_MESSAGE_LENGTH]
    error.append_for_caller(f": {words}" if words else ".")
    code = parsed.code if isinstance(parsed.code, str | int) and len(str(parsed.code)) <= 128 else None
    details = {"tool_status": status if is_rest else None, "tool_code": masker.quote(code)}
    error.details = {name: value for name, value in details.items() if value is not None}
    error.is_classified = True
    return error

"""The life of an authorized call to a tool, around its attempts."""

import time
from contextlib import suppress
from functools import partial

from aiohttp import web

from adapters.tool_results import ParsedResult
from proxy.call import Attempt, Call, ToolUse
from proxy.errors import ProxyError
from proxy.stages.caller import caller_digest
from proxy.stages.reserve import admit_unsent
from proxy.stages.tools import duplicates, once, resume, retries, stored
from proxy.stages.tools.present import present
from proxy.stages.tools.results import reading_of
from proxy.storage.ttl_store import Item
from proxy.tools.snapshot import fingerprint, pack_result, unpack_result

_NOT_ABOUT_THE_ANSWER = ("traceparent", "tracestate", "baggage", "x-request-id", "user-agent", "sentry-trace")


async def run_tool(call: Call, use: ToolUse, attempt: Attempt) -> web.StreamResponse:
    if use.asked_about:
        await admit_unsent(call)
        try:
            return await resume.resumable(call, use, partial(once.report, call, use, use.asked_about))
        finally:
            await duplicates.note_reported(call, use, use.asked_about)
    if use.page:
        await admit_unsent(call)
        use.served_from = "page"
        return await present(call, use, use.page.result)
    settings = use.tool.settings
    is_guarded = call.guards_results or "replace" in call.treatments.get("tool_arguments", {}).values()
    is_screened = call.stated.session and call.protection.relies_on_taint
    use.is_read_whole = bool(
        call.own_door
        or is_guarded
        or is_screened
        or settings.returns
        or settings.cache
        or settings.audit == "full"
    )
    if settings.cache and call.user.id and not (call.needs_approval or use.key or use.resumed):
        return await _cached(call, use, attempt, settings.cache)
    return await resume.resumable(call, use, partial(_send, call, use, attempt))


async def _send(call: Call, use: ToolUse, attempt: Attempt) -> web.StreamResponse:
    mark = await duplicates.look_for(call, use) if use.tool.is_watched_for_duplicates else None
    try:
        return await once.at_most_once(call, use, partial(retries.with_retries, use, attempt))
    finally:
        if mark:
            await duplicates.settle(call, use, mark)


async def _cached(call: Call, use: ToolUse, attempt: Attempt, seconds: float) -> web.StreamResponse:
    shelf, caller = call.runtime.shelf, caller_digest(call)
    headers = [] if call.own_door or call.mcp else call.headers.end_to_end.items()
    varying = sorted(
        f"{name}: {value}" for name, value in headers if name.lower() not in _NOT_ABOUT_THE_ANSWER
    )
    session = [call.mcp and call.mcp.session, use.tool.remote_name and call.stated.session]
    name = fingerprint(
        caller, stored.identity_of(call, use), use.tool.digest, stored.credentials(call), varying, session
    )
    thing = None
    with suppress(ProxyError):  # A cache that does not work is an empty one.
        thing = await shelf.get("cache", name, caller)
    if thing:
        await admit_unsent(call)
        use.served_from = "cache"
        return await present(call, use, unpack_result(thing.value))
    response = await resume.resumable(call, use, partial(_send, call, use, attempt))
    if (result := use.result) and result.status == 200 and _is_plain_success(reading_of(call, use, result)):
        with suppress(ProxyError):
            await shelf.put(
                "cache", name, caller, Item(pack_result(result), time.time() + seconds, call.agent)
            )
    return response


def _is_plain_success(reading: ParsedResult) -> bool:
    return reading.failure is None and not reading.resembles_an_error

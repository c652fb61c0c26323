"""A failed call leaves a record, from which its own caller can try again."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from aiohttp import web

from proxy.call import Call, ToolUse
from proxy.errors import RESUME_HEADER, ProxyError
from proxy.stages.caller import caller_digest
from proxy.stages.tools import effects
from proxy.stages.tools.recall import no_such_failure
from proxy.storage.ids import new_id
from proxy.storage.ttl_store import Item
from proxy.tools.snapshot import Snapshot

KEPT_FOR = 1800.0


async def resumable(
    call: Call, use: ToolUse, run: Callable[[], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    taken = None
    if use.resumed:  # Off the shelf while it runs, so that nobody resumes it twice at once.
        taken = await call.runtime.shelf.take("resume", use.resumed.id, caller_digest(call))
        if taken is None:
            raise no_such_failure()
    try:
        response = await run()
    except BaseException as error:
        if (name := await leave_record(call, use, taken)) and isinstance(error, ProxyError):
            error.details["resume_id"] = name
        raise
    if call.outcome != "ok" and not response.prepared and (name := await leave_record(call, use, taken)):
        response.headers[RESUME_HEADER] = name
    return response


async def leave_record(call: Call, use: ToolUse, taken: Item | None) -> str | None:
    with suppress(ProxyError):  # The failure itself is what the caller must hear of.
        if use.resumed and taken:
            return await _put_back(call, use, use.resumed.id, use.resumed.snapshot.resumes_left, taken)
        if call.outcome not in ("failed", "unknown") or not use.tool.settings.resumes:
            return None
        # A repeat of a stored failure leads to the same record, and so to one more try at most.
        name = new_id("res", use.entry.id if use.entry else "")
        if use.served_from:
            return name if await call.runtime.shelf.get("resume", name, caller_digest(call)) else None
        await _put(call, use, name, use.tool.settings.resumes, time.time() + KEPT_FOR)
        return name
    return None


async def _put_back(call: Call, use: ToolUse, name: str, left: int, taken: Item) -> str | None:
    if call.outcome == "ok":
        return None
    if call.was_attempted or use.served_from:
        await _put(call, use, name, left - 1, taken.expires_at)
        return name if left > 1 else None
    await call.runtime.shelf.put("resume", name, caller_digest(call), taken)
    return name


async def _put(call: Call, use: ToolUse, name: str, left: int, expires_at: float) -> None:
    was_in_doubt = use.resumed is not None and use.resumed.snapshot.may_have_run
    snapshot = Snapshot(
        use.tool.key,
        use.arguments,
        key=use.upstream_key,
        flags=sorted(call.taint.flags),
        findings=sorted(call.taint.findings),
        flag_sources=call.taint.stored_sources(),
        proposed_by=call.proposed_by,
        resumes_left=left,
        may_have_run=was_in_doubt or effects.may_have_run(call, use),
        is_repeatable=use.is_repeatable
        and not was_in_doubt
        and (use.resumed is None or use.resumed.is_a_repeat),
    )
    await call.runtime.shelf.put(
        "resume", name, caller_digest(call), Item(snapshot.packed(), expires_at, call.agent)
    )


async def note_unattended(call: Call, use: ToolUse, name: str) -> None:
    """A resumption was sent with its caller gone. Its repeat gets the ending, and counts as the try."""
    with suppress(ProxyError):
        shelf, caller = call.runtime.shelf, caller_digest(call)
        if effects.may_have_run(call, use) and (thing := await shelf.get("resume", name, caller)):
            snapshot = Snapshot.unpack(thing.value)
            snapshot.may_have_run = True
            await shelf.put("resume", name, caller, thing._replace(value=snapshot.packed()))

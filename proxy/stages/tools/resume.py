"""A failed call leaves a record, from which its own caller can try again."""

import hashlib
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from aiohttp import web

from proxy.call import Call, ToolUse
from proxy.refusals import RESUME_HEADER, Refusal
from proxy.stages.ownership import caller_digest
from proxy.stages.tools.prepare import no_such_failure
from proxy.state.shelf import Thing
from proxy.tools.snapshot import Snapshot

KEPT_FOR = 1800.0


async def resumable(
    call: Call, use: ToolUse, run: Callable[[], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    taken = None
    if use.resumed:  # Off the shelf while it runs, so that nobody resumes it twice at once.
        taken = call.runtime.shelf.take("resume", use.resumed.id, caller_digest(call))
        if taken is None:
            raise no_such_failure()
    try:
        response = await run()
    except BaseException as error:
        if (name := leave_record(call, use, taken)) and isinstance(error, Refusal):
            error.details["resume_id"] = name
        raise
    if call.outcome != "ok" and not response.prepared and (name := leave_record(call, use, taken)):
        response.headers[RESUME_HEADER] = name
    return response


def leave_record(call: Call, use: ToolUse, taken: Thing | None) -> str | None:
    with suppress(Refusal):  # The failure itself is what the caller must hear of.
        if use.resumed and taken:
            return _put_back(call, use, use.resumed.id, use.resumed.snapshot.resumes_left, taken)
        if call.outcome not in ("failed", "unknown") or not use.tool.settings.resumes:
            return None
        # A repeat of a stored failure leads to the same record, and so to one more try at most.
        name = (
            "res_" + hashlib.sha256(use.entry.id.encode() if use.entry else os.urandom(16)).hexdigest()[:32]
        )
        if use.served_from:
            return name if call.runtime.shelf.get("resume", name, caller_digest(call)) else None
        _put(call, use, name, use.tool.settings.resumes, time.time() + KEPT_FOR)
        return name
    return None


def _put_back(call: Call, use: ToolUse, name: str, left: int, taken: Thing) -> str | None:
    if call.outcome == "ok":
        return None
    if call.was_attempted or use.served_from:
        _put(call, use, name, left - 1, taken.expires_at)
        return name if left > 1 else None
    call.runtime.shelf.put("resume", name, caller_digest(call), taken)
    return name


def _put(call: Call, use: ToolUse, name: str, left: int, expires_at: float) -> None:
    is_in_doubt = call.outcome == "unknown" or (call.is_sent and not use.status) or use.has_acted
    may_have_run = bool(use.resumed and use.resumed.snapshot.may_have_run) or is_in_doubt
    snapshot = Snapshot(
        use.tool.key,
        use.arguments,
        key=use.upstream_key,
        resumes_left=left,
        may_have_run=may_have_run and not use.tool.is_idempotent,
    )
    call.runtime.shelf.put("resume", name, caller_digest(call), Thing(snapshot.packed(), expires_at))

"""A write that repeats a recent one, without a key to say whether that is meant."""

import asyncio
import logging
import time
from contextlib import suppress
from typing import NamedTuple

from proxy.call import Call, ToolUse
from proxy.refusals import Refusal
from proxy.stages.authorize import authorize
from proxy.stages.caller import caller_digest
from proxy.stages.tools import stored

log = logging.getLogger(__name__)

_QUICK = 1.0
"""After a slower call, the window starts again from its end."""


class Mark(NamedTuple):
    name: int
    until: float | None
    """None for a duplicate, which did not set it."""


async def look_for(call: Call, use: ToolUse) -> Mark | None:
    """Policy is asked again about a repeat, with the flag `duplicate`."""
    runtime = call.runtime
    window = runtime.config.idempotency.duplicate_window
    # The runner's keys say nothing of what its caller meant.
    if not window or (use.key and not call.inner) or call.needs_approval:
        return None
    # Sixty bits make a row's own id. A collision would only ask for an approval that was not needed.
    name = int(caller_digest(call)[:15], 16) ^ int(stored.identity_of(call, use, as_resumed=False)[:15], 16)
    await asyncio.sleep(0)  # Marks are written back to back, as requests are in `Client.write_soon`.
    try:
        if until := await runtime.shelf.begin_write(name, window):
            return Mark(name, until)
    except Refusal:
        if runtime.config.state.outage.duplicates == "refuse":
            raise
        return None
    if use.resumed and not use.resumed.is_edited and not use.resumed.is_a_repeat:
        await runtime.shelf.keep_mark(name, window)  # The mark is that of the failure which it resumes.
        return None
    runtime.metrics.duplicates[call.agent, use.tool.name] += 1
    log.warning("%s repeats a recent call of agent '%s' to '%s'.", call.id, call.agent, use.tool.name)
    use.flags = ["duplicate"]
    await authorize(call)
    if (
        call.needs_approval
    ):  # Else it could be sent unasked once the window had passed, and again if approved.
        await runtime.shelf.keep_mark(name, runtime.config.approvals.expires + window)
    return Mark(name, None)


async def settle(call: Call, use: ToolUse, mark: Mark) -> None:
    window = call.runtime.config.idempotency.duplicate_window
    with suppress(Refusal):
        shelf = call.runtime.shelf
        if mark.until is None:
            if call.is_sent or use.served_from or (use.entry and use.entry.state == "rejected"):
                await shelf.keep_mark(mark.name, window)
            return
        use.is_repeatable = not call.is_sent or use.is_unfinished or 400 <= use.status < 500
        is_slow = time.monotonic() - call.started > _QUICK
        await shelf.end_write(mark.name, mark.until, 0 if use.is_repeatable else window if is_slow else None)

"""A write that repeats a recent one, without a key to say whether that is meant."""

import logging
import time
from contextlib import suppress
from typing import NamedTuple

from proxy.call import Call, ToolUse
from proxy.refusals import Refusal
from proxy.stages.authorize import authorize
from proxy.stages.ownership import caller_digest
from proxy.stages.tools import stored

log = logging.getLogger(__name__)

_QUICK = 1.0
"""After a slower call, the window starts again from its end."""


class Mark(NamedTuple):
    name: str
    is_first: bool


async def look_for(call: Call, use: ToolUse) -> Mark | None:
    """Policy is asked again about a repeat, with the flag `duplicate`."""
    runtime = call.runtime
    window = runtime.config.idempotency.duplicate_window
    if not window or use.key or use.resumed or call.needs_approval:
        return None
    name = caller_digest(call)[:32] + stored.identity_of(call, use)[:32]
    if runtime.shelf.mark_write(name, window):
        return Mark(name, is_first=True)
    runtime.metrics.duplicates[call.agent, use.tool.name] += 1
    log.warning("%s repeats a recent call of agent '%s' to '%s'.", call.id, call.agent, use.tool.name)
    use.flags = ["duplicate"]
    await authorize(call)
    if (
        call.needs_approval
    ):  # Else it could be sent unasked once the window had passed, and again if approved.
        runtime.shelf.keep_mark(name, runtime.config.approvals.expires + window)
    return Mark(name, is_first=False)


def settle(call: Call, use: ToolUse, mark: Mark) -> None:
    window = call.runtime.config.idempotency.duplicate_window
    with suppress(Refusal):
        if not mark.is_first:
            if call.is_sent or use.served_from or (use.entry and use.entry.state == "rejected"):
                call.runtime.shelf.keep_mark(mark.name, window)
        elif not call.is_sent or use.is_unfinished or 400 <= use.status < 500:
            call.runtime.shelf.keep_mark(mark.name, 0)
        elif time.monotonic() - call.started > _QUICK:
            call.runtime.shelf.keep_mark(mark.name, window)

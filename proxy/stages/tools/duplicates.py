"""A write that repeats a recent one, without a key to say whether that is meant.

The window runs from the last identical write that was sent. A refused or held repeat does not move it.
"""

import asyncio
import logging
import time
from contextlib import suppress
from typing import NamedTuple

from proxy.call import Call, ToolUse
from proxy.errors import ProxyError
from proxy.features.approvals.store.base import Entry
from proxy.stages.authorize import authorize
from proxy.stages.caller import caller_digest
from proxy.stages.tools import effects, stored
from proxy.storage.ttl_store import Item

log = logging.getLogger(__name__)

_QUICK = 1.0
"""After a slower call, the window starts again from its end."""
_EXPIRED_BY = "sidegate"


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
    name = _mark_name(call, use)
    await asyncio.sleep(0)  # Marks are written back to back, as requests are in `Client.write_soon`.
    try:
        if until := await _begin(call, name, window):
            return Mark(name, until)
    except ProxyError:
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
    return Mark(name, None)


def _mark_name(call: Call, use: ToolUse) -> int:
    """Returns the name that identical calls share, whether or not they resume a failed one."""
    return _name_of(call, stored.identity_of(call, use, as_resumed=False))


def _name_of(call: Call, identity: str) -> int:
    """Sixty bits make a row's own id. A collision would only ask for an approval that was not needed."""
    return int(caller_digest(call)[:15], 16) ^ int(identity[:15], 16)


async def _begin(call: Call, name: int, window: float) -> float | None:
    """Marks this write as recently sent, and returns when the mark expires. Returns None for a duplicate."""
    shelf, is_free = call.runtime.shelf, False
    if (until := await shelf.begin_write(name, window)) is None:
        return None
    try:
        is_free = await _release_held_repeat(call, name)
    finally:
        if not is_free:
            await shelf.end_write(name, until, 0)
    return until if is_free else None


async def _release_held_repeat(call: Call, name: int) -> bool:
    """Returns whether a write may be sent although an earlier repeat of it was held.

    An approval that is still pending expires, or the write would run again when it is given. One that
    a person has decided stands until its caller has learnt the ending.
    """
    runtime, caller = call.runtime, caller_digest(call)
    if (held := await runtime.shelf.get("held", str(name), caller)) is None:
        return True
    entry = await runtime.ledger.get(held.value.decode())
    if entry and entry.state == "pending":
        retry = await runtime.shelf.get("held", f"{name}:retry", caller)
        if retry and retry.value == held.value:
            return False
        if not await runtime.ledger.decide(entry.id, "expired", _EXPIRED_BY, "An identical call was sent."):
            return False
        runtime.note_approval(entry.id, "expired", call=call.id)
    elif entry and entry.state != "expired":
        return False
    await runtime.shelf.take("held", str(name), caller)
    return True


async def note_held(call: Call, use: ToolUse, entry: Entry) -> None:
    """Remembers the approval that a repeat waits for, since that may outlast the window."""
    if "duplicate" in use.flags and entry.state == "pending":
        config, name = call.runtime.config, _mark_name(call, use)
        until = time.time() + config.approvals.expires + config.idempotency.duplicate_window
        await call.runtime.shelf.put(
            "held", str(name), caller_digest(call), Item(entry.id.encode(), until, call.agent)
        )


async def note_reported(call: Call, use: ToolUse, entry: Entry) -> None:
    """For a caller that asked about an approval by its id."""
    with suppress(ProxyError):
        await _note_ending(call, use, _name_of(call, entry.fingerprint))


async def note_already_made(call: Call, use: ToolUse) -> None:
    """Notes that an anonymous caller was told that its approved repeat ran, which is all that it learns."""
    with suppress(ProxyError):
        await _start_last_window(call, _mark_name(call, use))


async def _note_ending(call: Call, use: ToolUse, name: int) -> None:
    if use.entry and (call.is_sent or use.served_from or use.entry.state == "rejected"):
        await _start_last_window(call, name)


async def _start_last_window(call: Call, name: int) -> None:
    """Starts a window when a caller first learns how its held repeat ended."""
    shelf, window = call.runtime.shelf, call.runtime.config.idempotency.duplicate_window
    if await shelf.take("held", str(name), caller_digest(call)):
        await shelf.keep_mark(name, window)


async def settle(call: Call, use: ToolUse, mark: Mark) -> None:
    shelf, window = call.runtime.shelf, call.runtime.config.idempotency.duplicate_window
    with suppress(ProxyError):
        if mark.until is None:
            if call.is_sent:
                await shelf.keep_mark(mark.name, window)
            await _note_ending(call, use, mark.name)
            return
        is_refused = use.status >= 400 and effects.is_declined(use)
        use.is_repeatable = not call.is_sent or use.is_unfinished or is_refused
        is_slow = time.monotonic() - call.started > _QUICK
        try:
            if is_slow and not use.is_repeatable:
                await _keep_retry_held(call, mark.name)
        finally:
            seconds = 0 if use.is_repeatable else window if is_slow else None
            await shelf.end_write(mark.name, mark.until, seconds)


async def _keep_retry_held(call: Call, name: int) -> None:
    """Leaves it to a person if a repeat came while this slow write ran: its caller gave up, and retried."""
    shelf, caller = call.runtime.shelf, caller_digest(call)
    if held := await shelf.get("held", str(name), caller):
        await shelf.put("held", f"{name}:retry", caller, held)

"""A call with a key or an approval is sent by whoever claims it in the ledger. The others get its result."""

import asyncio
import time
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from aiohttp import web

from adapters import json_text
from proxy.call import Attempt, Call, ToolUse
from proxy.errors import ProxyError
from proxy.features.approvals.store.base import Entry
from proxy.stages import refuse
from proxy.stages.caller import caller_digest
from proxy.stages.reserve import admit_unsent
from proxy.stages.tools import approvals, duplicates, retries, stored, waiting
from proxy.stages.tools.present import present
from proxy.tools.snapshot import pack_result, unpack_result

RETRY_UNATTENDED_IN = 10.0
_ENDED = ("done", "refused", "unknown", "rejected", "expired")
T = TypeVar("T")


async def at_most_once(call: Call, use: ToolUse, attempt: Attempt) -> web.StreamResponse:
    if not use.key and not call.needs_approval:
        return await attempt(call)
    if call.needs_approval and not await approvals.can_be_given(call, use):
        if (entry := await _sent_under_its_key(call, use)) is None:
            raise approvals.no_approver(call, use)
        await admit_unsent(call)
    else:
        await admit_unsent(call)
        entry = await _open(call, use)
    with call.runtime.ledger.waited_for(entry.id):
        return await _follow(call, use, entry, attempt)


async def report(call: Call, use: ToolUse, entry: Entry) -> web.StreamResponse:
    """Asking about a held call never sends it."""
    return await _follow(call, use, entry, None)


async def _sent_under_its_key(call: Call, use: ToolUse) -> Entry | None:
    """Returns the entry of this very call if it has been sent. Its result needs nobody's approval."""
    ledger, retention = call.runtime.ledger, call.runtime.config.idempotency.retention
    draft = Entry("keyed", caller_digest(call), use.key, stored.identity_of(call, use), agent=call.agent)
    if not (use.key and await ledger.has_sent(draft)):
        return None
    entry, _ = await ledger.open(draft, expires=retention, keep_for=retention, rejoin=0)
    is_sent = entry.state in ("running", "done", "unknown") and entry.fingerprint == draft.fingerprint
    return entry if is_sent else None


async def _open(call: Call, use: ToolUse) -> Entry:
    keeping = call.runtime.config.idempotency
    draft = Entry("keyed", caller_digest(call), use.key, stored.identity_of(call, use), agent=call.agent)
    if call.needs_approval:
        # At a mount, code that was told of a failure must not find later that the call went through.
        is_detached = bool(call.own_door) and not stored.own_keys(call)
        # Memory may have changed since, so the same call is no repeat once its result was given.
        rejoin = keeping.duplicate_window if call.user.id and not use.tool.is_built_in else 0.0
        entry = await approvals.request(
            call, use, draft._replace(kind="call", is_detached=is_detached), rejoin
        )
        await duplicates.note_held(call, use, entry)
    else:
        ledger = call.runtime.ledger
        entry, _ = await ledger.open(draft, expires=keeping.retention, keep_for=keeping.retention, rejoin=0)
    if entry.fingerprint != draft.fingerprint:
        raise ProxyError("IDEMPOTENCY_CONFLICT", "This Idempotency-Key was used for another call.")
    if entry.state == "done" and not use.key and not call.user.id:  # Anonymous users are not one person.
        refusal = ProxyError(
            "IDEMPOTENCY_CONFLICT", "An identical call was approved, and has already been made."
        )
        refusal.suggestion = "Do not repeat it. Its caller finds the result under the approval's id."
        await duplicates.note_already_made(call, use)
        raise refusal
    return entry


async def _follow(call: Call, use: ToolUse, entry: Entry, attempt: Attempt | None) -> web.StreamResponse:
    ledger = call.runtime.ledger
    deadline = time.monotonic() + call.patience
    while entry.state not in _ENDED:
        use.entry = entry
        if entry.state == "ready" and attempt:
            response = await _uninterrupted(call, send_once(call, use, entry, attempt))
            if response is not None:
                return response
        elif entry.state == "running" and attempt:
            with call.waiting():
                await ledger.watcher.wait({entry.id: entry.state})
        else:
            is_coming = attempt or entry.state == "running" or (entry.state == "ready" and entry.is_detached)
            if not is_coming or not await waiting.for_change(call, entry, deadline):
                raise waiting.pending(call, entry)
        entry = await ledger.get(entry.id) or entry._replace(state="expired")
    use.entry = entry
    return await _repeat_ending(call, use, entry)


async def _uninterrupted(call: Call, work: Coroutine[Any, Any, T]) -> T:
    """A caller that hangs up will ask again, and should then get a result and not a doubt."""
    task = asyncio.create_task(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        call.is_attended = False
        try:
            await task  # A second cancellation, at the end of a drain, does reach it.
        except Exception as error:
            call.refusal = refuse.blame(call, error)
        raise


async def send_once(call: Call, use: ToolUse, entry: Entry, attempt: Attempt) -> web.StreamResponse | None:
    """None if another has claimed it."""
    ledger, refusal = call.runtime.ledger, None
    if not await ledger.claim(entry.id):
        return None
    use.entry, use.is_claimed, use.is_read_whole = entry, True, True
    try:
        if entry.kind == "call":
            await approvals.take_snapshot(call, use, entry)
        return await attempt(call)
    except ProxyError as error:
        refusal = error
        raise
    finally:
        with suppress(ProxyError):  # Then its lease runs out, and the outcome is unknown to those who ask.
            if _may_be_sent_again(call, use, entry, refusal):
                use.is_repeatable = True
                is_left_alone = entry.is_detached and not call.is_attended
                await ledger.release(entry.id, retry_in=RETRY_UNATTENDED_IN if is_left_alone else None)
            else:
                outcome = (
                    "refused"
                    if not call.is_sent
                    else "unknown"
                    if call.outcome == "abandoned"
                    else call.outcome
                )
                await ledger.finish(entry.id, _ending(use, refusal), outcome, is_delivered=call.is_attended)


def _may_be_sent_again(call: Call, use: ToolUse, entry: Entry, refusal: ProxyError | None) -> bool:
    if not call.is_sent:
        return refusal is None or refusal.code not in ("DENIED", "INVALID_ARGUMENTS")
    if use.is_unfinished or use.status == 429 or (use.status == 401 and call.is_attended):
        return True
    if entry.kind == "keyed" and use.tool.is_built_in and use.tool.settings.permission == "read_only":
        return True  # It is read again, because a stored result would outlive an erasure.
    is_harmless = entry.kind == "keyed" and use.tool.is_idempotent
    return is_harmless and (use.result is None or retries.may_pass(use, refusal))


def _ending(use: ToolUse, refusal: ProxyError | None) -> bytes | None:
    if use.result:
        return pack_result(use.result)
    if refusal is None or refusal.code == "OUTCOME_UNKNOWN":
        return None
    return json_text.dump({"code": refusal.code, "message": refusal.message, "reasons": refusal.reasons})


async def _repeat_ending(call: Call, use: ToolUse, entry: Entry) -> web.StreamResponse:
    ledger = call.runtime.ledger
    ending = await ledger.ending(entry.id)
    await ledger.note_delivered(entry.id)
    if entry.state in ("rejected", "expired"):
        raise waiting.refusal_of(entry, waiting.flags_of(call))
    use.served_from = "stored"
    if ending is None:
        message = "This call was sent, but no answer was recorded. The action may or may not have happened."
        raise refuse.ended(call, ProxyError("OUTCOME_UNKNOWN", message), "unknown")
    if ending.startswith(b"{"):
        refusal = ProxyError(**json_text.parse_object(ending), retryable=False)
        refusal.is_from_policy = refusal.code == "DENIED"  # It may be, and then its reason is a rule's.
        if entry.state == "refused":
            refusal.message = f"It was approved, and then refused: {refusal.message}"
        raise refusal
    return await present(call, use, unpack_result(ending))

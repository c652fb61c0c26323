"""Waiting for a person, and what the caller is told when they have not said yes."""

import time
from collections.abc import Awaitable, Callable

from proxy.call import Call
from proxy.errors import ProxyError
from proxy.features.approvals.store.base import Entry, timestamp

Meanwhile = Callable[[], Awaitable[None]]
_MEANWHILE_EVERY = 0.25


async def for_change(call: Call, entry: Entry, deadline: float, meanwhile: Meanwhile | None = None) -> bool:
    """Waits until the entry is worth reading again. Returns False if it was already time to give up."""
    watcher, draining = call.runtime.ledger.watcher, call.runtime.draining
    if time.monotonic() >= deadline or draining.is_set():
        return False
    while (left := deadline - time.monotonic()) > 0 and not draining.is_set():
        with call.waiting():
            seconds = min(left, _MEANWHILE_EVERY) if meanwhile else left
            if await watcher.wait({entry.id: entry.state}, seconds, draining):
                break
        if meanwhile:
            await meanwhile()
    return True


async def for_decision(
    call: Call, entry: Entry, deadline: float, meanwhile: Meanwhile | None = None
) -> Entry:
    """The entry once it is decided, or still pending when it is time to give up."""
    ledger = call.runtime.ledger
    with call.model_not_to_blame():
        while entry.state == "pending" and await for_change(call, entry, deadline, meanwhile):
            entry = await ledger.get(entry.id) or entry._replace(state="expired")
    return entry


def pending(call: Call, entry: Entry) -> ProxyError:
    message = {
        "pending": f"A person must approve this call first, so it has not been made (approval {entry.id}).",
        "ready": "It is approved, and "
        + ("will be sent shortly." if entry.is_detached else "is made when the identical call is repeated."),
    }.get(entry.state, "It is approved, and running.")
    refusal = ProxyError("APPROVAL_PENDING", message + flags_of(call))
    if entry.is_detached and not call.user.id and not entry.key:
        refusal.suggestion = (
            f"Do not repeat it: it is sent on approval. Its result will be at /approvals/{entry.id}."
        )
    return with_details(refusal, entry)


def with_details(refusal: ProxyError, entry: Entry) -> ProxyError:
    refusal.details = {
        "approval_id": entry.id,
        "state": entry.shown_state,
        "expires_at": timestamp(entry.expires_at),
    }
    return refusal


def refusal_of(entry: Entry, flags: str = "") -> ProxyError:
    if entry.state != "rejected":
        return expired(flags)
    what = "stopped this session" if entry.kind == "session" else "rejected this call"
    reason = f" The reason given: {entry.reason}" if entry.reason else ""
    return ProxyError.denied("approval", "APPROVAL_REJECTED", f"A person {what}.{flags}{reason}")


def expired(flags: str = "") -> ProxyError:
    message = f"The approval expired, and the call was not sent.{flags}"
    return ProxyError.denied("approval", "APPROVAL_EXPIRED", message)


def flags_of(call: Call) -> str:
    """Returns the sentences that say where a held call's flags came from, after a space."""
    return f" {call.taint.explanation(call.id)}" if call.taint.flags else ""

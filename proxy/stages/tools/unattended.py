"""An approved call whose caller no longer waits."""

from functools import partial

from multidict import CIMultiDict

from proxy.call import Attempt, Call, ToolUse
from proxy.features.approvals.store.base import Entry
from proxy.http.headers import RequestHeaders
from proxy.identity.caller import ClientContext, User
from proxy.stages.tools import doors, once, resume, retries
from proxy.tools.snapshot import Snapshot


def restore(call: Call, entry: Entry) -> ToolUse:
    """Stands in for the stages that read a request. Who the user is now is decided with the new judgement."""
    snapshot = Snapshot.unpack(entry.snapshot)
    call.own_door, call.headers = "approvals", RequestHeaders(CIMultiDict(), [], {})
    call.agent, call.stated, call.traceparent = (
        snapshot.agent,
        ClientContext(**snapshot.stated),
        snapshot.traceparent,
    )
    call.user = User(
        snapshot.user,
        snapshot.tenant,
        trusted=snapshot.is_trusted,
        verified=snapshot.claims is not None,
        claims=snapshot.claims or {},
    )
    call.approved_in_session = snapshot.mcp_session
    call.use = use = ToolUse(call.runtime.catalog.named(snapshot.tool), snapshot.arguments)
    use.entry = entry
    doors.aim(call, use)
    call.is_parsed = call.is_counted = True
    call.counted_at = None
    return use


async def send(call: Call, use: ToolUse, entry: Entry, attempt: Attempt) -> None:
    try:
        await once.send_once(call, use, entry, partial(retries.with_retries, use, attempt))
    finally:
        if call.is_sent and use.status != 429:  # Else it is still approved, and will be tried again.
            if resumed := Snapshot.unpack(entry.snapshot).resumes:
                await resume.note_unattended(call, use, resumed)
            else:
                await resume.leave_record(call, use, None)

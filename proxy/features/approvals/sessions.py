"""The approval that lets a runaway session go on."""

from dataclasses import dataclass

from adapters.json_text import JsonObject
from proxy.core.flow import Flow
from proxy.core.ports import SessionApproval
from proxy.errors import ProxyError
from proxy.features.approvals.approvals import Approvals
from proxy.features.approvals.errors import denial_of, with_details
from proxy.features.approvals.store.base import Entry
from proxy.tools.snapshot import Snapshot


@dataclass
class _SessionApproval:
    approvals: Approvals
    flow: Flow
    entry: Entry
    id: str
    is_new: bool

    async def wait(self) -> None:
        session_status(
            await self.approvals.wait_for_decision(
                self.flow, self.entry, self.approvals.deadline_for(self.flow)
            )
        )

    async def use_up(self) -> None:
        await self.approvals.ledger.use_up(self.id, b"")


async def open_session_approval(
    approvals: Approvals, flow: Flow, name: str, progress: JsonObject
) -> SessionApproval:
    assert flow.ingress is not None
    agent, user, context, _ = flow.caller
    snapshot = Snapshot(
        "",
        {},
        flow.id,
        agent=agent,
        user=user.id,
        tenant=user.tenant,
        claims={} if user.verified else None,
        stated={"session": context.session},
        flags=["runaway"],
        door=flow.ingress.name,
        progress=progress,
    )
    draft, expires = Entry("session", flow.caller.header_digest, None, name), approvals.settings.expires
    entry, is_new = await approvals.open(
        flow, snapshot, draft, keep_for=expires, rejoin=expires, runaway=progress["reached"]
    )
    return _SessionApproval(approvals, flow, entry, entry.id, is_new)


def session_status(entry: Entry) -> JsonObject:
    """Returns the status of an approval that was given, and raises the error of any other."""
    if entry.state == "pending":
        reached = (Snapshot.unpack(entry.snapshot).progress or {})["reached"]
        message = (
            f"This session has reached its limit of {' and '.join(reached)}, "
            f"so a person must let it go on (approval {entry.id})."
        )
        raise with_details(ProxyError("APPROVAL_PENDING", message), entry)
    if entry.state in ("rejected", "expired"):
        raise denial_of(entry)
    return {"approval_id": entry.id, "state": "approved"}

"""Holds a change to the tool registry for approval, and applies it once it is approved."""

from proxy.admin_support import api
from proxy.admin_support.access import Access
from proxy.admin_support.api import Process
from proxy.admin_support.tool_changes import apply_change, changing, checked_tool
from proxy.config import overlay
from proxy.config.schema import Config, Tool
from proxy.errors import ProxyError
from proxy.features.approvals.errors import with_details
from proxy.features.approvals.feature import ApprovalFeature
from proxy.features.approvals.store.base import Entry, Ledger
from proxy.tools.snapshot import Snapshot, fingerprint


async def request_approval(
    process: Process, access: Access, config: Config, name: str, tool: Tool, reasons: list[str]
) -> None:
    """Asks for approval of a change to a tool, and raises APPROVAL_PENDING or ALREADY_DECIDED.

    It returns only if an identical request was approved and never applied, after applying that.
    """
    generation, expires = process.generation, config.approvals.expires
    api.require_audit(generation)
    before, descriptor = overlay.digest_of(config.tools.get(name)), overlay.as_written(tool)
    snapshot = Snapshot(
        name, descriptor, tool_digest=before, user=access.operator.name, flags=reasons, door="admin"
    )
    snapshot.tenant = access.tenant
    draft = Entry(
        "change",
        fingerprint(access.tenant, access.operator.name) if access.tenant else access.operator.name,
        None,
        fingerprint(name, descriptor, before),
        snapshot.packed(),
        summary=snapshot.summary(),
        tenant=access.tenant or "",
    )
    entry, is_new = await generation.storage.get(Ledger).open(
        draft, expires=expires, keep_for=expires, rejoin=0
    )
    if is_new:
        who = {"by": access.operator.name, "tenant": generation.audit.recorded_name(access.tenant)}
        generation.feature(ApprovalFeature).approvals.record_step(
            entry.id, "requested", **who, name=name, descriptor=descriptor
        )
    if entry.state == "ready":
        return await apply_approved(process, entry)
    if entry.state != "pending":
        await generation.storage.get(Ledger).note_delivered(entry.id)
        raise ProxyError("ALREADY_DECIDED", f"This change is {entry.shown_state}. Send it again to ask anew.")
    why = "This change" if access.tenant else "This widens access, so it"
    refusal = ProxyError("APPROVAL_PENDING", f"{why} waits for approval: {'; '.join(reasons)}.")
    raise with_details(refusal, entry)


async def apply_approved(process: Process, entry: Entry) -> None:
    """Applies an approved change once, unless the tool has changed since it was requested."""
    ledger, snapshot = process.generation.storage.get(Ledger), Snapshot.unpack(entry.snapshot)
    async with changing(process):
        if not await ledger.claim(entry.id):
            return
        outcome = "refused"
        try:
            if overlay.digest_of(process.generation.config.tools.get(snapshot.tool)) != snapshot.tool_digest:
                raise ProxyError.denied(
                    "action", "TOOL_CHANGED", "The tool has changed since this was asked for."
                )
            tool = await checked_tool(process, snapshot.tool, snapshot.arguments)
            await apply_change(
                process,
                snapshot.tool,
                tool,
                by=snapshot.user,
                approved_by=entry.decided_by,
                approval_id=entry.id,
            )
            outcome = "ok"
        finally:
            await ledger.finish(entry.id, b"", outcome, is_delivered=True)

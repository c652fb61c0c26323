"""Says whether the approval that a call has is still the one that policy asks for."""

from dataclasses import replace

from adapters.json_text import JsonObject
from proxy.core.flow import Flow
from proxy.detection import sensitive
from proxy.features.approvals.errors import no_approver_error, shown_message
from proxy.features.approvals.signatures import Signatures
from proxy.features.approvals.store.base import Entry
from proxy.policy.confirmations import ADMINS, approvers_needed, unmet
from proxy.policy.decision import Decision
from proxy.reporting.secret_arguments import marks_of
from proxy.tools.catalog import Tool
from proxy.tools.snapshot import Snapshot


def stored_reasons(flow: Flow, tool: Tool, given: JsonObject, decision: Decision) -> list[JsonObject]:
    """Returns the decision's reasons as callers and approvers are shown them.

    A rule may quote what its caller never saw, such as a remembered result, so each is masked like a record.
    """
    marks = marks_of(flow, tool)
    return [
        each | {"message": shown_message(flow, sensitive.unquote(each["message"], given, *marks))}
        for each in decision.confirm_reasons
    ]


async def can_be_approved(flow: Flow, tool: Tool, decision: Decision) -> bool:
    """Returns whether there may be somebody for each approval that the decision needs."""
    needed = approvers_needed(decision.confirm_reasons, tool.settings.approvers)
    return await flow.plan.latest.approvals.can_approve(flow.caller, needed)


async def to_ask_again(
    flow: Flow, signatures: Signatures, entry: Entry, tool: Tool, decision: Decision
) -> Snapshot | None:
    """Returns the snapshot with policy's present reasons, if those need somebody who has not approved.

    The facts behind a reason, such as a running total, move while a call waits.
    """
    if not decision.confirm:
        return None
    snapshot, of_tool = Snapshot.unpack(entry.snapshot), tool.settings.approvers
    approved = approvers_needed(snapshot.confirm_reasons, of_tool)
    missing = unmet(approvers_needed(decision.confirm_reasons, of_tool), approved)
    # The signatures also have the groups that approved before the call last had to wait again.
    if not missing or not unmet(missing, (each.group for each in await signatures.of(entry))):
        return None
    if not await can_be_approved(flow, tool, decision):
        raise no_approver_error(flow, tool, decision)
    if approved == [ADMINS]:  # An approval that needs only an admin has no signature.
        await signatures.add(entry, approved, entry.decided_by or "", snapshot.agent)
    return replace(snapshot, confirm_reasons=stored_reasons(flow, tool, snapshot.arguments, decision))

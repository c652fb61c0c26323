"""Says whether the approval that a call has is still the one that policy asks for."""

from dataclasses import replace

from adapters.json_text import JsonObject
from proxy.core.flow import Flow
from proxy.detection import sensitive
from proxy.features.approvals.errors import no_approver_error
from proxy.features.approvals.signatures import Signatures
from proxy.features.approvals.store.base import Entry
from proxy.policy.confirmations import approvers_needed, unmet
from proxy.policy.decision import Decision
from proxy.reporting.secret_arguments import marks_of
from proxy.tools.catalog import Tool
from proxy.tools.snapshot import Snapshot

MAX_MESSAGE_LENGTH = 1000


def stored_reasons(flow: Flow, tool: Tool, given: JsonObject, decision: Decision) -> list[JsonObject]:
    """Returns the decision's reasons as approvers are shown them: bounded, and without secret arguments."""
    marks = marks_of(flow, tool)
    return [
        each | {"message": sensitive.unquote(each["message"], given, *marks)[:MAX_MESSAGE_LENGTH]}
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
    before, now = snapshot.confirm_reasons, decision.confirm_reasons
    is_named_by_rule = any("approvers" in each for each in before)
    if needed := approvers_needed(now, of_tool):
        # Without such a rule, the approval was given by the tool's own approvers or by an admin.
        missing = unmet(needed, [of_tool] if of_tool and not is_named_by_rule else [])
        is_enough = not missing or not unmet(missing, (each.group for each in await signatures.of(entry)))
    else:  # The people whom a rule named have answered for the reasons that they were shown.
        is_enough = not is_named_by_rule or {each["code"] for each in now} <= {
            each["code"] for each in before
        }
    if is_enough:
        return None
    if not await can_be_approved(flow, tool, decision):
        raise no_approver_error(flow, tool, decision)
    return replace(snapshot, confirm_reasons=stored_reasons(flow, tool, snapshot.arguments, decision))

"""Holds a model's tool call for approval inside the response, if the product runs the tool itself.

Such a call never reaches an endpoint, so this is the only place at which it can wait.
"""

import asyncio
import time
from contextlib import suppress

from adapters.connectors.contract import Result
from proxy.authorization.evaluate import evaluate
from proxy.core.attempt import ModelAttempt
from proxy.core.flow import Flow
from proxy.core.ports import ToolCallProposal
from proxy.core.request import ModelRequest
from proxy.errors import ProxyError
from proxy.features.approvals.approvals import Approvals
from proxy.features.approvals.errors import (
    denial_of,
    flag_sentences,
    no_approver_error,
    pending_error,
    shown_message,
)
from proxy.features.approvals.requirements import can_be_approved, to_ask_again
from proxy.features.approvals.snapshots import as_of_now, snapshot_of
from proxy.features.approvals.state import ApprovalState
from proxy.features.approvals.store.base import Entry
from proxy.policy.confirmations import approvers_needed, explanation_of, unmet
from proxy.policy.decision import Decision
from proxy.policy.inputs import Action
from proxy.storage.ownership_store import RETENTION
from proxy.storage.ttl_store import Item, TtlStore
from proxy.tools.catalog import Tool
from proxy.tools.snapshot import Snapshot, fingerprint, pack_result

HANDED_OVER = pack_result(Result(200, [], b'{"handed_to_the_product": true}'))


class Proposals:
    """The approvals of tool calls in models' responses."""

    def __init__(self, receipts: TtlStore, approvals: Approvals) -> None:
        self._receipts, self._approvals = receipts, approvals

    async def hold(self, flow: Flow, attempt: ModelAttempt, call: ToolCallProposal) -> None:
        """Returns once the call may go to the product, and otherwise raises. An approval is used once."""
        tool, caller = call.tool, flow.caller
        if tool.server and await _is_asked_at_its_endpoint(flow, call):  # Nobody approves one call twice.
            return
        if flow.line:  # One download could bring thousands, and would time out while they wait.
            why = shown_message(flow, explanation_of(call.evaluation.decision.confirm_reasons))
            message = f"It needs a person's approval, and nobody is asked about a batch's results. {why}"
            raise ProxyError.denied("approval", "APPROVAL_IN_BATCH", message)
        draft = Entry("proposal", caller.digest, None, fingerprint(tool.key, call.arguments))
        # The provider may store the call, and a receipt lets it be read back.
        receipt = fingerprint(draft.fingerprint, call.stored_id) if call.stored_id else None
        if (
            receipt
            and attempt.request.format.purpose != "generate"
            and await self._receipts.get("handed", receipt, caller.header_digest)
        ):
            return
        entry = await self._approved(flow, call, draft)
        tool, decision = await _authorize_again(
            flow, attempt.request, Snapshot.unpack(entry.snapshot), call.stored_id
        )
        if reopened := await to_ask_again(flow, self._approvals.signatures, entry, tool, decision):
            state = flow.state[ApprovalState]
            state.of_proposals = [*state.of_proposals[:-1], {"id": entry.id, "state": "pending"}]
            raise pending_error(flow, await self._approvals.reopen(flow, entry, reopened))
        if not await self._approvals.ledger.use_up(entry.id, HANDED_OVER):
            raise ProxyError.denied(
                "approval", "APPROVAL_USED", "Its approval was used by an identical call."
            )
        if receipt:
            await self._receipts.put(
                "handed", receipt, caller.header_digest, Item(b"", time.time() + RETENTION, caller.agent)
            )

    async def _approved(self, flow: Flow, call: ToolCallProposal, draft: Entry) -> Entry:
        """Asks a person, and returns the entry if they approve in time."""
        approvals, state, tool = self._approvals, flow.state[ApprovalState], call.tool
        if not await can_be_approved(flow, tool, decision := call.evaluation.decision):
            raise no_approver_error(flow, tool, decision)
        # If an earlier call in this response timed out, no approver is present, so this one does not wait.
        deadline = (
            0.0
            if any(each["state"] == "pending" for each in state.of_proposals)
            else approvals.deadline_for(flow)
        )
        entry = await approvals.request(
            flow, snapshot_of(flow, tool, call.arguments, decision), draft, is_idempotent=tool.is_idempotent
        )
        flow.facts.held_tool = tool
        try:
            entry = await approvals.wait_for_decision(flow, entry, deadline, call.while_waiting)
        except asyncio.CancelledError:
            if flow.stopped_by:
                with suppress(ProxyError):
                    await approvals.withdraw(entry.id, flow.stopped_by.message)
            raise
        finally:
            flow.facts.held_tool = None
            state.of_proposals = [*state.of_proposals, {"id": entry.id, "state": entry.state}]
        if entry.state == "pending":
            raise pending_error(flow, entry)
        if entry.state in ("rejected", "expired"):
            await approvals.ledger.note_delivered(entry.id)
            raise denial_of(entry, flag_sentences(flow))
        return entry


async def _is_asked_at_its_endpoint(flow: Flow, call: ToolCallProposal) -> bool:
    """Returns whether the call's execution will wait for the approvers that its proposal needs."""
    action = Action.of_tool(call.tool, "execute", call.arguments, call.evaluation.action.findings)
    here, there = call.evaluation.decision, (await evaluate(flow, action)).decision
    needed, asked = (approvers_needed(x.confirm_reasons, call.tool.settings.approvers) for x in (here, there))
    return there.confirm and not unmet(needed, asked)


async def _authorize_again(
    flow: Flow, request: ModelRequest, snapshot: Snapshot, stored_id: str
) -> tuple[Tool, Decision]:
    for on_waited in flow.hooks.on_waited:
        await on_waited(flow)
    tool, _, subject = await as_of_now(flow, snapshot, request.summary.history)
    findings = await flow.plan.redactor.kinds_in(flow, snapshot.arguments)
    decision = (
        await evaluate(
            flow,
            Action.of_tool(tool, "propose", snapshot.arguments, findings),
            subject,
            purpose="approved",
            stored_id=stored_id,
        )
    ).decision
    if not decision.allow:
        raise decision.refusal()
    for check_tool_call in flow.hooks.check_proposed_call:
        await check_tool_call(flow, tool, snapshot.arguments)
    return tool, decision

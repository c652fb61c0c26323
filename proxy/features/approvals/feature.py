"""Wraps each tool call so that it runs at most once, and only after approval if policy asks for that."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Self

from aiohttp import web

from adapters.json_text import JsonObject
from proxy.authorization.authorize import authorize
from proxy.config.approvers import HOW_TO_ADD_AN_ADMIN, has_admin
from proxy.core.attempt import ModelAttempt
from proxy.core.caller import Caller
from proxy.core.context import BuildContext, Live
from proxy.core.feature import Buffering, Feature, ToolHandler
from proxy.core.flow import Flow
from proxy.core.ingress import Ingress
from proxy.core.outcome import Outcome
from proxy.core.permit import Permit
from proxy.core.ports import ApprovalService, SessionApproval, ToolCallProposal
from proxy.core.record import Record
from proxy.core.request import ToolRequest
from proxy.errors import ProxyError
from proxy.features.approvals.approvals import Approvals
from proxy.features.approvals.duplicates import Duplicates
from proxy.features.approvals.endpoints import ApprovalIngress, ResumeIngress
from proxy.features.approvals.executions import Executions
from proxy.features.approvals.first_requests import FirstRequests
from proxy.features.approvals.maintenance import MaintenanceLoop
from proxy.features.approvals.proposals import Proposals
from proxy.features.approvals.resumes import Resumes
from proxy.features.approvals.sessions import open_session_approval
from proxy.features.approvals.state import ApprovalState, ResumedCall, StatusQuery
from proxy.forwarding.attempts import admit_unsent
from proxy.forwarding.user_credentials import keep_credential
from proxy.policy.confirmations import ADMINS, NOBODY, ApproverGroup
from proxy.storage.ttl_store import TtlStore

_NO_ADMIN = f"No approver is configured, so it is refused. {HOW_TO_ADD_AN_ADMIN}"


class ApprovalFeature(Feature, ApprovalService):
    """Holds tool calls for approval, sends each at most once, and implements `ApprovalService`."""

    holds_in_observe_mode = True  # Authorization has already waived policy's demand for approval.

    def __init__(self, context: BuildContext) -> None:
        self.context = context
        self.approvals = Approvals(context)
        self.ledger = self.approvals.ledger
        self._duplicates = Duplicates(context, self.approvals)
        self.resumes = Resumes(context.storage.get(TtlStore))
        self.executions = Executions(context.config.idempotency, self.approvals, self._duplicates)
        self._first_requests = FirstRequests(context, self.executions)
        self._proposals = Proposals(context.storage.get(TtlStore), self.approvals)
        self._has_own_admin = has_admin(context.config)

    @classmethod
    def build(cls, context: BuildContext, previous: Self | None) -> Self:
        return cls(context)

    async def prepare(self) -> None:
        await self.ledger.approvers.sync(self.context.config, self.context.storage.get(TtlStore))

    @classmethod
    async def run(cls, live: Live[Self]) -> None:
        await MaintenanceLoop(live).run()

    def endpoints(self) -> Mapping[str, Ingress]:
        return {"approvals": ApprovalIngress(self.ledger), "resume": ResumeIngress(self.resumes)}

    # Hooks

    async def around_tool(
        self, flow: Flow, permit: Permit[ToolRequest], proceed: ToolHandler
    ) -> web.StreamResponse:
        request = permit.request
        if not isinstance(request, StatusQuery):
            return await self.resumes.around(flow, request, partial(self._send, flow, permit, proceed))
        await admit_unsent(flow, permit)
        if request.entry.is_detached and request.entry.state in ("pending", "ready"):
            with suppress(ProxyError):  # A newer JWT lets the call wait for longer.
                await keep_credential(flow, request.upstream, request.entry.expires_at - time.time())
        try:
            return await self.resumes.around(
                flow, request, partial(self.executions.report, flow, permit, request.entry)
            )
        finally:
            await self._duplicates.note_reported(flow, request.entry)

    async def _send(
        self, flow: Flow, permit: Permit[ToolRequest], proceed: ToolHandler
    ) -> web.StreamResponse:
        mark = (
            await self._duplicates.look_for(flow, permit)
            if permit.request.tool.is_watched_for_duplicates
            else None
        )
        if mark and mark.is_duplicate:  # Policy is asked again, now with the flag `duplicate`.
            permit = await authorize(flow, permit.request)
        try:
            return await self.executions.at_most_once(flow, permit, proceed)
        finally:
            if mark:
                await self._duplicates.settle(flow, mark)

    def buffering(self, flow: Flow, permit: Permit[ToolRequest]) -> Buffering:
        return Buffering.ALWAYS if flow.facts.is_result_kept else Buffering.NONE

    async def on_proposal(self, flow: Flow, attempt: ModelAttempt, call: ToolCallProposal) -> None:
        if call.evaluation.decision.confirm:
            await self._proposals.hold(flow, attempt, call)

    def on_finish(self, flow: Flow, outcome: Outcome) -> None:
        self._first_requests.finish(flow)

    def on_tool_record(self, flow: Flow, record: Record) -> None:
        if (state := flow.state.get(ApprovalState)) and (entry := state.entry) and entry.kind != "keyed":
            record.trusted["approval_id"] = entry.id
            record.untrusted["decided_by"] = flow.plan.audit.recorded_name(entry.decided_by)
        if isinstance(flow.request, ResumedCall):
            record.trusted["resumes"] = flow.request.resume_id
        if flow.error and (resume_id := flow.error.details.get("resume_id")):
            record.trusted["resume_id"] = resume_id

    def on_record(self, flow: Flow, record: Record) -> None:
        if (state := flow.state.get(ApprovalState)) and state.of_proposals:
            record.trusted["approvals"] = state.of_proposals

    # The `ApprovalService` interface

    def has_admin(self) -> bool:
        return self._has_own_admin or self.ledger.approvers.has_admin(self.context.config)

    def knows_approver(self, caller: Caller, needed: Sequence[ApproverGroup] = (ADMINS,)) -> bool:
        return self.ledger.approvers.decides_everything or self._obstacle(caller, needed) is None

    def _obstacle(self, caller: Caller, needed: Sequence[ApproverGroup]) -> str | None:
        """Returns why one of these groups has nobody who could approve, or None if each may have somebody."""
        if NOBODY in needed:
            return "A rule names nobody as its approver, so it is refused."
        if ADMINS in needed and not self.has_admin():
            return _NO_ADMIN
        if not (named := [each for each in needed if each != ADMINS]):
            return None
        if any(not each.roles for each in named) and not (caller.user.id and caller.user.trusted):
            return (
                "Only the call's own user may approve this tool, and the call names no verified or trusted "
                "user. Name one, or add `roles` to its `approvers`."
            )
        # A sidecar without an admin of its own leaves signing in to the rest of its fleet.
        if self.context.config.admin.audience or (not self._has_own_admin and self.has_admin()):
            return None
        who = " and ".join(each.described() for each in named)
        return (
            f"It needs {who}. Approvers sign in with a JWT, so it is refused until `admin.audience` is set."
        )

    async def can_approve(self, caller: Caller, needed: Sequence[ApproverGroup] = (ADMINS,)) -> bool:
        if not self.knows_approver(caller, needed):  # Another sidecar may have started a moment ago.
            await self.prepare()
        return self.knows_approver(caller, needed)

    def no_approver(
        self, why: str, caller: Caller | None = None, needed: Sequence[ApproverGroup] = (ADMINS,)
    ) -> ProxyError:
        advice = (caller and self._obstacle(caller, needed)) or _NO_ADMIN
        return ProxyError.denied("approval", "NO_APPROVER", f"{why} {advice}")

    async def is_repeat(self, flow: Flow) -> bool:
        request, state = flow.request, flow.state[ApprovalState]
        if not isinstance(request, ToolRequest):
            return False
        if request.runs_the_tool and not state.has_looked_for_earlier:
            state.earlier = await self._first_requests.earlier_entry(flow, request)
            state.has_looked_for_earlier = True
        return state.is_repeat or not request.runs_the_tool

    async def request_for_session(self, flow: Flow, name: str, progress: JsonObject) -> SessionApproval:
        return await open_session_approval(self.approvals, flow, name, progress)


FEATURE = ApprovalFeature

"""Stores a call for its approval, and authorizes it again once a person has approved it."""

from dataclasses import replace
from typing import NamedTuple

from adapters.formats.contract import History
from adapters.json_text import JsonObject
from proxy.authorization.authorize import authorize_again
from proxy.core.flow import Flow
from proxy.core.permit import Permit
from proxy.core.request import ToolRequest
from proxy.core.taint import Taint
from proxy.errors import ProxyError
from proxy.features.approvals.requirements import stored_reasons
from proxy.features.approvals.state import ResumedCall
from proxy.forwarding.tools.requests import as_it_came, upstream_of, with_arguments
from proxy.identity.caller import ClientContext, User
from proxy.policy.decision import Decision
from proxy.reporting.secret_arguments import marks_of
from proxy.tools import arguments
from proxy.tools.catalog import Tool
from proxy.tools.snapshot import Snapshot

_STATED = ("tenant", "session", "task", "intent", "labels")


def snapshot_of(flow: Flow, tool: Tool, given: JsonObject, decision: Decision) -> Snapshot:
    """Returns all that is needed to authorize a call again after its caller has gone."""
    assert flow.ingress is not None
    (agent, user, context, _), facts, approvers = flow.caller, flow.facts, tool.settings.approvers
    return Snapshot(
        tool=tool.key,
        arguments=given,
        request_id=flow.id,
        tool_digest=tool.digest,
        agent=agent,
        user=user.id,
        tenant=user.tenant,
        is_trusted=user.trusted,
        claims=user.claims if user.verified else None,
        stated={name: getattr(context, name) for name in _STATED},
        flags=facts.flags,
        findings=sorted(facts.taint.findings),
        flag_sources=facts.taint.stored_sources(),
        data_labels=facts.taint.stored_labels(),
        confirm_reasons=stored_reasons(flow, tool, given, decision),
        proposed_by=facts.proposed_by,
        door=flow.ingress.name,
        mcp_session=flow.route.client_session,
        traceparent=facts.traceparent,
        sensitive=sorted(marks_of(flow, tool).secret),
        approvers=approvers.model_dump() if approvers else None,
        turn_id=facts.job_id,
        key_id=context.issued_key.id if context.issued_key else None,
        delegators=context.issued_key.chain[:-1] if context.issued_key else None,
    )


def snapshot_of_call(flow: Flow, request: ToolRequest, decision: Decision) -> Snapshot:
    """Returns the snapshot of a call at an endpoint, which also holds what is needed to send it."""
    snapshot = snapshot_of(flow, request.tool, request.arguments, decision)
    is_as_it_came = request.tool.settings.request is not None and request.http is None
    snapshot.request, snapshot.key = (
        as_it_came(flow, request) if is_as_it_came else request.http,
        request.upstream_key,
    )
    snapshot.resumes = request.resume_id if isinstance(request, ResumedCall) else None
    return snapshot


class Current(NamedTuple):
    """An approved call's tool and user as the configuration in force has them, and its policy input."""

    tool: Tool
    user: User
    subject: JsonObject


async def as_of_now(flow: Flow, snapshot: Snapshot, history: History | None = None) -> Current:
    """Returns an approved call's current tool, user and policy input, or raises if its meaning changed.

    The issued key that asked for the approval must still be valid. The grants are those of the key that
    sends the call, which is another only if its own request for the identical call has joined.
    """
    if snapshot.key_id:
        await flow.plan.latest.keys.confirmed(snapshot.key_id)
    plan, key = flow.plan.latest, flow.caller.context.issued_key
    tool = plan.catalog.named(snapshot.tool)
    user = plan.identities.user_now(
        snapshot.agent, snapshot.user, snapshot.stated["tenant"], snapshot.claims, key
    )
    if tool.digest != snapshot.tool_digest:
        raise ProxyError.denied("action", "TOOL_CHANGED", "The tool has changed since this call was held.")
    if arguments.complete(tool, snapshot.arguments, user, with_defaults=False) != snapshot.arguments:
        raise ProxyError.denied("action", "TOOL_CHANGED", "The tool binds more than when this call was held.")
    if tool.is_built_in and user.tenant != snapshot.tenant:
        raise ProxyError.denied(
            "user", "CALLER_GONE", "The user has moved to another tenant since this call was held."
        )
    context, has_approver = ClientContext(issued_key=key, **snapshot.stated), plan.approvals.has_admin()
    subject = plan.inputs.subject(
        snapshot.agent,
        user,
        context,
        history,
        snapshot.flags,
        snapshot.findings,
        has_approver=has_approver,
        data_labels=flow.facts.taint.label_names,
    )
    return Current(tool, user, subject)


async def authorize_approved(flow: Flow, request: ToolRequest, snapshot: Snapshot) -> Permit[ToolRequest]:
    """Returns a permit for exactly what was approved, whatever the request that now waits for it holds."""
    flow.move_to_latest_plan()
    flow.facts.taint |= Taint.of(snapshot)
    for on_approved in flow.hooks.on_approved:
        await on_approved(flow, request)
    for on_waited in flow.hooks.on_waited:
        await on_waited(flow)
    tool, user, subject = await as_of_now(flow, snapshot)
    # A snapshot does not say who vouches for its tenant, and a total's counter depends on that.
    flow.caller = flow.caller._replace(user=user)
    flow.facts.findings = await flow.plan.redactor.kinds_in(flow, snapshot.arguments)
    approved = replace(
        request, tool=tool, upstream=upstream_of(flow, tool), http=snapshot.request, key=snapshot.key
    )
    permit = await authorize_again(
        flow, with_arguments(approved, snapshot.arguments, is_approved=True), subject
    )
    flow.facts.proposed_by, flow.facts.job_id = snapshot.proposed_by, snapshot.turn_id or flow.facts.job_id
    return permit

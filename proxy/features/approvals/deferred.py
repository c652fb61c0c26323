"""Sends an approved call whose caller no longer waits."""

from multidict import CIMultiDict

from proxy.core.caller import Caller
from proxy.core.downstream import Downstream
from proxy.core.flow import Flow
from proxy.core.host import Host
from proxy.core.inbound import Inbound
from proxy.core.ingress import ToolIngress
from proxy.core.request import ToolRequest
from proxy.features.approvals.executions import Executions
from proxy.features.approvals.resumes import Resumes
from proxy.features.approvals.state import ApprovalState, was_sent
from proxy.features.approvals.store.base import Entry
from proxy.forwarding.attempts import finish
from proxy.forwarding.failures import classify_error
from proxy.forwarding.tools.requests import upstream_of
from proxy.identity.caller import ClientContext, User
from proxy.policy.inputs import Action
from proxy.threads.offload import share_threads_as
from proxy.tools.snapshot import Snapshot


async def send_deferred(
    host: Host, executions: Executions, resumes: Resumes, entry: Entry, *, is_in_fleet: bool
) -> None:
    """Sends the entry's call in a flow of its own. The call is authorized again when it is claimed."""
    flow = host.begin(Inbound.deferred(), Downstream(None, is_attended=False))
    try:
        snapshot = Snapshot.unpack(entry.snapshot)
        request = _restore(flow, snapshot)
        if snapshot.key_id and not await _restore_key(flow, snapshot.key_id, is_in_fleet):
            return
        try:
            flow.response = await executions.send(flow, request, None, entry)
        except Exception as error:
            flow.error = classify_error(flow, error)
        finally:
            await _keep_failure(flow, resumes, snapshot)
    finally:
        try:
            if flow.state[ApprovalState].is_claimed:
                finish(flow)
        finally:
            host.end(flow)


def _restore(flow: Flow, snapshot: Snapshot) -> ToolRequest:
    """Sets the caller and the request from the snapshot, in place of the phases that read them."""
    user = User(
        snapshot.user,
        snapshot.tenant,
        trusted=snapshot.is_trusted,
        verified=snapshot.claims is not None,
        claims=snapshot.claims or {},
    )
    # A tool call never names its user in its body, and a session's key depends on that.
    flow.caller = Caller(snapshot.agent, user, ClientContext(user=snapshot.user, **snapshot.stated))
    flow.facts.job_id = snapshot.turn_id
    share_threads_as(snapshot.agent, user.tenant or flow.caller.context.tenant, user.id)
    flow.route.endpoint, flow.route.client_session = "approvals", snapshot.mcp_session
    flow.ingress = ingress = flow.plan.endpoints["approvals"]
    assert isinstance(ingress, ToolIngress)
    flow.facts.traceparent, tool = snapshot.traceparent, flow.plan.catalog.named(snapshot.tool)
    action = Action.of_tool(tool, "execute", snapshot.arguments)
    flow.request = request = ToolRequest(
        action, upstream_of(flow, tool), b"", CIMultiDict(), ingress, tool, snapshot.arguments
    )
    return request


async def _restore_key(flow: Flow, key_id: str, is_in_fleet: bool) -> bool:
    """Gives the flow its issued key, and returns whether this sidecar is one to send or refuse the call.

    Another product's sidecar may not know the agents that the key was delegated by.
    """
    key = flow.caller.context.issued_key = await flow.plan.keys.get(key_id)
    return not (is_in_fleet and key and flow.plan.identities.keys.refusal_of(key))


async def _keep_failure(flow: Flow, resumes: Resumes, snapshot: Snapshot) -> None:
    if not (flow.attempt and was_sent(flow)) or flow.attempt.progress.status == 429:
        return  # It is still approved, and will be tried again.
    await (resumes.note_unattended(flow, snapshot.resumes) if snapshot.resumes else resumes.keep(flow))

"""Whether anybody could approve a call, and the refusal of one that would wait for nobody."""

from proxy.call import Call
from proxy.config import schema
from proxy.config.approvers import HOW_TO_ADD_AN_ADMIN
from proxy.errors import ProxyError
from proxy.runtime import Runtime


def has_admin(runtime: Runtime) -> bool:
    """Whether somebody can approve a session, or a call to a tool that names no `approvers`."""
    return runtime.ledger.approvers.has_admin(runtime.config)


async def can_approve(call: Call, named: schema.Approvers | None = None) -> bool:
    """Whether one of the tool's `named` approvers, or else an admin, could approve this call."""
    runtime = call.runtime
    if not (named or is_known(call)):  # Another sidecar may have started a moment ago.
        await runtime.ledger.approvers.sync(runtime.config, runtime.shelf)
    return is_known(call, named)


def is_known(call: Call, named: schema.Approvers | None = None) -> bool:
    """Whether this sidecar already knows of somebody who could approve the call, without asking its fleet."""
    if call.runtime.ledger.approvers.decides_everything:
        return True
    if named:  # A configuration that names approvers has `admin.audience`.
        return bool(named.roles or (call.user.id and call.user.trusted))
    return has_admin(call.runtime)


def no_approver(why: str, named: schema.Approvers | None = None) -> ProxyError:
    """Returns the refusal. `why` says in whole sentences what needs the approval."""
    advice = (
        "Only the call's own user may approve this tool, and the call names no verified or trusted user. "
        "Name one, or add `roles` to the tool's `approvers`."
        if named
        else f"No approver is configured, so it is refused. {HOW_TO_ADD_AN_ADMIN}"
    )
    return ProxyError.denied("approval", "NO_APPROVER", f"{why} {advice}")

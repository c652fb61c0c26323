"""Holds a call for a person, and judges it again when they have approved."""

from adapters import json_text
from adapters.errors import TooLarge
from proxy.apps.runner.store.base import Slot
from proxy.call import Call, Judged, Taint, ToolUse
from proxy.errors import ProxyError
from proxy.features.approvals.store.base import Entry
from proxy.identity.caller import ClientContext, User
from proxy.policy.inputs import Action
from proxy.runtime import Runtime
from proxy.stages import approvers
from proxy.stages.authorize import adopt
from proxy.stages.data import links, screen
from proxy.stages.identify import user_now
from proxy.stages.judging import judge
from proxy.stages.tools import doors, stored
from proxy.tools import arguments
from proxy.tools.snapshot import Snapshot

MAX_BYTES = 1024**2


async def can_be_given(call: Call, use: ToolUse) -> bool:
    return await approvers.can_approve(call, use.tool.settings.approvers)


def no_approver(call: Call, use: ToolUse) -> ProxyError:
    """Returns the refusal of a call that nobody can approve, which says why it needs approval."""
    why = [f"This call to '{use.tool.name}' needs a person's approval."]
    if use.tool.settings.requires_confirmation:
        why.append("The tool has `requires_confirmation`.")
    if "duplicate" in use.flags:
        why.append(
            "It repeats a write that may already have run. "
            "To repeat that on purpose, make a new call with an Idempotency-Key of its own."
        )
    if call.taint.flags:
        why.append(call.taint.explanation(call.id))
    return approvers.no_approver(" ".join(why), use.tool.settings.approvers)


async def request(call: Call, use: ToolUse, draft: Entry, rejoin: float) -> Entry:
    """Opens an approval, or joins that of an identical call."""
    runtime, config = call.runtime, call.runtime.config
    snapshot = stored.snapshot_of(call, use)
    if (
        max(len(json_text.dump(use.arguments)), len(snapshot.request.body) if snapshot.request else 0)
        > MAX_BYTES
    ):
        raise TooLarge(f"the arguments of a call that needs approval must be under {MAX_BYTES} bytes")
    # A new key or a new approval must not hide that from the approver.
    snapshot.was_sent_before = not use.tool.is_idempotent and await runtime.ledger.has_sent(draft)
    draft = draft._replace(
        snapshot=snapshot.packed(), summary=snapshot.summary(), agent=call.agent, tenant=snapshot.tenant or ""
    )
    keep_for = max(config.approvals.expires, config.idempotency.retention if draft.key else 0)
    entry, is_new = await runtime.ledger.open(
        draft, expires=config.approvals.expires, keep_for=keep_for, rejoin=rejoin
    )
    if is_new:
        who = {"agent": call.agent, "tenant": runtime.recorded_name(call.user.tenant)}
        runtime.note_approval(entry.id, "requested", call=call.id, **who, name=use.tool.name)
    return entry


def user_of(runtime: Runtime, snapshot: Snapshot) -> User:
    return user_now(runtime, snapshot.agent, snapshot.user, snapshot.stated["tenant"], snapshot.claims)


async def reconsider(call: Call, snapshot: Snapshot, stage: str) -> Judged:
    """By the configuration and policy in force now."""
    runtime = call.runtime.latest
    tool, user = runtime.catalog.named(snapshot.tool), user_of(runtime, snapshot)
    if tool.digest != snapshot.tool_digest:
        raise ProxyError.denied("action", "TOOL_CHANGED", "The tool has changed since this call was held.")
    if arguments.complete(tool, snapshot.arguments, user, with_defaults=False) != snapshot.arguments:
        raise ProxyError.denied("action", "TOOL_CHANGED", "The tool binds more than when this call was held.")
    if tool.is_built_in and user.tenant != snapshot.tenant:
        raise ProxyError.denied(
            "user", "CALLER_GONE", "The user has moved to another tenant since this call was held."
        )
    history = call.model.request.history if call.model else None
    subject = runtime.inputs.subject(
        snapshot.agent,
        user,
        ClientContext(**snapshot.stated),
        history,
        snapshot.flags,
        snapshot.findings,
        has_approver=approvers.has_admin(runtime),
    )
    action = Action.of_tool(tool, stage, snapshot.arguments, await screen.kinds_in(call, snapshot.arguments))
    if call.model is None:
        call.subject = subject
    return await judge(call, action, subject)


async def take_snapshot(call: Call, use: ToolUse, entry: Entry) -> None:
    """From here on the call is what was approved, whatever the request that now waits for it holds."""
    snapshot = Snapshot.unpack(entry.snapshot)
    call.move_to(call.runtime.latest)
    call.taint |= Taint.of(snapshot)
    await links.recall_values(call, use)
    judged = await reconsider(call, snapshot, "execute")
    adopt(call, judged)
    # As judged. A snapshot does not say who vouches for its tenant.
    call.user = user_of(call.runtime, snapshot)
    if snapshot.turn_id:
        await _require_run(call, snapshot.turn_id)
    assert judged.action.tool is not None
    use.tool, use.arguments, use.request = judged.action.tool, snapshot.arguments, snapshot.request
    use.key, use.findings, call.proposed_by = snapshot.key, judged.action.findings, snapshot.proposed_by
    doors.aim(call, use)


async def _require_run(call: Call, turn_id: str) -> None:
    """Its cancellation may not have known of this approval yet."""
    from proxy.apps.memory.spaces import owner_for

    call.turn_id = turn_id
    saved = await call.runtime.stores.runs.get(Slot(owner_for(call.agent, call.user), call.agent, turn_id))
    if saved is None or json_text.parse_own(saved.value)["status"] == "cancelled":
        raise ProxyError.denied("agent", "CALLER_GONE", "Its run was cancelled or erased.")

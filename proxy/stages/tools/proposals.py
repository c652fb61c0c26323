"""A model's call to a tool that the product runs itself is held in the answer: no later door would see it."""

import time
from collections.abc import Awaitable, Callable

from adapters.connectors.contract import Result
from proxy.call import Call, ModelExchange, ToolUse
from proxy.errors import ProxyError
from proxy.features.approvals.store.base import Entry
from proxy.policy.inputs import Action
from proxy.stages.caller import caller_digest
from proxy.stages.judging import judge
from proxy.stages.tools import approvals, waiting
from proxy.storage.ownership_store import RETENTION
from proxy.storage.ttl_store import Item
from proxy.tools.snapshot import Snapshot, fingerprint, pack_result

HANDED_OVER = pack_result(Result(200, [], b'{"handed_to_the_product": true}'))


async def is_confirmed_later(call: Call, use: ToolUse) -> bool:
    """Nobody approves one call twice."""
    if use.tool.server is None:
        return False
    decision = (await judge(call, Action.of_tool(use.tool, "execute", use.arguments, use.findings))).decision
    return decision.confirm


async def hold(
    call: Call,
    model: ModelExchange,
    use: ToolUse,
    item: str,
    while_waiting: Callable[[], Awaitable[None]] | None,
) -> None:
    """Returns if the call may go to the product, which one approval allows once.

    `item` is the provider's own id for a call that it stores, which can then be read back.
    """
    ledger, shelf = call.runtime.ledger, call.runtime.shelf
    draft = Entry("proposal", caller_digest(call), None, fingerprint(use.tool.key, use.arguments))
    receipt = fingerprint(draft.fingerprint, item)
    if (
        item
        and model.format.purpose != "generate"
        and await shelf.get("handed", receipt, caller_digest(call, as_stated=True))
    ):
        return
    if not await approvals.can_be_given(call, use):
        raise approvals.no_approver(call, use)
    # A person who let one call of this answer wait in vain is not there for the next.
    has_waited = any(each["state"] == "pending" for each in model.approvals)
    deadline = time.monotonic() + (0 if has_waited else call.patience)
    entry = await approvals.request(call, use, draft, 0)
    try:
        entry = await waiting.for_decision(call, entry, deadline, while_waiting)
    finally:
        model.approvals.append({"id": entry.id, "state": entry.state})
    if entry.state == "pending":
        raise waiting.pending(call, entry)
    if entry.state in ("rejected", "expired"):
        await ledger.note_delivered(entry.id)
        raise waiting.refusal_of(entry, waiting.flags_of(call))
    judged = await approvals.reconsider(call, Snapshot.unpack(entry.snapshot), "propose")
    if not judged.decision.allow:
        raise judged.decision.refusal()
    if not await ledger.use_up(entry.id, HANDED_OVER):
        raise ProxyError.denied("approval", "APPROVAL_USED", "Its approval was used by an identical call.")
    if item:
        await shelf.put(
            "handed",
            receipt,
            caller_digest(call, as_stated=True),
            Item(b"", time.time() + RETENTION, call.agent),
        )

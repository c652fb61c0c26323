"""Decides what is known about a write once its attempt has ended: whether it may have taken effect."""

from adapters import tool_results
from proxy.call import Call, ToolUse


def is_declined(use: ToolUse) -> bool:
    """Whether the tool's answer shows that it did nothing. An error alone does not show that."""
    return tool_results.is_refusal(use.status) if use.is_declined is None else use.is_declined


def may_have_run(call: Call, use: ToolUse) -> bool:
    """Whether sending this call again could make something happen twice."""
    was_sent = call.is_sent or use.served_from is not None
    matters = not use.tool.is_idempotent and (use.tool.has_effects or call.outcome == "unknown")
    return was_sent and matters and not is_declined(use)


def is_outcome_unknown(call: Call, use: ToolUse) -> bool:
    """Whether a write was sent, and neither a result nor the tool's own report of a failure came of it."""
    if not (call.is_sent and use.tool.has_effects):
        return False
    if call.outcome == "abandoned":
        return use.status == 0
    has_reported = use.has_said_no or use.status >= 400
    is_lost = use.status in tool_results.UNANSWERED
    return call.outcome in ("failed", "unknown") and (is_lost or not has_reported)

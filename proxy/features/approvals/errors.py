"""The errors for a call whose approval is pending, rejected, expired or impossible."""

from adapters.json_text import JsonObject
from proxy.clock import timestamp
from proxy.core.flow import Flow
from proxy.errors import ProxyError
from proxy.features.approvals.store.base import Entry
from proxy.policy import confirmations
from proxy.policy.decision import Decision
from proxy.reporting.secret_arguments import without_remembered_secrets
from proxy.tools.catalog import Tool
from proxy.tools.snapshot import Snapshot

MAX_REASON_LENGTH = 1000
"""The most characters of one reason for an approval that are shown."""


def shown_message(flow: Flow, message: str) -> str:
    """Returns a rule's message with its secrets masked. It is cut last, so that none is split."""
    message = without_remembered_secrets(flow, message)
    return flow.plan.audit.scrubber.text(message[: 4 * MAX_REASON_LENGTH])[:MAX_REASON_LENGTH]


def pending_error(flow: Flow, entry: Entry) -> ProxyError:
    when = "will be sent shortly." if entry.is_detached else "is made when the identical call is repeated."
    message = {
        "pending": f"A person must approve this call first, so it has not been made (approval {entry.id}).",
        "ready": f"It is approved, and {when}",
    }.get(entry.state, "It is approved, and running.")
    is_undecided = entry.state == "pending" and entry.snapshot
    why: list[JsonObject] = Snapshot.unpack(entry.snapshot).confirm_reasons if is_undecided else []
    message += f" {confirmations.explanation_of(why)}" if why else ""
    error = ProxyError("APPROVAL_PENDING", message + flag_sentences(flow))
    if entry.is_detached and not flow.caller.user.id and not entry.key:
        error.suggestion = (
            f"Do not repeat it: it is sent on approval. Its result will be at /approvals/{entry.id}."
        )
    with_details(error, entry).details |= {"confirm_reasons": why} if why else {}
    return error


def with_details(error: ProxyError, entry: Entry) -> ProxyError:
    error.details = {
        "approval_id": entry.id,
        "state": entry.shown_state,
        "expires_at": timestamp(entry.expires_at),
    }
    return error


def denial_of(entry: Entry, flags: str = "") -> ProxyError:
    """Returns the error for an approval that was rejected or has expired."""
    if entry.state != "rejected":
        return expired_error(flags)
    what = "stopped this session" if entry.kind == "session" else "rejected this call"
    reason = f" The reason given: {entry.reason}" if entry.reason else ""
    return ProxyError.denied("approval", "APPROVAL_REJECTED", f"A person {what}.{flags}{reason}")


def expired_error(flags: str = "") -> ProxyError:
    return ProxyError.denied(
        "approval", "APPROVAL_EXPIRED", f"The approval expired, and the call was not sent.{flags}"
    )


def flag_sentences(flow: Flow) -> str:
    """Returns the sentences that say where the request's flags came from, after a space."""
    return f" {flow.facts.taint.explanation(flow.id)}" if flow.facts.taint.flags else ""


def no_approver_error(flow: Flow, tool: Tool, decision: Decision) -> ProxyError:
    """Returns the refusal of a call that nobody can approve, which says why it needs approval."""
    reasons = decision.confirm_reasons
    explanation = shown_message(flow, confirmations.explanation_of(reasons))
    why = f"This call to '{tool.name}' needs a person's approval. {explanation}"
    if "duplicate" in flow.facts.alerts:
        why += " To repeat a write on purpose, make a new call with an Idempotency-Key of its own."
    needed = confirmations.approvers_needed(reasons, tool.settings.approvers)
    return flow.plan.approvals.no_approver(why + flag_sentences(flow), flow.caller, needed)

"""Derives how a request ended from what was observed of its last attempt. The functions here are pure."""

from dataclasses import dataclass
from typing import Literal

from adapters.tools import tool_results
from proxy.errors import ProxyError
from proxy.upstream.call_result import CallResult

Outcome = Literal["ok", "refused", "failed", "truncated", "unknown", "abandoned"]


@dataclass(slots=True)
class Progress:
    """The progress of one attempt. It holds observations only, and `outcome_of` draws the conclusion."""

    is_repeatable: bool = True
    """Whether sending the request twice does no harm."""
    is_tool: bool = False
    has_effects: bool = False
    """Whether the tool changes anything, even if it is idempotent."""
    is_rpc: bool = False
    """Whether the caller speaks JSON-RPC, in which only a reply message shows how a call ended."""
    follows_unknown: bool = False
    """Whether an earlier attempt of this idempotent write may have taken effect."""
    was_attempted: bool = False
    """Whether this attempt, or an earlier one at the same tool, began to connect."""
    is_reached: bool = False
    """Whether a connection was made, so that a failure is the model's or the tool's own."""
    is_sent: bool = False
    """Whether the upstream may have received the request."""
    status: int = 0
    """The upstream's status, or that of an error inside its stream. It is 0 until there is one."""
    is_committed: bool = False
    """Whether the caller has had more than keep-alives, so that no other upstream can take over."""
    is_complete: bool = False
    """Whether the upstream's response has been read to its end."""
    content: Literal["success", "failure", "invalid", "missing"] | None = None
    """The verdict in the response's body, if the body was read and the status does not settle the outcome."""
    health: CallResult | None = None
    """The upstream's health, as shown by a failure to get or read the response."""


def outcome_of(progress: Progress | None, error: ProxyError | None) -> Outcome:
    """Returns the outcome of a request, given the progress of its last attempt and its error, if any."""
    if progress is None:
        return "refused" if error else "abandoned"
    outcome = attempt_outcome(progress, error)
    if outcome != "ok" and (progress.follows_unknown or is_effect_unknown(progress, outcome)):
        return "unknown"
    return outcome


def attempt_outcome(progress: Progress, error: ProxyError | None) -> Outcome:
    """Returns the outcome of one attempt by itself."""
    if error:
        return _after_error(progress, error)
    if progress.content == "success":
        return "ok"
    if progress.content == "failure":
        return "failed"
    is_at_risk = progress.is_sent and not progress.is_repeatable
    if not progress.is_complete:  # The caller has left.
        return "unknown" if is_at_risk and (progress.is_rpc or not progress.status) else "abandoned"
    if is_lost_by_a_gateway(progress) or (progress.content == "missing" and is_at_risk):
        return "unknown"
    return "ok" if progress.status < 400 else "failed"


def _after_error(progress: Progress, error: ProxyError) -> Outcome:
    if error.code == "OUTCOME_UNKNOWN" or (progress.content == "invalid" and progress.has_effects):
        return "unknown"
    if progress.is_committed and not progress.is_rpc:
        return "truncated"
    return "failed" if progress.was_attempted or progress.content in ("failure", "invalid") else "refused"


def is_lost_by_a_gateway(progress: Progress) -> bool:
    """Returns whether a 502 or 504 says that the gateway does not know what became of a write either."""
    return progress.status in tool_results.GATEWAY_GAVE_UP and progress.is_tool and not progress.is_repeatable


def is_effect_unknown(progress: Progress, outcome: Outcome) -> bool:
    """Returns whether a write was sent, and neither a result nor the tool's report of a failure came back."""
    if not (progress.is_sent and progress.has_effects):
        return False
    if outcome == "abandoned":
        return progress.status == 0
    has_reported = progress.content == "failure" or progress.status >= 400
    return outcome in ("failed", "unknown") and (
        progress.status in tool_results.GATEWAY_GAVE_UP or not has_reported
    )


def health_of(progress: Progress) -> CallResult:
    """Returns what an attempt counts as for a circuit breaker."""
    if progress.health:
        return progress.health
    return CallResult.of_status(progress.status) if progress.is_complete else CallResult.NEUTRAL

"""Observe mode: what would be done to a request is recorded, and the request goes on."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Literal, TypeVar

from proxy.core.decisions import DryRunViolation, Evaluation
from proxy.detection.kinds import Direction
from proxy.errors import ProxyError
from proxy.policy.binding import binding_codes
from proxy.policy.confirmations import approvers_needed, explanation_of
from proxy.policy.decision import ByDirection, Decision
from proxy.policy.inputs import Action

if TYPE_CHECKING:
    from proxy.core.flow import Flow

T = TypeVar("T")

MAX_VIOLATIONS = 128

Refusal = Literal["refuse", "hide", "remove"]
"""The ways of saying no: to a request, to a tool that is offered, or to a tool call in a response."""


def note(flow: Flow, violation: DryRunViolation) -> None:
    noted = flow.decisions.violations
    if len(noted) < MAX_VIOLATIONS and violation not in noted:
        flow.decisions.violations = [*noted, violation]


def refuse(flow: Flow, error: ProxyError, would: Refusal = "refuse", action: Action | None = None) -> None:
    """Raises the error, or only records it if the agent is observed."""
    if not flow.caller.is_observed:
        raise error
    reasons = error.reasons or [{"part": "limit", "code": error.code, "message": error.message}]
    note(flow, DryRunViolation(would, reasons, action))


def waiver(flow: Flow, would: Refusal, action: Action | None = None) -> Callable[[ProxyError], None] | None:
    """Returns the function that records an error in place of raising it, or None if the agent is enforced."""
    return partial(refuse, flow, would=would, action=action) if flow.caller.is_observed else None


def waiving(hook: Callable[..., Awaitable[None]], would: Refusal) -> Callable[..., Awaitable[None]]:
    """Returns the hook as it runs for observed agents, so that no guard has to know about observe mode."""

    async def run(flow: Flow, *arguments: object) -> None:
        try:
            await hook(flow, *arguments)
        except ProxyError as error:
            refuse(flow, error, would)

    return run


def waiving_around(hook: Callable[..., Awaitable[T]], would: Refusal) -> Callable[..., Awaitable[T]]:
    """Returns `around_tool` as it runs for observed agents. The call is made once, whatever it refuses."""

    async def run(flow: Flow, permit: object, proceed: Callable[..., Awaitable[T]]) -> T:
        has_proceeded, response = False, None

        async def watched(*arguments: object) -> T:
            nonlocal has_proceeded, response
            has_proceeded = True
            response = await proceed(*arguments)
            return response

        try:
            return await hook(flow, permit, watched)
        except ProxyError as error:
            if has_proceeded and response is None:  # The call itself has failed.
                raise
            refuse(flow, error, would)
        return await proceed(flow, permit) if response is None else response

    return run


def to_dry_run(evaluation: Evaluation) -> Evaluation:
    """Returns the part of a decision that keeps a value from an upstream or from another caller."""
    action, decision = evaluation.action, evaluation.decision
    reasons = [each for each in decision.reasons if each["code"] in binding_codes(action)]

    def is_binding(direction: Direction, kind: str) -> bool:
        return direction == "to_upstream" or (direction == "tool_arguments" and kind in action.barred)

    actions: ByDirection = {
        direction: {kind: each if is_binding(direction, kind) else "record" for kind, each in kinds.items()}
        for direction, kinds in decision.redaction_actions.items()
    }
    return evaluation._replace(
        decision=Decision(not reasons, reasons, actions, decision.fields), waived=decision
    )


def note_waived(flow: Flow, evaluation: Evaluation, would: Refusal) -> None:
    """Records the denial or the wait for approval that `to_dry_run` took out of a decision."""
    action, decision = evaluation.action, evaluation.waived
    if decision is None or not evaluation.decision.allow:
        return
    if not decision.allow:
        note(flow, DryRunViolation(would, decision.reasons, action))
    elif decision.confirm and action.stage != "offer":
        _note_approval(flow, action, decision, would)


def _note_approval(flow: Flow, action: Action, decision: Decision, would: Refusal) -> None:
    """Records a hold, or the refusal that takes its place when nobody could approve."""
    approvals, reasons = flow.plan.approvals, decision.confirm_reasons
    needed = approvers_needed(reasons, action.tool.settings.approvers if action.tool else None)
    is_refused_at_its_endpoint = would == "remove" and action.tool and action.tool.server
    if approvals.knows_approver(flow.caller, needed):
        note(flow, DryRunViolation("hold", [], action, reasons))
    elif not is_refused_at_its_endpoint:
        why = f"This call to '{action.name}' needs a person's approval. {explanation_of(reasons)}"
        refuse(flow, approvals.no_approver(why, flow.caller, needed), would, action)

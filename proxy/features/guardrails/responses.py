"""Asks policy again about an answer or a result for which a guardrail has raised a flag."""

from collections.abc import Callable

from proxy.authorization.evaluate import evaluate_response
from proxy.core import observe
from proxy.core.attempt import Attempt
from proxy.core.decisions import Evaluation
from proxy.core.flow import Flow
from proxy.core.taint import FlagSource, Taint
from proxy.features.guardrails.checks import Checked
from proxy.features.guardrails.state import GuardrailState, rule_of
from proxy.policy.decision import unavailable

_OUTDATED = (
    "its stock rules are outdated or missing, since they allow a flag that a guardrail refuses. "
    "Rebuild it with this release's `sidegate policy build`"
)


async def authorize_response(
    flow: Flow, attempt: Attempt, checked: Checked, withheld: str, source_of: Callable[[str, str], FlagSource]
) -> Taint:
    """Returns the taint of a response that policy lets pass, and raises policy's refusal of any other.

    `withheld` is the refusal's first sentence. `source_of` takes a flag and its rule.
    """
    state = flow.state[GuardrailState]
    before = (state.response.action.details or {})["response_flags"] if state.response else []
    if (flags := sorted({*before, *checked.flags})) != before:
        state.response = evaluation = await evaluate_response(flow, attempt.evaluation, flags)
        require_stock_rule(flow, evaluation, flags)
        if not (decision := evaluation.original_decision).allow:
            refusal = decision.refusal()
            refusal.message = f"{withheld} {refusal.message}"
            observe.refuse(flow, refusal)
    sources = tuple(source_of(each.flag, rule_of(each.guardrail)) for each in checked.raised)
    return Taint(frozenset(each.flag for each in sources), sources=sources)


def require_stock_rule(flow: Flow, evaluation: Evaluation, flags: list[str]) -> None:
    """Refuses a call that a bundle or a server allows because it was built before there were guardrails."""
    refused = flow.decisions.subject["agent"].get("refuse_flags", ())
    if evaluation.original_decision.allow and any(each in refused for each in flags):
        raise unavailable(_OUTDATED, retryable=False)

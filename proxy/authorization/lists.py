"""Decides which entries of a list a caller is shown: only the tools, resources and models that it may use."""

from adapters.errors import TooLarge
from proxy.authorization.evaluate import evaluate_all
from proxy.authorization.hidden_tools import log_hidden
from proxy.authorization.models import unrouted_action
from proxy.core import observe
from proxy.core.decisions import Evaluation
from proxy.core.flow import Flow
from proxy.core.upstream import Upstream
from proxy.policy.inputs import MAX_TOOLS, Action

MAX_ENTRIES = 10_000
_MAX_LISTED_MODELS = 4096
_NOT_GRANTED_CODES = ("TOOL_NOT_GRANTED", "TOOL_DENIED")


async def usable_entries(flow: Flow, actions: list[Action]) -> list[bool]:
    """Returns for each tool, prompt or resource whether it is shown, and notes the tools for the record."""
    if len(actions) > MAX_ENTRIES:
        raise TooLarge(f"it lists more than {MAX_ENTRIES} entries")
    evaluations, decisions = await evaluate_all(flow, actions), flow.decisions
    if flow.caller.is_observed:
        evaluations = list(map(observe.to_dry_run, evaluations))
        for each in evaluations:
            observe.note_waived(flow, each, "hide")
    tools = [each for each in evaluations if each.action.tool]
    for each in [each for each in tools if not each.decision.allow]:
        _note_hidden(flow, each)
    decisions.listed = [*decisions.listed, *(each.action.name for each in tools if each.decision.allow)][
        :MAX_TOOLS
    ]
    # Only a tool call can wait for a person.
    return [
        each.decision.allow and bool(each.action.tool or not each.decision.confirm) for each in evaluations
    ]


def _note_hidden(flow: Flow, denial: Evaluation) -> None:
    """Logs a hidden tool, and reports it to the caller only if the agent was granted it."""
    hidden = flow.decisions.hidden
    if len(hidden) < MAX_TOOLS and not any(
        each["code"] in _NOT_GRANTED_CODES for each in denial.decision.reasons
    ):
        flow.decisions.hidden = {**hidden, denial.action.name: denial}
    log_hidden(flow, denial)


async def usable_models(flow: Flow, upstream: Upstream, names: list[str]) -> list[bool]:
    """Returns for each model in a provider's list whether it is shown."""
    if len(names) > _MAX_LISTED_MODELS:
        raise TooLarge(f"it lists more than {_MAX_LISTED_MODELS} models")
    if flow.caller.is_observed:
        return [True] * len(names)
    evaluations = await evaluate_all(flow, [unrouted_action(upstream, name) for name in names])
    return [each.decision.allow for each in evaluations]

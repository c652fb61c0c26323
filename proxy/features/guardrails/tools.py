"""Checks the arguments of a tool call, and a tool's result."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from adapters import json_text
from adapters.errors import Malformed
from proxy.core.attempt import Attempt
from proxy.core.decisions import Evaluation
from proxy.core.feature import ResultBody
from proxy.core.flow import Flow
from proxy.detection import sensitive
from proxy.detection.kinds import Direction
from proxy.features.guardrails import checks, masking
from proxy.features.guardrails.checks import Checked
from proxy.features.guardrails.guardrail import Guardrail
from proxy.features.guardrails.responses import authorize_response
from proxy.features.guardrails.texts import Text
from proxy.reporting import flag_sources
from proxy.reporting.reasons import recorded_name_of
from proxy.reporting.secret_arguments import marks_of
from proxy.threads.offload import run_in_thread

_WITHHELD = "The tool ran, but its result is withheld."


async def check_arguments(flow: Flow, guardrails: Sequence[Guardrail], allowed: Evaluation) -> list[str]:
    """Returns the flags of the arguments of a call that policy allows so far."""
    action, parts = allowed.action, sent_beside_arguments(flow)
    if action.tool:
        assert action.details is not None
        parts.insert(0, sensitive.hide(action.details["arguments"], *marks_of(flow, action.tool)))
    return (await _check(flow, guardrails, allowed, "tool_arguments", parts)).flags


def sent_beside_arguments(flow: Flow) -> list[Any]:
    """Returns the other content of a message for a proxied MCP server, such as the input that it asked for.

    A notification is left out, so that a call can be cancelled while a classifier is down.
    """
    mcp = flow.route.mcp
    if not (mcp and flow.route.upstream) or mcp.message.method.startswith("notifications/"):
        return []
    return [each.value for each in mcp.message.contents(with_arguments=flow.tool is None)]


async def check_result(
    flow: Flow, guardrails: Sequence[Guardrail], attempt: Attempt, body: ResultBody | None
) -> None:
    """Raises unless policy lets the result pass, and adds its flags to what the conversation has read."""
    try:
        if body is None or body.is_unread:
            raise Malformed("it is not text")
        contents = await run_in_thread(body.size, partial(flow.plan.redactor.contents_of, attempt, body))
    except Malformed:
        checked = checks.uninspectable(flow, guardrails, f"{_WITHHELD} A guardrail cannot read it as text.")
    else:
        checked = await _check(flow, guardrails, attempt.evaluation, "tool_results", contents)
    if checked.flags:
        source_of = partial(flag_sources.in_result, flow, attempt.evaluation.action.name)
        flow.facts.result_taint |= await authorize_response(flow, attempt, checked, _WITHHELD, source_of)


async def _check(
    flow: Flow,
    guardrails: Sequence[Guardrail],
    evaluation: Evaluation,
    direction: Direction,
    parts: list[Any],
) -> Checked:
    action, decided = evaluation.action, evaluation.original_decision.redaction_actions
    actions = await masking.actions_for(flow, guardrails, decided, direction)
    editor = await flow.plan.redactor.outside_editor(flow, actions, parts)
    texts = await run_in_thread(
        len(json_text.dump(parts)), lambda: [masking.masked(flow, editor, each) for each in parts]
    )
    masked = "\n".join(dict.fromkeys(texts))  # An MCP result has its data both as text and as an object.
    name = flow.plan.audit.scrubber.text(recorded_name_of(action))
    if direction == "tool_arguments":
        return await checks.check(flow, {each: [Text("tool_arguments", masked, name)] for each in guardrails})
    labels = [
        *flow.facts.result_taint.label_names,
        *(action.tool.settings.data_labels if action.tool else ()),
    ]
    return await checks.check(
        flow, {each: [Text("tool_result", masked, name)] for each in guardrails}, labels
    )

"""The hooks by which guardrails read a call once policy allows it, and have policy decide on their flags."""

from collections.abc import Sequence

from proxy.core.answer_checks import AnswerCheck, Guardrails
from proxy.core.attempt import Attempt, ModelAttempt
from proxy.core.context import BuildContext
from proxy.core.decisions import Evaluation, Query
from proxy.core.feature import Buffering, Decide, ResultContent
from proxy.core.flow import Flow
from proxy.core.permit import Permit
from proxy.core.record import Record
from proxy.core.request import FileText, McpRequest, ModelRequest, Request, ResourceRequest, ToolRequest
from proxy.features.guardrails.answers import GuardedAnswer
from proxy.features.guardrails.config import Direction
from proxy.features.guardrails.feature import GuardrailsFeature
from proxy.features.guardrails.files import check_output, check_upload
from proxy.features.guardrails.guardrail import Guardrail, names_of
from proxy.features.guardrails.prompts import check_prompt
from proxy.features.guardrails.responses import require_stock_rule
from proxy.features.guardrails.state import GuardrailState
from proxy.features.guardrails.tools import check_arguments, check_result, sent_beside_arguments
from proxy.policy.inputs import with_context
from proxy.reporting.reasons import response_field
from proxy.tools import output_tools
from proxy.tools.catalog import Tool
from proxy.upstream.classifier_gate import ClassifierGate

_WITH_A_PROMPT = ("generate", "media", "conversation", "cache")
_WITH_AN_ANSWER = ("generate", "media", "conversation", "fetch")


class GuardrailHooks(GuardrailsFeature, Guardrails):
    """The guardrails of one revision of the configuration."""

    def __init__(self, context: BuildContext, previous: "GuardrailHooks | None") -> None:
        config, before = context.config, previous.by_name if previous else {}
        self.by_name: dict[str, Guardrail] = {
            name: Guardrail(name, context, before.get(name)) for name in config.guardrails
        }
        self._by_agent = {
            agent: [each for each in self.by_name.values() if each.settings.serves(agent)]
            for agent in config.agents
        }

    @property
    def gates(self) -> Sequence[ClassifierGate]:
        return [each.gate for each in self.by_name.values()]

    def _of_agent(self, flow: Flow) -> list[Guardrail]:
        if (key := flow.caller.context.issued_key) and key.delegator:
            return [each for each in self.by_name.values() if any(map(each.settings.serves, key.chain))]
        return self._by_agent.get(flow.caller.agent, [])

    def _readers(self, flow: Flow, direction: Direction, tool: Tool | None = None) -> list[Guardrail]:
        return [
            each
            for each in self._of_agent(flow)
            if direction in each.settings.check and (tool is None or each.covers(names_of(flow, tool)))
        ]

    async def on_resolved(self, flow: Flow, request: Request) -> None:
        if isinstance(request, ModelRequest) and self._of_agent(flow):
            flow.facts.is_stateful = True  # A cached permit would pass `around_decision` by.

    async def around_decision(self, flow: Flow, query: Query, proceed: Decide) -> Evaluation:
        request, tool = flow.request, query.action.tool
        if tool:
            return await self._decide_on_call(flow, tool, query, proceed)
        has_prompt = isinstance(request, ModelRequest) and request.format.purpose in _WITH_A_PROMPT
        if has_prompt and query.purpose == "send" and self._of_agent(flow):
            assert isinstance(request, ModelRequest)
            return await self._decide_on_prompt(flow, request, query, proceed)
        if isinstance(request, ResourceRequest) and request.text and query.purpose == "send":
            return await self._decide_on_upload(flow, request.text, query, proceed)
        if isinstance(request, McpRequest) and query.purpose == "send" and sent_beside_arguments(flow):
            return await self._decide_on_call(flow, None, query, proceed)
        return await proceed(query)

    async def _decide_on_prompt(
        self, flow: Flow, request: ModelRequest, query: Query, proceed: Decide
    ) -> Evaluation:
        state = flow.state[GuardrailState]
        if not state.is_prompt_checked:
            if not (first := await _without_flags(flow, query, proceed)).decision.allow:
                return first
            await check_prompt(flow, request, self._of_agent(flow), first.decision.redaction_actions)
            state.is_prompt_checked = True
            # The fallbacks and the offered tools are decided on the same subject.
            flow.decisions.subject = with_context(flow.decisions.subject, {"flags": flow.facts.flags})
        evaluation = await proceed(query)
        require_stock_rule(flow, evaluation, flow.facts.flags)
        return evaluation

    async def _decide_on_upload(
        self, flow: Flow, file: FileText, query: Query, proceed: Decide
    ) -> Evaluation:
        if not (readers := self._readers(flow, "prompts")):
            return await proceed(query)
        if not (first := await _without_flags(flow, query, proceed)).decision.allow:
            return first
        await check_upload(flow, file, readers, first.decision.redaction_actions)
        flow.decisions.subject = with_context(flow.decisions.subject, {"flags": flow.facts.flags})
        evaluation = await proceed(query)
        require_stock_rule(flow, evaluation, flow.facts.flags)
        return evaluation

    async def _decide_on_call(
        self, flow: Flow, tool: Tool | None, query: Query, proceed: Decide
    ) -> Evaluation:
        """Decides on a tool call, or without a `tool` on another message for a proxied MCP server."""
        request, state = flow.request, flow.state.get(GuardrailState)
        flags = sorted(state.answer_flags) if state else []
        details = query.action.details or {}
        has_arguments = tool is None or ("arguments" in details and not output_tools.is_output(tool))
        is_sent = has_arguments and (not isinstance(request, ToolRequest) or request.runs_the_tool)
        if is_sent and (readers := self._readers(flow, "tool_arguments", tool)):
            if not (first := await _without_flags(flow, query, proceed)).decision.allow:
                return first
            flags += (own := await check_arguments(flow, readers, first))
            # A proposal's flags must not reach the response's other calls.
            if isinstance(request, ToolRequest | McpRequest):
                flow.facts.alerts = list(dict.fromkeys([*flow.facts.alerts, *own]))
        if not flags:
            return await proceed(query)
        known = flow.decisions.subject["context"]["flags"]
        evaluation = await proceed(query.with_context({"flags": list(dict.fromkeys([*known, *flags]))}))
        if query.action.stage != "offer":
            require_stock_rule(flow, evaluation, flags)
        return evaluation

    def answer_check(self, flow: Flow, attempt: ModelAttempt) -> AnswerCheck | None:
        readers = self._readers(flow, "answers") if attempt.request.format.purpose in _WITH_AN_ANSWER else ()
        return GuardedAnswer(flow, attempt, readers) if readers else None

    def reads_answers(self, flow: Flow) -> bool:
        return bool(self._readers(flow, "answers"))

    async def check_output_file(self, flow: Flow, attempt: Attempt, file: FileText) -> None:
        await check_output(flow, attempt, file, self._readers(flow, "answers"))

    def buffering(self, flow: Flow, permit: Permit[ToolRequest]) -> Buffering:
        return (
            Buffering.ALWAYS if self._readers(flow, "tool_results", permit.request.tool) else Buffering.NONE
        )

    async def on_result(self, flow: Flow, attempt: Attempt, result: ResultContent) -> None:
        if readers := self._readers(flow, "tool_results", attempt.evaluation.action.tool):
            await check_result(flow, readers, attempt, result())

    def on_record(self, flow: Flow, record: Record) -> None:
        if (state := flow.state.get(GuardrailState)) and state.response:
            record.untrusted["response_policy"] = response_field(flow, state.response)


async def _without_flags(flow: Flow, query: Query, proceed: Decide) -> Evaluation:
    """Returns the decision before any guardrail is asked. Nothing of a denied call goes to a classifier.

    It is a preview, so that no total counts a call while its check is pending. A denial is confirmed.
    """
    preview = await proceed(query._replace(purpose="preview"))
    if preview.decision.allow and query.purpose == "send":
        for before_guardrails in flow.hooks.before_guardrails:
            await before_guardrails(flow)
    return preview if preview.decision.allow or query.purpose == "preview" else await proceed(query)

"""Authorizes each tool call in a model's response, before the product sees it."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from adapters import json_text
from adapters.errors import Malformed, TooLarge, Unreadable
from adapters.formats.contract import MAX_NAME_LENGTH, ProposedToolCall, name_at
from adapters.formats.stream_editor import MAX_PARTS
from proxy.authorization.evaluate import evaluate, tool_named
from proxy.core import observe
from proxy.core.attempt import ModelAttempt
from proxy.core.decisions import Evaluation
from proxy.core.feature import DeliveredToolCall
from proxy.core.flow import Flow
from proxy.core.ports import TextMasker, ToolCallProposal
from proxy.errors import ProxyError
from proxy.policy.decision import Decision
from proxy.policy.inputs import Action
from proxy.reporting.scrubbing import scrub_ahead
from proxy.threads.offload import run_in_thread
from proxy.tools import arguments, output_tools
from proxy.tools.catalog import Tool

_UNNAMED = "(unnamed)"
_REMOVING_THE_CALL = ("DENIED", "SUSPENDED", "INVALID_ARGUMENTS", "APPROVAL_PENDING")
"""The errors that remove one call. Any other ends the whole response."""


class ToolCallGuard:
    """Checks the tool calls of one response, and adds each decision to the attempt's `proposals`."""

    def __init__(
        self,
        flow: Flow,
        attempt: ModelAttempt,
        masker: TextMasker,
        while_waiting: Callable[[], Awaitable[None]] | None,
    ) -> None:
        self._flow, self._attempt, self._masker, self._while_waiting = flow, attempt, masker, while_waiting
        self._total_size = 0

    async def check(self, call: ProposedToolCall) -> str | None:
        """Returns the sentence that takes the call's place, or None if the call may go to the product."""
        flow, attempt = self._flow, self._attempt
        if call.has_result:
            if output_tools.is_output(tool_named(flow, call.name[:MAX_NAME_LENGTH])):
                await self._mask_output(call)
            return None
        if len(attempt.proposals) >= MAX_PARTS:
            raise TooLarge(f"it has more than {MAX_PARTS} tool calls")
        try:
            name = name_at({"name": call.name}, "name", "a call")
        except Malformed as error:
            name, evaluation = _UNNAMED, self._unreadable(_UNNAMED, error)
        else:
            evaluation = await self._evaluate(name, call)
        if flow.caller.is_observed:
            evaluation = evaluation if evaluation.waived else observe.to_dry_run(evaluation)
            observe.note_waived(flow, evaluation, "remove")
        attempt.proposals = [*attempt.proposals, evaluation]
        self._total_size += _size_of(call)
        await scrub_ahead(flow, evaluation.action.as_input().get("arguments"), self._total_size)
        if not evaluation.decision.allow:
            return self._masker.mask_notice(
                f"[Sidegate] The call to {name} was not made. {evaluation.decision.explanation()}"
            )
        delivered = DeliveredToolCall(
            name, call.arguments if call.edited is None else call.edited, evaluation.action
        )
        for on_tool_call in flow.hooks.on_tool_call:
            await on_tool_call(flow, attempt, delivered)
        return None

    async def _evaluate(self, name: str, call: ProposedToolCall) -> Evaluation:
        flow, attempt, redactor = self._flow, self._attempt, self._flow.plan.redactor
        tool = tool_named(flow, name)
        if output_tools.is_output(tool):
            return await self._evaluate_output(tool, call)
        action = Action.of_tool(tool, "propose")
        try:
            as_written = await redactor.restored_arguments(flow, tool, call.arguments, _size_of(call))
            given = arguments.from_model(as_written)
            arguments.require_one_reading(tool, given, flow.plan.engine.argument_paths)
            try:
                waive = observe.waiver(flow, "remove", Action.of_tool(tool, "propose", given))
                complete = arguments.complete(tool, given, flow.caller.user, with_defaults=False, waive=waive)
            except ProxyError:  # Only a caller who may use a tool learns its schema.
                offer = await evaluate(flow, Action.of_tool(tool, "offer"))
                if not offer.decision.allow:
                    return Evaluation(action, offer.decision)
                raise
            action = Action.of_tool(tool, "propose", complete, await redactor.kinds_in(flow, complete))
            evaluation = await evaluate(flow, action, purpose="send", stored_id=call.stored_id)
            if evaluation.decision.allow:
                proposal = ToolCallProposal(
                    tool, complete, as_written, evaluation, call.stored_id, self._while_waiting
                )
                for check_tool_call in flow.hooks.check_proposed_call:
                    await check_tool_call(flow, tool, complete)
                for on_proposal in flow.hooks.on_proposal:
                    await on_proposal(flow, attempt, proposal)
                delivered = await redactor.arguments_for_product(flow, attempt, proposal)
                call.edited = None if delivered == call.arguments else delivered
            return evaluation
        except Unreadable as error:
            return self._unreadable(name, error)
        except ProxyError as error:
            if error.code not in _REMOVING_THE_CALL:
                raise
            reasons = error.reasons or [{"part": "approval", "code": error.code, "message": error.message}]
            why = tuple(error.details.get("confirm_reasons", ()))
            denial = Decision(False, reasons, confirm_reasons=why)
            holds = error.code == "SUSPENDED" and flow.caller.is_observed  # Observe mode waives none of it.
            return Evaluation(action, denial, waived=denial if holds else None)

    async def _evaluate_output(self, tool: Tool, call: ProposedToolCall) -> Evaluation:
        """Evaluates an output tool. Arguments that are not JSON pass, since the framework then asks again."""
        flow, given = self._flow, None
        with suppress(Unreadable):
            given = arguments.from_model(
                await run_in_thread(
                    _size_of(call), partial(flow.plan.redactor.restored, flow, call.arguments)
                )
            )
        evaluation = await evaluate(flow, Action.of_tool(tool, "propose", given), purpose="send")
        if evaluation.decision.confirm:
            return evaluation._replace(decision=evaluation.decision.unconfirmable())
        if evaluation.decision.allow:
            await self._mask_output(call)
        return evaluation

    async def _mask_output(self, call: ProposedToolCall) -> None:
        masked = await run_in_thread(_size_of(call), partial(self._masker.mask_output, call.arguments))
        call.edited = None if masked == call.arguments else masked

    def _unreadable(self, name: str, error: Unreadable) -> Evaluation:
        reason = {"part": "action", "code": "INVALID_ARGUMENTS", "message": f"It cannot be read: {error}."}
        return Evaluation(
            Action.of_tool(self._flow.plan.catalog.named(name), "propose"), Decision(False, [reason])
        )


def _size_of(call: ProposedToolCall) -> int:
    return len(call.arguments if isinstance(call.arguments, str) else json_text.dump(call.arguments))

"""Gives policy the running totals of each call, and gives back the amount of a call that did nothing."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress

from adapters.errors import Unreadable
from proxy.authorization.evaluate import enforce, evaluate
from proxy.core import observe
from proxy.core.attempt import Attempt, ModelAttempt, ToolAttempt
from proxy.core.context import BuildContext
from proxy.core.decisions import Evaluation, Query
from proxy.core.feature import Buffering, Decide, DeliveredToolCall, Feature
from proxy.core.flow import Flow
from proxy.core.keys import short_digest
from proxy.core.metering import Metering
from proxy.core.outcome import Outcome, attempt_outcome
from proxy.core.permit import Permit
from proxy.core.request import ModelRequest, Request, ToolRequest
from proxy.errors import ProxyError
from proxy.features.totals.counting import Counted, Counting
from proxy.features.totals.store.base import TotalStore
from proxy.forwarding.tools.results import parse_result
from proxy.policy.inputs import Action
from proxy.policy.totals import Charge, InvalidAmount, Totals, as_input
from proxy.storage.ownership_store import RETENTION
from proxy.storage.ttl_store import Item, TtlStore
from proxy.tools.snapshot import fingerprint

_RECEIPTS = "counted"
_RETRY_SHARE = 1 / 24
"""The part of a window in which a retry is not counted again. Its amount expires with the first try's."""


class _State:
    """What one request has added to totals."""

    own: Counted | None = None
    """The request itself."""
    action: Action | None = None
    """The action for which the request was counted."""
    may_have_run = False
    retry_receipt = ""
    """The name under which the request is noted as counted, if it fails and may be sent again."""
    proposal: Counted | None = None
    """The call in the response that policy has just allowed, and that a later guard may still remove."""
    receipt = ""
    """The name under which that call is noted as counted, if the provider stores it."""
    delivered: Sequence[tuple[Counted, str]] = ()
    """The calls that stay in the response, with their receipts."""
    of_lines: list[Counted] | None = None
    """The lines of the batch that the request creates."""


class TotalsHooks(Feature):
    holds_in_observe_mode = True  # It waives its own refusals, since an observed call is counted too.

    def __init__(self, context: BuildContext) -> None:
        self._totals = Totals(context.config.totals, context.catalog)
        self._store, self._receipts = context.storage.get(TotalStore), context.storage.get(TtlStore)
        self._counting = Counting(self._store)
        self._background = context.storage.background

    async def on_resolved(self, flow: Flow, request: Request) -> None:
        if isinstance(request, ModelRequest) and self._totals.may_concern_models:
            flow.facts.is_stateful = True

    async def around_decision(self, flow: Flow, query: Query, proceed: Decide) -> Evaluation:
        (agent, user, context, is_observed), action = flow.caller, query.action
        try:
            if query.purpose != "preview" and (state := flow.state.get(_State)):
                await self._give_back_earlier(state, action)
            if key := context.issued_key:
                charges = self._totals.charges(agent, user, flow.caller.root_session, action, key.chain[:-1])
            else:
                charges = self._totals.charges(agent, user, context.session, action)
            if flow.line and not action.tool:
                charges = [each._replace(amount=each.amount * flow.line.calls) for each in charges]
            elif flow.state.get(Metering) and not action.tool:
                charges = [each._replace(amount=0) for each in charges]
            return await (self._decide(flow, query, proceed, charges) if charges else proceed(query))
        except InvalidAmount as fault:
            evaluation = await proceed(query)
            if not evaluation.original_decision.allow:  # Policy's own reasons come first.
                return evaluation
            denial = evaluation._replace(decision=fault.denial(), waived=None)
            return evaluation._replace(waived=denial.decision) if is_observed else denial
        except ProxyError as error:
            if error.code != "STATE_UNAVAILABLE":
                raise
            observe.refuse(flow, error)
            return await proceed(query)

    async def _give_back_earlier(self, state: _State, action: Action) -> None:
        """Gives back what the request holds for an earlier decision, which this one replaces."""
        if action.stage == "propose":
            earlier, state.proposal = state.proposal, None
        else:
            earlier, state.own, state.action = state.own, None, None
        if earlier:
            await asyncio.shield(self._store.undo(*earlier))

    async def _decide(self, flow: Flow, query: Query, proceed: Decide, charges: list[Charge]) -> Evaluation:
        async def decide(sums: Sequence[int]) -> Evaluation:
            return await proceed(query.with_context({"totals": as_input(charges, sums)}))

        state, stage = flow.state[_State], query.action.stage
        assert stage != "offer"  # An offer has no charges.
        receipt = short_digest(flow.caller.header_digest, query.stored_id) if query.stored_id else ""
        if query.purpose == "send":
            state.retry_receipt = _retry_receipt(flow, charges)
        if await self._is_counted_already(flow, query, receipt):
            charges = [each._replace(amount=0) for each in charges]
        elif query.purpose == "preview" and state.own and not stage:  # A fallback is the same call.
            held = {each.counter for each in state.own.charges if each.amount}
            charges = [each._replace(amount=0) if each.counter in held else each for each in charges]
        if query.purpose == "preview" or not any(each.amount for each in charges):
            return await decide((await self._store.read(charges, "")).sums)
        evaluation, counted = await self._counting.decide_and_add(charges, stage, query.purpose, decide)
        if stage == "propose":
            state.proposal, state.receipt = counted, receipt
        elif counted:
            state.own, state.action = counted, query.action
        return evaluation

    async def _is_counted_already(self, flow: Flow, query: Query, receipt: str) -> bool:
        """Returns whether the call repeats one that was sent, or is read again in a stored response."""
        if receipt:
            assert isinstance(flow.request, ModelRequest)
            is_new = flow.request.format.purpose == "generate" and not flow.line
            return not is_new and await self._receipts.get(_RECEIPTS, receipt, "") is not None
        if query.purpose != "send":
            return False
        if await flow.plan.approvals.is_repeat(flow):
            return True
        retry = flow.state[_State].retry_receipt
        return bool(retry) and await self._receipts.get(_RECEIPTS, retry, "") is not None

    def buffering(self, flow: Flow, permit: Permit[ToolRequest]) -> Buffering:
        """Has a mount read a short result, in which the service's own code may say that it did nothing."""
        is_counted = (state := flow.state.get(_State)) is not None and state.own is not None
        return Buffering.IF_SHORT if is_counted and permit.request.tool.shape else Buffering.NONE

    async def on_reserve(self, flow: Flow, attempt: Attempt) -> None:
        """Counts a model request anew for a fallback, which may come under other totals."""
        if isinstance(attempt, ModelAttempt) and flow.facts.is_stateful:
            action, state = attempt.evaluation.action, flow.state[_State]
            first = attempt.permit.evaluation.action
            if action is not (state.action or first):
                state.may_have_run = False
                enforce(flow, await evaluate(flow, action, purpose="send"))

    async def on_tool_call(self, flow: Flow, attempt: ModelAttempt, call: DeliveredToolCall) -> None:
        if (state := flow.state.get(_State)) and (counted := state.proposal):
            state.delivered, state.proposal = [*state.delivered, (counted, state.receipt)], None
            if state.receipt and (attempt.request.summary.leaves_state or flow.line):
                item = Item(b"", time.time() + RETENTION, flow.caller.agent)
                await self._receipts.put(_RECEIPTS, state.receipt, "", item)

    def on_attempt_end(self, flow: Flow, attempt: Attempt, is_last: bool) -> None:
        if (state := flow.state.get(_State)) is None:
            return
        state.may_have_run |= _may_have_run(flow, attempt)
        # The calls in a response that the product never got are given back.
        lost = [(state.proposal, "")] if state.proposal else []
        if not (attempt.progress.is_committed or (is_last and flow.outcome == "ok")):
            lost += state.delivered
        state.proposal, state.delivered = None, ()
        for counted, receipt in lost:
            flow.writes.append(self._store.undo(*counted))
            if receipt:
                flow.writes.append(self._background.spawn(self._receipts.take(_RECEIPTS, receipt, "")))

    def on_finish(self, flow: Flow, outcome: Outcome) -> None:
        if (state := flow.state.get(_State)) is None:
            return
        if state.of_lines and not state.may_have_run:
            flow.writes.extend(self._store.undo(*each) for each in state.of_lines)
        if not state.own:
            return
        if flow.line:  # It runs if its batch does.
            of_batch = flow.line.parent.state[_State]
            of_batch.of_lines = of_batch.of_lines or []
            of_batch.of_lines.append(state.own)
        elif not state.may_have_run:
            flow.writes.append(self._store.undo(*state.own))
        elif state.retry_receipt and outcome != "ok":
            lifetime = min(each.window for each in state.own.charges) * _RETRY_SHARE
            item = Item(b"", time.time() + lifetime, flow.caller.agent)
            noted = self._receipts.put(_RECEIPTS, state.retry_receipt, "", item)
            flow.writes.append(self._background.spawn(noted))


def _retry_receipt(flow: Flow, charges: Sequence[Charge]) -> str:
    """Returns the name that all tries of a keyed call to an idempotent tool share, since it acts once."""
    request = flow.request
    if not (isinstance(request, ToolRequest) and request.key and request.tool.is_idempotent):
        return ""
    call = fingerprint(request.tool.key, request.arguments)
    return short_digest(flow.caller.digest, request.key, call, *(each.counter for each in charges))


def _may_have_run(flow: Flow, attempt: Attempt) -> bool:
    """Returns False only if the attempt surely did nothing. An error alone does not show that."""
    progress = attempt.progress
    is_ok = attempt_outcome(progress, attempt.error) == "ok"
    if not isinstance(attempt, ToolAttempt):
        return is_ok or (progress.is_sent and not 300 <= progress.status < 500)
    if attempt.served_from or attempt.is_unfinished:
        return False
    tool = attempt.request.tool
    if attempt.is_declined is None and attempt.delivered and tool.shape:  # A mount passes a result on unread.
        with suppress(Unreadable, ProxyError):
            return not parse_result(flow, tool, attempt.delivered).is_declined
    return (is_ok and attempt.is_declined is not True) or (progress.is_sent and not attempt.has_done_nothing)

"""Takes the call's place at its breakers, and its share of every limit and budget. `settle` gives back."""

import asyncio
import time
from dataclasses import replace

from proxy.call import Call, ModelExchange, Spared
from proxy.errors import ProxyError
from proxy.features.breakers.breaker import CallResult
from proxy.features.quotas import limit_errors
from proxy.features.quotas.reservations import CONCURRENT, MONEY, PACE, Reservation
from proxy.features.quotas.rules import Quota
from proxy.stages import observing, runaway, spending
from proxy.stages.settle import release
from proxy.tools.catalog import spelling_for_models


class NearBudget(Exception):
    """The call must be routed again, now that its `cheaper` model is known."""


async def reserve(call: Call, *, is_sending: bool = True) -> None:
    model = call.model
    if model:
        if not call.runtime.prices.is_loaded:
            await call.runtime.prices.load()
        if not call.is_counted and runaway.may_have_run_away(call, model):
            await runaway.check_history(call, model)
    claim = await _admit(call, model, is_sending)
    if not claim.is_admitted and limit_errors.may_fit_soon(claim):
        claim = await _wait_for_budget(call, model, claim, is_sending)
    if not claim.is_admitted:
        raise _not_admitted(call, model, claim)
    call.is_counted = True
    if call.counted_at is not None:
        call.counted_at += claim.gates
    if claim.delay > 0:
        await _wait_for_turn(call, claim.delay)


async def _admit(call: Call, model: ModelExchange | None, is_sending: bool) -> Reservation:
    """Returns the claim with the store's answer. If it is not admitted, the call holds nothing."""
    while True:
        try:
            if is_sending:  # First: an open breaker spends no tokens.
                call.ticket = call.upstream.breakers.admit(call.breaker_name, time.monotonic())
        except ProxyError:
            if call.use:  # An agent that keeps at a paused tool is as much a runaway.
                await runaway.check_session(call)
            raise
        call.claim = claim = _claim(call, model, is_sending)
        await (_admit_observed(call, claim) if call.is_observed else _ask_meter(call, claim))
        if (claim := call.claim).is_admitted:
            return claim
        release(call)
        if not claim.is_runaway:
            return claim
        await runaway.check_session(call)


async def _ask_meter(call: Call, claim: Reservation) -> None:
    """Estimates the prompt only if a budget cannot cover its bound, since that takes a pass over it."""
    await call.runtime.meter.admit(claim)
    model = call.model
    if model and model.least_input is None and any(each.gate.measure == MONEY for each in claim.blocked_by):
        spending.need_least(model, claim)
        claim.blocked_by = ()
        await call.runtime.meter.admit(claim)


async def _wait_for_budget(
    call: Call, model: ModelExchange | None, claim: Reservation, is_sending: bool
) -> Reservation:
    """Returns the last answer. Calls in flight hold the budget, and will give most of that back."""
    name = call.agent, *(each.gate.key for each in claim.blocked_by)
    with call.model_not_to_blame(), call.waiting():
        async with call.runtime.meter.queues.turn(name) as turn:
            while True:
                claim = await _admit(call, model, is_sending)
                if claim.is_admitted:
                    turn.note_admitted()
                is_waiting = limit_errors.may_fit_soon(claim) and not call.runtime.draining.is_set()
                if not (is_waiting and await turn.wait_for_release()):
                    return claim


async def _admit_observed(call: Call, claim: Reservation) -> None:
    """A call that would be refused takes nothing from the limits, so they read as if enforced."""
    meter = call.runtime.meter
    try:
        await _ask_meter(call, claim)
        budget = None if limit_errors.may_fit_soon(claim) else limit_errors.budget_to_spare(claim)
        if budget is not None:
            message = f"{budget.gate.label} is nearly spent, so '{budget.gate.cheaper}' would serve."
            observing.note(
                call, Spared("downgrade", [{"part": "limit", "code": "BUDGET_NEAR", "message": message}])
            )
            claim.may_downgrade, claim.blocked_by = False, ()
            await meter.admit(claim)
        if all(each.gate.measure == PACE for each in claim.blocked_by):
            return
        refusal = None if limit_errors.may_fit_soon(claim) else limit_errors.refusal_of(claim)
    except ProxyError as error:
        refusal = error
        meter.settle(claim)
    if refusal:
        observing.note_refusal(call, "refuse", None, refusal)
    assert call.quota is not None
    call.quota = replace(call.quota, spending=call.quota.wallet.budgets)
    paces = tuple(gate for gate in claim.gates if gate.measure == PACE)  # They protect the upstream.
    call.claim = Reservation(paces, holder=call.task)
    await meter.admit(call.claim)


async def _wait_for_turn(call: Call, seconds: float) -> None:
    """The time is not the model's, and the calls that go first may open a breaker."""
    breakers = call.upstream.breakers
    if call.ticket:
        breakers.report(call.ticket, CallResult.NEUTRAL, time.monotonic())
    with call.model_not_to_blame(), call.waiting():
        await asyncio.sleep(seconds)
    call.ticket = breakers.admit(call.breaker_name, time.monotonic())


async def admit_unsent(call: Call) -> None:
    """For a call that may be answered without an upstream."""
    await reserve(call, is_sending=False)
    release(call)


def _claim(call: Call, model: ModelExchange | None, is_sending: bool) -> Reservation:
    now = call.runtime.meter.now()
    call.quota = quota = _quota(call, now)
    if model:
        model.tariff = spending.tariff_of(call, model.choice, now)
        spending.measure(model)
    gates = quota.requests
    if call.counted_at is None:
        gates = ()
    elif call.is_counted:  # A fallback or a retry is the same request, except to a new model or upstream.
        taken = {gate.key for gate in call.counted_at}
        gates = tuple(gate for gate in gates if gate.is_about_the_target and gate.key not in taken)
    if call.mcp and call.is_listening:
        gates += tuple(gate for gate in quota.sending if gate.measure != CONCURRENT and is_sending)
    elif is_sending:
        gates += quota.sending
    if model and quota.spending and model.format.purpose in ("generate", "embed"):
        claim = spending.claim_of(call, model, quota, gates)
        if model.least_input is not None:
            spending.need_least(model, claim)
        claim.may_downgrade = not (call.is_counted or model.cheaper) and spending.may_downgrade(model)
    else:
        claim = Reservation(gates)
    claim.holder = call.task
    if call.stated.session and not call.is_counted:
        claim.step = runaway.step_of(call)
    return claim


def _quota(call: Call, now: float) -> Quota:
    quotas, action, use = call.runtime.quotas, call.action, call.use
    tool, access = None, None
    if use:
        tool = use.tool.name, spelling_for_models(use.tool.name), *use.tool.settings.aliases
        access = "write" if use.tool.is_write else "read"
    elif action.kind == "request" and not call.model and action.details:
        access = "read" if action.details["descriptor"]["permission"] == "read_only" else "write"
    session = call.stated.session if quotas.tells_sessions_apart else None
    what = (action.name if action.kind == "model" else None, tool, call.upstream_name, access, session)
    call.day = quotas.calendar.day(now)
    return quotas.quota(call.day, spending.who(call), what)


def _not_admitted(call: Call, model: ModelExchange | None, claim: Reservation) -> Exception:
    if model and (budget := limit_errors.budget_to_spare(claim)):
        if budget.used >= budget.gate.near:
            call.runtime.quotas.note_near(budget.gate)
        model.cheaper = budget.gate.cheaper
        return NearBudget()
    return limit_errors.refusal_of(claim)

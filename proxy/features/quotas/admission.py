"""Takes an attempt's share of every limit and budget from the store, or says why it cannot."""

from collections.abc import Callable
from contextlib import AsyncExitStack, nullcontext
from dataclasses import replace

from proxy.config.selectors import Who
from proxy.core import observe
from proxy.core.attempt import Attempt, ModelAttempt
from proxy.core.caller import Caller
from proxy.core.decisions import DryRunViolation
from proxy.core.feature import Reroute
from proxy.core.flow import Flow
from proxy.core.metering import Metering
from proxy.core.request import ModelRequest
from proxy.errors import ProxyError
from proxy.features.quotas import limit_errors, spending
from proxy.features.quotas.pricing.catalog import PriceCatalog
from proxy.features.quotas.reservations import CONCURRENT, MONEY, NOTHING, PACE, QuotaCounter, Reservation
from proxy.features.quotas.rules import Quota, Quotas
from proxy.features.quotas.runaway.guard import RunawayGuard
from proxy.features.quotas.state import Charge, QuotaState, is_counted
from proxy.features.quotas.store.base import QuotaStore
from proxy.forwarding.mcp.actions import is_listening
from proxy.tools.catalog import spelling_for_models
from proxy.upstream.pacing import Pacer


def who_of(caller: Caller) -> Who:
    user = caller.user
    return caller.agent, user.tenant, user.trusted_tenant, user.id


def quota_with_key(caller: Caller, day: str, of_agent: Callable[[Who], Quota]) -> Quota:
    """Returns the quota of a caller who may have an issued key, given that of each agent on its own."""
    if (key := caller.context.issued_key) is None:
        return of_agent(who_of(caller))
    from proxy.features.quotas import chains

    return chains.quota_of(key, day, who_of(caller), of_agent)


class Admission:
    """Admits requests by one revision's limits and budgets."""

    def __init__(
        self, store: QuotaStore, rules: Quotas, prices: PriceCatalog, runaways: RunawayGuard
    ) -> None:
        self._store, self._rules, self._prices, self._runaways = store, rules, prices, runaways
        self._pacers: dict[str, Pacer] = {}
        """The pacer of each paced upstream at which a request has had to wait, by its counter's key."""

    async def admit_unsent(self, flow: Flow) -> None:
        """Counts a request that reaches no upstream, and so holds nothing."""
        charge = await self._reserve_until_decided(flow, None)
        self._require_admitted(flow, None, charge)
        self._release(flow, charge)

    async def require_room(self, flow: Flow) -> None:
        """Raises if one of the caller's limits on requests is used up, and takes nothing from them.

        A limit on a model or an upstream is left to the attempt, since a fallback may pass it.
        """
        quota = self._quota_of(flow, self._rules.calendar.day(self._store.now()))
        counters = _counters_of(flow, flow.state[QuotaState], quota, is_sending=False)
        if own := tuple(each for each in counters if not each.is_about_the_target):
            reservation = Reservation(own, holds=NOTHING, holder=flow.task)
            await self._store.admit(reservation)
            self._store.settle(reservation)
            if not reservation.is_admitted:
                raise limit_errors.error_of(reservation)

    async def admit(self, flow: Flow, attempt: Attempt) -> None:
        """Leaves a `Charge` with an admitted reservation in the attempt's state, or raises."""
        if isinstance(attempt, ModelAttempt):
            if not self._prices.is_loaded:
                await self._prices.load()
            if attempt.request.format.is_metered:
                from proxy.features.quotas import metered

                await metered.measure(attempt)
            if self._runaways.may_show_in_history(flow, attempt.request):
                with attempt.queued():
                    await self._runaways.check_history(flow, attempt.request)
        elif attempt.extension:
            await self._prices.load()
        charge = await self._reserve_until_decided(flow, attempt)
        if not charge.last_tried.is_admitted and limit_errors.may_fit_soon(charge.last_tried):
            charge = await self._wait_for_budget(flow, attempt, charge)
        reservation = self._require_admitted(flow, attempt, charge)
        if reservation.delay > 0:
            attempt.is_reserved = True  # It has passed the caller's limits, whatever happens during the wait.
            with attempt.queued(), flow.waiting():  # The requests that go first may open a breaker.
                await self._pacer_of(reservation).wait_for_turn(reservation.delay)

    def _pacer_of(self, reservation: Reservation) -> Pacer:
        pace = next(each for each in reservation.counters if each.measure == PACE)
        if pace.key not in self._pacers:
            self._pacers[pace.key] = Pacer(pace.per_second)
        return self._pacers[pace.key]

    def _require_admitted(self, flow: Flow, attempt: Attempt | None, charge: Charge) -> Reservation:
        """Returns the admitted reservation, or raises the reason why there is none."""
        state, reservation = flow.state[QuotaState], charge.last_tried
        if reservation.is_admitted:
            state.is_counted, state.counted_at = True, state.counted_at + reservation.counters
            return reservation
        if isinstance(attempt, ModelAttempt) and (
            budget := limit_errors.budget_to_downgrade_for(reservation)
        ):
            if budget.used >= budget.counter.near:
                self._rules.note_near(budget.counter)
            state.cheaper_model = budget.counter.cheaper
            raise Reroute
        raise limit_errors.error_of(reservation)

    async def _reserve_until_decided(self, flow: Flow, attempt: Attempt | None) -> Charge:
        """Tries to reserve, and tries again each time that a person lets a runaway session go on."""
        while True:
            charge = self._new_charge(flow, attempt)
            await (self._reserve_observed if flow.caller.is_observed else self._reserve)(
                flow, attempt, charge
            )
            if charge.last_tried.is_admitted:
                return charge
            self._release(flow, charge)
            if not charge.last_tried.is_runaway:
                return charge
            with attempt.queued() if attempt else nullcontext():
                await self._runaways.check_session(flow)

    def _release(self, flow: Flow, charge: Charge) -> None:
        reservation, charge.reservation = charge.reservation, None
        if write := self._store.settle(reservation):
            flow.writes.append(write)

    async def _reserve(self, flow: Flow, attempt: Attempt | None, charge: Charge) -> None:
        """Asks the store to admit the charge's reservation.

        The prompt's size is estimated only if a budget cannot cover its bound, since that reads all of it.
        """
        reservation = charge.last_tried
        await self._store.admit(reservation)
        is_short = reservation.blocked_by and any(
            each.counter.measure == MONEY for each in reservation.blocked_by
        )
        if is_short and isinstance(attempt, ModelAttempt) and flow.state[QuotaState].least_input is None:
            spending.need_least(flow.state[QuotaState], attempt, charge, reservation)
            reservation.blocked_by = ()
            await self._store.admit(reservation)

    async def _reserve_observed(self, flow: Flow, attempt: Attempt | None, charge: Charge) -> None:
        """Tries to reserve for an agent in observe mode.

        A request that would be refused takes nothing, so the counters read as they would if enforced.
        """
        reservation = charge.last_tried
        try:
            await self._reserve(flow, attempt, charge)
            budget = (
                None
                if limit_errors.may_fit_soon(reservation)
                else limit_errors.budget_to_downgrade_for(reservation)
            )
            if budget is not None:
                message = (
                    f"{budget.counter.label} is nearly spent, so '{budget.counter.cheaper}' would serve."
                )
                observe.note(
                    flow,
                    DryRunViolation(
                        "downgrade", [{"part": "limit", "code": "BUDGET_NEAR", "message": message}]
                    ),
                )
                reservation.may_downgrade, reservation.blocked_by = False, ()
                await self._store.admit(reservation)
            if all(each.counter.measure == PACE for each in reservation.blocked_by):
                return
            refusal = None if limit_errors.may_fit_soon(reservation) else limit_errors.error_of(reservation)
        except ProxyError as error:
            refusal = error
            self._store.settle(reservation)
        if refusal:
            observe.refuse(flow, refusal)
        charge.quota = replace(charge.quota, spending=charge.quota.scope.budgets)
        # A pace still applies, since it protects the upstream.
        paces = tuple(each for each in reservation.counters if each.measure == PACE)
        charge.reservation = charge.last_tried = Reservation(paces, holder=flow.task)
        await self._store.admit(charge.last_tried)

    async def _wait_for_budget(self, flow: Flow, attempt: Attempt, charge: Charge) -> Charge:
        """Waits for requests in flight to release the budget that they hold, and returns the last charge.

        The attempt takes its leases again before each try, so a breaker that has opened spends no tokens.
        """
        name = flow.caller.agent, *(each.counter.key for each in charge.last_tried.blocked_by)
        async with AsyncExitStack() as stack:
            with attempt.queued(), flow.waiting():
                turn = await stack.enter_async_context(self._store.queues.turn(name))
            while True:
                charge = await self._reserve_until_decided(flow, attempt)
                if charge.last_tried.is_admitted:
                    turn.note_admitted()
                if not limit_errors.may_fit_soon(charge.last_tried) or flow.plan.host.draining.is_set():
                    return charge
                with attempt.queued(), flow.waiting():
                    if not await turn.wait_for_release():
                        return charge

    def _new_charge(self, flow: Flow, attempt: Attempt | None) -> Charge:
        """Returns a charge whose reservation has not been sent to the store yet."""
        now, state = self._store.now(), flow.state[QuotaState]
        day = self._rules.calendar.day(now)
        charge = Charge(self._quota_of(flow, day), day)
        counters = _counters_of(flow, state, charge.quota, is_sending=attempt is not None)
        reservation = None
        if isinstance(attempt, ModelAttempt):
            reservation = spending.reservation_of(flow, attempt, charge, counters, self._prices, now)
        elif attempt and attempt.extension:
            from proxy.features.quotas import cache_storage

            reservation = cache_storage.reservation_of(flow, attempt, charge, counters, self._prices, now)
        charge.reservation = charge.last_tried = reservation = reservation or Reservation(counters)
        reservation.holder = flow.task
        if flow.caller.context.session and not is_counted(flow):
            reservation.step = self._runaways.step_of(flow)
        if attempt:
            attempt.state[Charge] = charge
        return charge

    def _quota_of(self, flow: Flow, day: str) -> Quota:
        action, upstream, names, access = flow.action, flow.upstream, None, None
        assert action is not None
        if tool := action.tool:
            names = tool.name, spelling_for_models(tool.name), *tool.settings.aliases
            access = "write" if tool.is_write else "read"
        elif action.kind == "request" and action.details and not isinstance(flow.request, ModelRequest):
            access = "read" if action.details["descriptor"]["permission"] == "read_only" else "write"
        caller, session = flow.caller, None
        if self._rules.tells_sessions_apart:
            session = caller.root_session if caller.context.issued_key else caller.context.session
        what = (
            action.name if action.kind == "model" else None,
            names,
            upstream and upstream.name,
            access,
            session,
        )
        if caller.context.issued_key:
            return quota_with_key(caller, day, lambda who: self._rules.quota(day, who, what))
        return self._rules.quota(day, who_of(caller), what)


def _counters_of(
    flow: Flow, state: QuotaState, quota: Quota, *, is_sending: bool
) -> tuple[QuotaCounter, ...]:
    """Returns the counters of requests, paces and concurrent calls that the attempt must pass."""
    if flow.state.get(Metering):
        return ()
    counters = quota.requests
    if flow.inbound.is_deferred:  # It passed them when it asked for approval.
        counters = ()
    elif state.is_counted:  # A fallback or a retry is the same request, except to a new model or upstream.
        taken = {each.key for each in state.counted_at}
        counters = tuple(each for each in counters if each.is_about_the_target and each.key not in taken)
    if not (is_sending and quota.sending):
        return counters
    return counters + tuple(
        each for each in quota.sending if each.measure != CONCURRENT or not is_listening(flow)
    )

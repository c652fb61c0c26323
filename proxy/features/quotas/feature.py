"""Reserves each attempt's share of every limit and budget, and settles it by what was used."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from aiohttp import web

from adapters.errors import Malformed
from adapters.json_text import JsonObject
from proxy import money
from proxy.core import observe
from proxy.core.attempt import Attempt, ModelAttempt
from proxy.core.context import BuildContext, Live
from proxy.core.feature import Feature, ToolHandler
from proxy.core.flow import Flow
from proxy.core.outcome import Outcome
from proxy.core.permit import Permit
from proxy.core.ports import Accounts
from proxy.core.record import Record
from proxy.core.request import ModelRequest, Request, ToolRequest
from proxy.core.upstream import Routing
from proxy.error_log import ErrorLog
from proxy.errors import ProxyError
from proxy.features.quotas import recovery
from proxy.features.quotas.admission import Admission
from proxy.features.quotas.billing import Billing
from proxy.features.quotas.downgrade import is_downgraded, with_cheaper_first
from proxy.features.quotas.in_flight import journal_attempt
from proxy.features.quotas.late_usage import LateUsageReader
from proxy.features.quotas.metrics import QuotaMetrics
from proxy.features.quotas.pricing.catalog import PriceCatalog, SharedList
from proxy.features.quotas.reservations import Bill, Reservation
from proxy.features.quotas.rules import Quotas
from proxy.features.quotas.runaway.guard import RunawayGuard
from proxy.features.quotas.state import Charge, QuotaState
from proxy.features.quotas.store.base import QuotaStore
from proxy.identity.issued_key import IssuedKey
from proxy.storage.hash_store import OPEN_BATCHES, HashStore

if TYPE_CHECKING:
    from proxy.core.batches import Ledger

_MAINTAIN_EVERY = 0.25
_READ_AT_ONCE = 500
_WORKERS_NEED_REDIS = "each worker would count a key's `budget` on its own; set `state.redis`"
_FOLLOW_BATCHES_AFTER, _FOLLOW_BATCHES_EVERY = 2.0, 30.0


class QuotaFeature(Feature, Accounts):
    """Enforces limits, budgets, paces and runaway guards, and bills each attempt at a model."""

    holds_in_observe_mode = True  # Pacing protects the upstream. `Admission` waives the rest.

    def __init__(self, context: BuildContext, previous: Self | None) -> None:
        config, metrics = context.config, context.host.metrics
        self.store = context.storage.get(QuotaStore)
        self.rules = Quotas(config, context.audit.scrubber.name)
        self._audit_log = context.audit.log
        self.price_list: SharedList = previous.price_list if previous else SharedList()
        self._prices = PriceCatalog(config, self.price_list)
        self.late_reader: LateUsageReader = previous.late_reader if previous else LateUsageReader()
        self.metrics: QuotaMetrics = previous.metrics if previous else QuotaMetrics(metrics)
        self._agents = list(config.agents)
        self._runaways = RunawayGuard(config, self.store, self.metrics.runaways)
        self._admission = Admission(self.store, self.rules, self._prices, self._runaways)
        self._billing = Billing(context.storage, self.rules, self._prices, self.metrics)
        self._context = context
        self._counts_apart = context.host.is_worker and not config.state.redis

    @classmethod
    def build(cls, context: BuildContext, previous: Self | None) -> Self:
        return cls(context, previous)

    def activate(self) -> None:
        self._prices.prepare()
        self.metrics.expect(self._agents)

    async def start(self) -> None:
        await self.store.restore_buckets()
        await self.recover()  # What a killed sidecar spent counts before any new request.

    async def recover(self) -> None:
        await recovery.recover(self.store, self._audit_log)

    @classmethod
    async def run(cls, live: Live[Self]) -> None:
        recovering = recovery.keep_recovering(lambda: live.all[-1].recover())
        await asyncio.gather(maintain_stores(live), recovering, _keep_following_batches(live))

    @cached_property
    def batches(self) -> "Ledger":
        from proxy.features.quotas.batch_ledger import BatchLedger

        return BatchLedger(self._context, self.rules, self._prices, self.metrics)

    def checked_budget(self, given: Any) -> JsonObject:
        from proxy.features.quotas import key_budgets

        budget = key_budgets.checked(given, self._context.config)
        if self._counts_apart:
            raise Malformed(_WORKERS_NEED_REDIS)
        return budget

    async def spent_by(self, keys: Sequence[IssuedKey]) -> list[JsonObject]:
        from proxy.features.quotas import key_budgets

        day = self.rules.calendar.day(self.store.now())
        counters = [dict(key_budgets.reported(each, day)) for each in keys]
        await self.store.catch_up()
        wanted, amounts = [each for of_key in counters for each in of_key.values()], list[int]()
        for start in range(0, len(wanted), _READ_AT_ONCE):
            amounts += await self.store.spent(wanted[start : start + _READ_AT_ONCE])
        spent = dict(zip(wanted, map(money.text, amounts), strict=True))
        return [{name: spent[counter] for name, counter in each.items()} for each in counters]

    async def follow_batches(self) -> None:
        """Settles the batches that have ended, if any sidecar on this store has created one lately."""
        host, store = self._context.host, self._context.storage.get(HashStore)
        if host.is_serving and not store.is_surely_empty and (await store.read([OPEN_BATCHES]))[0]:
            from proxy.forwarding.batches.follower import follow_open_batches

            await follow_open_batches(host)

    async def on_routing(self, flow: Flow, request: ModelRequest, routing: Routing) -> Routing:
        key = flow.caller.context.issued_key
        # Such a key was issued before the sidecar had workers.
        if key and self._counts_apart and any(each.budget for each in key.lineage()):
            message = f"This key's budget cannot be enforced: {_WORKERS_NEED_REDIS}."
            observe.refuse(flow, ProxyError("STATE_UNAVAILABLE", message, retryable=False))
        state = flow.state.get(QuotaState)
        if (state and state.cheaper_model) or (self.rules.near and not flow.caller.is_observed):
            return await with_cheaper_first(
                flow, request, routing, self.rules, self._prices, self.store.now()
            )
        return routing

    async def around_tool(
        self, flow: Flow, permit: Permit[ToolRequest], proceed: ToolHandler
    ) -> web.StreamResponse:
        try:
            return await proceed(flow, permit)
        except ProxyError as error:
            if error.code == "CIRCUIT_OPEN":  # An agent that keeps at a paused tool is as much a runaway.
                try:
                    await self._runaways.check_session(flow)
                except ProxyError as stop:
                    stop.details = error.details | stop.details  # They may say how to resume the call.
                    raise
            raise

    async def on_unsent(self, flow: Flow, permit: Permit[Request]) -> None:
        await self._admission.admit_unsent(flow)

    async def before_guardrails(self, flow: Flow) -> None:
        if not (flow.caller.is_observed or flow.line):  # A line takes nothing from a limit on requests.
            await self._admission.require_room(flow)

    async def on_reserve(self, flow: Flow, attempt: Attempt) -> None:
        await self._admission.admit(flow, attempt)

    def on_send(self, flow: Flow, attempt: Attempt) -> None:
        if isinstance(attempt, ModelAttempt) and (charge := attempt.state.get(Charge)):
            flow.state[QuotaState].is_journaled = True
            journal_attempt(self.store, self._billing, flow, attempt, charge)

    async def on_model_response(self, flow: Flow, attempt: ModelAttempt) -> None:
        if attempt.request.format.purpose == "fetch" and (charge := attempt.state.get(Charge)):
            await self._billing.take_estimate(attempt, charge)

    async def on_disconnect(self, flow: Flow, attempt: ModelAttempt) -> None:
        if charge := attempt.state.get(Charge):
            await self.late_reader.read(flow, attempt, charge, self.store)

    def on_attempt_end(self, flow: Flow, attempt: Attempt, is_last: bool) -> None:
        charge, bill = attempt.state.get(Charge), None
        if charge and isinstance(attempt, ModelAttempt):
            bill = self._billing.bill(flow, attempt, charge)
            if is_last and attempt.sent_at and is_downgraded(attempt):
                self.metrics.downgrades[(flow.caller.agent,)] += 1
        elif charge and attempt.extension:
            from proxy.features.quotas import cache_storage

            bill = cache_storage.bill(flow, attempt, charge, self.rules, self.metrics)
        self._settle(flow, charge.reservation if charge else None, bill, is_last=is_last)

    def on_record(self, flow: Flow, record: Record) -> None:
        if (state := flow.state.get(QuotaState)) and state.runaway_approval:
            record.trusted["runaway_approval_id"] = state.runaway_approval

    def on_finish(self, flow: Flow, outcome: Outcome) -> None:
        if flow.attempt is None:  # A refusal counts for its session too.
            self._settle(flow, None, None, is_last=True)
        elif flow.state[QuotaState].is_journaled:
            self.store.note_recorded(flow.id)

    def _settle(
        self, flow: Flow, reservation: Reservation | None, bill: Bill | None, *, is_last: bool
    ) -> None:
        """Settles an attempt. The last one also updates the request's session, in the same round trip."""
        delta = self._runaways.delta_of(flow) if is_last and flow.caller.context.session else None
        if (reservation or delta) and (write := self.store.settle(reservation, bill, delta)):
            flow.writes.append(write)


async def maintain_stores(live: Live[Any]) -> None:
    errors = ErrorLog()
    while True:
        await asyncio.sleep(_MAINTAIN_EVERY)
        for store in {each.store for each in live.all}:
            with errors.log_and_continue("Maintaining the quota store"):
                await store.maintain()


async def _keep_following_batches(live: Live[Any]) -> None:
    errors = ErrorLog()
    await asyncio.sleep(_FOLLOW_BATCHES_AFTER)
    while True:
        with errors.log_and_continue("Following batches"), suppress(ProxyError):  # The store has logged why.
            await live.all[-1].follow_batches()
        await asyncio.sleep(_FOLLOW_BATCHES_EVERY)


FEATURE = QuotaFeature

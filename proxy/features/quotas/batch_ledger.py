"""Charges a batch's estimate as spend when it is created, and corrects that once from its results.

A lease would end with its process. Spend outlives a restart and is shared by a fleet, so the estimate holds
until some sidecar replaces it, and stays if none ever can.
"""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Sequence
from dataclasses import astuple, dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple

from adapters import json_text
from adapters.formats.contract import Units, Usage
from proxy import money
from proxy.core import observe
from proxy.core.batches import GROUPS_PER_PAGE, KEPT_FOR, Batch, Group, Ledger, Model, Size, Tally
from proxy.core.context import BuildContext
from proxy.core.flow import Flow
from proxy.core.inbound import Inbound
from proxy.features.quotas import limit_errors, spending, usage_estimates
from proxy.features.quotas.admission import quota_with_key
from proxy.features.quotas.metrics import QuotaMetrics
from proxy.features.quotas.pricing.catalog import PriceCatalog
from proxy.features.quotas.pricing.prices import ModelPrice
from proxy.features.quotas.reservations import MONEY, TOKENS, Bill, Payer, QuotaCounter, Reservation, Totals
from proxy.features.quotas.rules import Quotas
from proxy.features.quotas.store.base import QuotaStore
from proxy.reporting.endings import usage_field
from proxy.routing import prompt
from proxy.storage.resource_store import Resource, ResourceStore

USUAL_SHARE = Fraction(1, 2)
"""The share of the online price that the providers charge for a batch."""
_SHORTEST_COUNTED_PERIOD = 3600.0
"""The period from which a limit on tokens counts a batch. A shorter one paces calls, and a batch has none."""


class _Estimate(NamedTuple):
    """What was charged for one group. It is stored as a JSON list."""

    line: Sequence[Any]
    model: str
    lines: int
    input: int
    output: int
    cost: str
    """The amount in digits, since it is too large for some parsers. It is empty without a price."""
    counters: Sequence[Sequence[Any]]
    """The budgets and the limits on tokens that it was charged to."""

    def bill(self, totals: Totals, limited_tokens: int) -> Bill:
        day, (agent, tenant, user, accounts), model, task = self.line
        line = day, Payer(agent, tenant, user, tuple(accounts)), model, task
        return Bill(line, totals, [QuotaCounter(*each) for each in self.counters], limited_tokens)

    def part(self, lines: Fraction) -> Totals:
        """Returns the estimate for so many of the lines."""
        share, calls = lines / self.lines, round(lines)
        tokens_in, tokens_out, cost = (round(share * each) for each in (self.input, self.output, self.amount))
        return Totals(calls, 0 if self.cost else calls, tokens_in, 0, tokens_out, cost)

    @property
    def amount(self) -> int:
        return int(self.cost or 0)


class _Charged:
    """The number of groups that a request has been charged for so far."""

    groups = 0


@dataclass
class _OfModel:
    """One model's part of a settlement."""

    totals: Totals = field(default_factory=Totals)
    reserved: int = 0
    is_priced: bool = False
    is_estimated: bool = False


class BatchLedger(Ledger):
    """The ledger of batches under one revision's prices, limits and budgets."""

    def __init__(
        self, context: BuildContext, rules: Quotas, prices: PriceCatalog, metrics: QuotaMetrics
    ) -> None:
        storage, models = context.storage, context.config.models.items()
        self._store, self._pages = storage.get(QuotaStore), storage.get(ResourceStore)
        self._background, self._host = storage.background, context.host
        self._rules, self._prices, self._metrics = rules, prices, metrics
        self._shares = {
            name: Fraction(str(each.price.batch)) for name, each in models if each.price and each.price.batch
        }

    async def prepare(self) -> None:
        await self._prices.load()

    def cost(self, batch: Batch, model: Model, usage: Usage) -> int | None:
        price = self._price(batch, model)
        return self._discounted(model, price.cost(usage)) if price and price.covers(usage) else None

    def likely_input(self, size: Size) -> int:
        return prompt.tokens_in(size.text_bytes) + size.files * spending.TOKENS_PER_FILE + size.expected_input

    def _price(self, batch: Batch, model: Model) -> ModelPrice | None:
        return self._prices.price_of(model.name, batch.upstream, model.id, self._store.now())

    def _discounted(self, model: Model, cost: int) -> int:
        share = self._shares.get(model.name, USUAL_SHARE)
        return cost * share.numerator // share.denominator

    # Creation

    async def reserve(self, flow: Flow, batch: Batch, page: int, groups: Sequence[Group]) -> int | None:
        await self.prepare()
        needs: Counter[QuotaCounter] = Counter()
        estimates = []
        for group in groups:
            estimates.append(self._estimate(flow, batch, group, needs))
            await asyncio.sleep(0)
        leases: list[Reservation] = []
        try:
            for counter, need in needs.items():
                amounts = (0, 0, 0, need, 0) if counter.measure == TOKENS else (0, 0, 0, 0, need)
                leases.append(lease := Reservation((counter,), amounts, amounts, holder=flow.task))
                await self._store.admit(lease)
                if not lease.is_admitted:
                    observe.refuse(flow, limit_errors.error_of(lease))
            details = {"estimates": [list(each) for each in estimates]}
            stored = Resource(_page_id(batch, page), "reservation", "", "", batch.upstream, flow.caller.agent)
            await self._pages.keep(stored._replace(expires_at=time.time() + KEPT_FOR, details=details))
            flow.state[_Charged].groups += len(groups)
            await self._charge([each.bill(Totals(cost=each.amount), each.input) for each in estimates])
        finally:
            # A batch may have a lease for each of its users, so the writes that have ended are let go.
            flow.writes[:] = [each for each in flow.writes if not each.done()]
            flow.writes.extend(filter(None, [self._store.settle_among_many(each) for each in leases]))
        return sum(each.amount for each in estimates) if any(each.cost for each in estimates) else None

    def _estimate(self, flow: Flow, batch: Batch, group: Group, needs: Counter[QuotaCounter]) -> _Estimate:
        """Returns a group's estimate, and adds to `needs` what it takes of each budget and limit."""
        (caller, model, size), rules = group, self._rules
        day = rules.calendar.day(self._store.now())
        session = caller.root_session if rules.tells_sessions_apart else None
        what = model.name, None, batch.upstream, None, session
        quota = quota_with_key(caller, day, lambda who: rules.uncached_quota(day, who, what))
        price, bound = self._price(batch, model), self._prices.output_bound(batch.upstream, model.id)
        images = Usage(
            0, 0, units=Units(images=size.images), image_kind=(size.image_kind[0], size.image_kind[1])
        )
        if price and not price.covers(images):
            price = None
        if quota.scope.budgets and not price:
            observe.refuse(flow, limit_errors.unpriced(model.name))
        # Nobody watches these responses, so only their maximum keeps them within a budget.
        most = bound if quota.scope.budgets else min(bound, usage_estimates.UNSEEN_OUTPUT)
        tokens_in, tokens_out = self.likely_input(size), size.stated_output + size.open_choices * most
        cost = (
            self._discounted(model, _most(price, size, tokens_in, tokens_out) + price.cost(images))
            if price
            else 0
        )
        counters = [each for each in quota.spending if each.measure == MONEY or _is_long(each)]
        for each in counters:
            needs[each] += cost if each.measure == MONEY else tokens_in + size.stated_output
        line = day, list(quota.scope.payer), rules.label(model.name), rules.label(caller.context.task)
        amount = str(cost) if price else ""
        return _Estimate(
            line, model.name, size.lines, tokens_in, tokens_out, amount, [*map(astuple, counters)]
        )

    async def _charge(self, bills: list[Bill]) -> None:
        """Hands every bill to the store before it first waits, so that a cancellation splits no page."""
        due = [each for each in bills if each.totals != Totals() or (each.counters and each.tokens)]
        if writes := list(filter(None, [self._store.settle_among_many(None, each) for each in due])):
            await asyncio.wait(writes)
        await self._store.catch_up()

    # Settlement

    def release(self, flow: Flow, batch: Batch) -> asyncio.Task[Any]:
        # A page may have been stored just as the request ended, and then it was never charged.
        return self._background.spawn(self._correct(batch._replace(groups=flow.state[_Charged].groups), 0))

    def settle(self, batch: Batch, used: Tally | int | None) -> asyncio.Task[Any]:
        return self._background.spawn(self._settle(batch, used))

    async def is_settled(self, batch: Batch) -> bool:
        first = await self._page(batch, 0)
        return first is None or "recorded" in first.details

    async def _settle(self, batch: Batch, used: Tally | int | None) -> None:
        if (first := await self._page(batch, 0)) is None or "recorded" in first.details:
            return
        by_model = await self._correct(batch, used)
        if await self._pages.note_once(first, "recorded"):
            for name, part in by_model.items():
                self._report(batch, name, part, used.usage.get(name) if isinstance(used, Tally) else None)

    async def _correct(self, batch: Batch, used: Tally | int | None) -> dict[str, _OfModel]:
        """Replaces the estimates of each page that nobody has settled, and returns the sums of all pages."""
        share = Fraction(1 if used is None else 0)
        if isinstance(used, int) and used:
            lines = sum([each.lines async for _, page in self._estimates(batch) for each in page.values()])
            share = min(Fraction(used, lines or 1), Fraction(1))
        by_model: defaultdict[str, _OfModel] = defaultdict(_OfModel)
        async for stored, page in self._estimates(batch):
            bills = []
            for group, estimate in page.items():
                part = by_model[estimate.model]
                guessed = Fraction(used.unknown[group]) if isinstance(used, Tally) else share * estimate.lines
                totals = estimate.part(guessed)
                if isinstance(used, Tally):
                    totals.add(_measured(used, group, estimate))
                part.totals.add(totals)
                part.reserved += estimate.amount
                part.is_priced |= bool(estimate.cost or totals.cost)
                part.is_estimated |= guessed > 0
                totals.cost -= estimate.amount
                limited = totals.output_tokens + max(0, totals.input_tokens - estimate.input)
                bills.append(estimate.bill(totals, limited))
                await asyncio.sleep(0)
            if await self._pages.note_once(stored, "settled"):
                await self._charge(bills)
        return by_model

    async def _estimates(self, batch: Batch) -> AsyncIterator[tuple[Resource, dict[int, _Estimate]]]:
        """Yields each page that was charged, with its estimates by the numbers of their groups."""
        for start in range(0, batch.groups, GROUPS_PER_PAGE):
            if stored := await self._page(batch, start // GROUPS_PER_PAGE):
                yield stored, dict(enumerate(map(_Estimate._make, stored.details["estimates"]), start))

    async def _page(self, batch: Batch, page: int) -> Resource | None:
        name = _page_id(batch, page)
        return (await self._pages.look_up([name])).get(name) if batch.key else None

    def _report(self, batch: Batch, model: str, part: _OfModel, usage: Usage | None) -> None:
        """Writes the audit record of one model's lines, and adds them to the metrics."""
        plan, totals, who, usage = self._host.plan, part.totals, batch.record or {}, usage or Usage(0, 0)
        usage.input, usage.cached, usage.output = (
            totals.input_tokens,
            totals.cached_tokens,
            totals.output_tokens,
        )
        usage.units, usage.estimated = totals.units, usage.estimated or part.is_estimated
        self._metrics.count_totals(plan, batch.agent, batch.upstream, model, totals)
        about = {"id": batch.id or None, "lines": totals.calls, "settled": True}
        record = {
            "event": "call",
            "outcome": "ok" if batch.id else "unknown",
            "status": None,
            "duration_ms": 0.0,
            "request_id": Inbound.deferred().id,
            **who,
            "kind": "model",
            "name": plan.audit.scrubber.text(model),
            "upstream": batch.upstream,
            "usage": usage_field(usage),
            "batch": about | ({"reserved": money.text(part.reserved)} if part.is_priced else {}),
            **({"cost": money.text(totals.cost)} if part.is_priced else {}),
        }
        plan.audit.log.append(json_text.dump_plain(record)[1:-1])


def _page_id(batch: Batch, page: int) -> str:
    return f"reservation:{batch.key}:{page}"


def _is_long(limit: QuotaCounter) -> bool:
    return round(limit.capacity / limit.per_second) >= _SHORTEST_COUNTED_PERIOD


def _most(price: ModelPrice, size: Size, tokens_in: int, tokens_out: int) -> int:
    """Returns the most that these tokens can cost online, at the rates of the longest prompt."""
    longest, for_1h = max(1, prompt.tokens_in(size.longest_text)), size.may_cache_for_an_hour
    of_prompt = price.most(longest, 0, may_cache_for_1h=for_1h)
    per_output = price.most(longest, 1, may_cache_for_1h=for_1h) - of_prompt
    return tokens_in * (of_prompt // longest) + tokens_out * per_output


def _measured(tally: Tally, group: int, estimate: _Estimate) -> Totals:
    """Returns what a group's results show. If its price has gone since, its lines cost their estimate."""
    (lines, tokens_in, cached, tokens_out), cost, units = tally.of(group)
    if cost is None:
        guess = estimate.part(Fraction(lines))
        return Totals(lines, guess.unpriced_calls, tokens_in, cached, tokens_out, guess.cost, units)
    return Totals(lines, 0, tokens_in, cached, tokens_out, cost, units)

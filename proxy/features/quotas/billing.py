"""Turns the usage of each attempt at a model into a bill."""

import json
import time
from contextlib import suppress

from adapters.formats.contract import Usage
from proxy import money
from proxy.core.attempt import ModelAttempt
from proxy.core.flow import Flow
from proxy.errors import ProxyError
from proxy.features.quotas import usage_estimates
from proxy.features.quotas.metrics import QuotaMetrics
from proxy.features.quotas.pricing.catalog import PriceCatalog
from proxy.features.quotas.reservations import MONEY, Bill, Line, Totals
from proxy.features.quotas.rules import Quotas
from proxy.features.quotas.state import Charge, QuotaState
from proxy.features.quotas.store import bills
from proxy.reporting.endings import usage_field
from proxy.routing import prompt
from proxy.storage.base import Storage
from proxy.storage.ownership_store import OwnershipStore, plain
from proxy.storage.ttl_store import Item, TtlStore

_CORRECTABLE_FOR = 30 * 86400.0
"""The seconds for which a provider keeps a response, and so for which its estimate can be corrected."""


class Billing:
    """Bills attempts by one revision's prices."""

    def __init__(self, storage: Storage, rules: Quotas, prices: PriceCatalog, metrics: QuotaMetrics) -> None:
        self._estimates, self._owners = storage.get(TtlStore), storage.get(OwnershipStore)
        self._background, self._label, self._metrics = storage.background, rules.label, metrics
        self.prices = prices

    def bill(self, flow: Flow, attempt: ModelAttempt, charge: Charge) -> Bill | None:
        """Returns the bill for an attempt that has ended, and adds it to the request's totals."""
        purpose = attempt.request.format.purpose
        is_metered = attempt.request.format.is_metered
        if is_metered or (
            purpose in ("generate", "embed", "cache") and (attempt.usage is None or attempt.usage.estimated)
        ):
            attempt.usage = usage_estimates.estimated_usage(flow, attempt, charge, self.prices)
        if (usage := attempt.usage) is None:
            return None
        if purpose not in ("generate", "embed", "cache", "fetch") and not is_metered:
            self._metrics.count_usage(flow, attempt, usage, None)
            return None
        bill = (
            _correction(charge, charge.earlier_estimate, usage)
            if charge.earlier_estimate
            else self.bill_for(flow, attempt, charge, usage)
        )
        if usage.estimated and attempt.response_id:
            self._allow_correction(flow, attempt, bill)
        elif usage.output > charge.most_output and charge.choices == 1 and not usage.estimated:
            self.prices.note_output(*attempt.candidate.key, usage.output)
        cost = bill.totals.cost if charge.price else None
        if cost is not None:
            flow.cost = (flow.cost or 0) + cost
        flow.state[QuotaState].billed_tokens += bill.tokens
        self._metrics.count_usage(flow, attempt, usage, cost)
        if attempt.log_entry is not None:
            attempt.log_entry |= {"usage": usage_field(usage)} | (
                {} if cost is None else {"cost": money.text(cost)}
            )
        return bill

    def bill_for(self, flow: Flow, attempt: ModelAttempt, charge: Charge, usage: Usage) -> Bill:
        if kept_for := attempt.request.summary.kept_for:
            from proxy.features.quotas import cache_storage

            usage.units = cache_storage.units_of(usage.input, kept_for)
        cost = charge.price.cost(usage) if charge.price else None
        calls, quota = int(attempt.request.format.purpose != "fetch"), charge.quota
        unpriced = calls if cost is None else 0
        totals = Totals(calls, unpriced, usage.input, usage.cached, usage.output, cost or 0, usage.units)
        line: Line = (
            charge.day,
            quota.scope.payer,
            self._label(attempt.candidate.name),
            self._label(flow.caller.context.task),
        )
        return Bill(line, totals, quota.spending)

    def _allow_correction(self, flow: Flow, attempt: ModelAttempt, bill: Bill) -> None:
        """Stores a response's estimated charge, so that a later fetch can replace it with real usage."""
        totals = bill.totals
        # A bucket cannot give tokens back, so it gets only those that were seen.
        seen = min(totals.output_tokens, prompt.tokens_in(attempt.output_bytes))
        bill.limited_tokens = totals.input_tokens + seen
        charged = Item(bills.encode(bill.line, totals), time.time() + _CORRECTABLE_FOR, flow.caller.agent)
        writes = (
            self._estimates.put("estimate", plain(attempt.response_id), "", charged),
            self._owners.note_estimate(attempt.response_id, totals.input_tokens, seen),
        )
        flow.writes.extend(map(self._background.spawn, writes))

    async def take_estimate(self, attempt: ModelAttempt, charge: Charge) -> None:
        """Reduces a fetch's usage to what is not yet counted, since every fetch reports all of it."""
        usage, attempt.usage, stored_id = attempt.usage, None, attempt.request.path.stored_id
        if usage is None:
            return
        with suppress(ProxyError):
            charged = await self._estimates.get("estimate", plain(stored_id), "")
            if seen := await self._owners.take_estimate(stored_id):
                rest = max(0, usage.input - seen[0]), max(0, usage.output - seen[1])
                if charged:
                    charge.earlier_estimate = bills.decode(json.loads(charged.value))
                    charge.earlier_estimate.limited_tokens = sum(rest)
                else:  # The store has dropped it, so nothing can be given back.
                    usage.input, usage.output = rest
                attempt.usage = usage


def _correction(charge: Charge, estimate: Bill, usage: Usage) -> Bill:
    """Returns the difference from the estimate, for whoever paid that and on that day. It may be negative."""
    charged, (day, payer, _, _) = estimate.totals, estimate.line
    usage.input = max(usage.input, charged.input_tokens)  # Only output was charged at its bound.
    cost = charge.price.cost(usage) - charged.cost if charge.price else 0
    usage.input, usage.output = usage.input - charged.input_tokens, usage.output - charged.output_tokens
    totals = Totals(0, 0, usage.input, usage.cached - charged.cached_tokens, usage.output, cost)
    counters = [
        each
        for each in charge.quota.spending
        if each.measure != MONEY
        or each.key in payer.accounts
        or (day.startswith(each.table) and each.key.endswith(payer.accounts))
    ]
    return Bill(estimate.line, totals, counters, estimate.limited_tokens)

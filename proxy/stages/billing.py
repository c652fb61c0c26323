"""Turns the usage of each attempt at a model into a bill."""

import json
import time
from contextlib import suppress

from adapters.formats.contract import Usage
from proxy.call import Call, ModelExchange
from proxy.errors import ProxyError
from proxy.features.quotas.reservations import MONEY, Bill, Line, Totals
from proxy.features.quotas.rules import Quota
from proxy.routing import prompt
from proxy.stages import counting, usage_estimates
from proxy.storage import bills
from proxy.storage.ownership_store import plain
from proxy.storage.ttl_store import Item

_CORRECTABLE_FOR = 30 * 86400.0
"""A provider keeps a response for this long."""


def bill_attempt(call: Call, model: ModelExchange) -> Bill | None:
    """Returns the bill for the attempt that has just ended, and adds it to the call's totals."""
    quota, purpose = call.quota, model.format.purpose
    if purpose in ("generate", "embed") and (model.usage is None or model.usage.estimated):
        model.usage = usage_estimates.estimated_usage(call, model)
    if (usage := model.usage) is None:
        return None
    if quota is None or purpose not in ("generate", "embed", "fetch"):
        counting.count_usage(call, model, usage, None)
        return None
    bill = _correction(model, quota, usage) if purpose == "fetch" else None
    if bill is None:
        bill = bill_for(call, model, quota, usage)
    if usage.estimated and model.answer_id:
        _allow_correction(call, model, bill)
    elif usage.output > model.most_output and model.answers == 1 and not usage.estimated:
        call.runtime.prices.note_output(*model.choice.key, usage.output)
    cost = bill.totals.cost if model.tariff else None
    if cost is not None:
        model.cost = (model.cost or 0) + cost
    model.billed_tokens += bill.tokens
    counting.count_usage(call, model, usage, cost)
    return bill


def bill_for(call: Call, model: ModelExchange, quota: Quota, usage: Usage) -> Bill:
    cost = model.tariff.cost(usage) if model.tariff else None
    calls, label = int(model.format.purpose != "fetch"), call.runtime.quotas.label
    totals = Totals(calls, calls if cost is None else 0, usage.input, usage.cached, usage.output, cost or 0)
    line: Line = call.day, quota.wallet.payer, label(model.choice.name), label(call.stated.task)
    return Bill(line, totals, quota.spending)


def _allow_correction(call: Call, model: ModelExchange, bill: Bill) -> None:
    """Stores what a response was charged, so that a fetch can put its real usage in the estimate's place."""
    runtime, totals = call.runtime, bill.totals
    # A bucket cannot give tokens back, so it gets only those that were seen.
    seen = min(totals.output_tokens, prompt.tokens_in(model.output_bytes))
    bill.limited_tokens = totals.input_tokens + seen
    charged = Item(bills.encode(bill.line, totals), time.time() + _CORRECTABLE_FOR, call.agent)
    writes = (
        runtime.shelf.put("estimate", plain(model.answer_id), "", charged),
        runtime.owners.note_estimate(model.answer_id, totals.input_tokens, seen),
    )
    call.writes += tuple(map(runtime.stores.background.spawn, writes))


async def take_estimate(call: Call, model: ModelExchange) -> None:
    """Leaves a fetch only the usage that is not counted yet. A stored response shows it at every fetch."""
    usage, model.usage, stored_id = model.usage, None, model.place.stored_id
    if usage is None:
        return
    with suppress(ProxyError):
        charged = await call.runtime.shelf.get("estimate", plain(stored_id), "")
        if seen := await call.runtime.owners.take_estimate(stored_id):
            rest = max(0, usage.input - seen[0]), max(0, usage.output - seen[1])
            if charged:
                model.estimate = bills.decode(json.loads(charged.value))
                model.estimate.limited_tokens = sum(rest)
            else:  # The shelf has dropped it, so nothing can be given back.
                usage.input, usage.output = rest
            model.usage = usage


def _correction(model: ModelExchange, quota: Quota, usage: Usage) -> Bill | None:
    """Returns the difference from the estimate, for whoever paid that and on that day. It may be negative."""
    if (estimate := model.estimate) is None:
        return None
    charged, (day, payer, _, _) = estimate.totals, estimate.line
    usage.input = max(usage.input, charged.input_tokens)  # Only output was charged at its bound.
    cost = model.tariff.cost(usage) - charged.cost if model.tariff else 0
    usage.input, usage.output = usage.input - charged.input_tokens, usage.output - charged.output_tokens
    totals = Totals(0, 0, usage.input, usage.cached - charged.cached_tokens, usage.output, cost)
    gates = [
        gate
        for gate in quota.spending
        if gate.measure != MONEY or (day.startswith(gate.table) and gate.key.endswith(payer.accounts))
    ]
    return Bill(estimate.line, totals, gates, estimate.limited_tokens)

"""Journals each attempt at a model before it is sent, so that a crash hides neither the call nor its cost."""

import time

import orjson

from proxy.call import Call, ModelExchange
from proxy.stages import billing, usage_estimates


def note_sending(call: Call, model: ModelExchange, who_and_what: bytes, trace_id: str | None) -> None:
    """`who_and_what` holds scrubbed members of the record."""
    if call.claim is None or call.quota is None:
        return None
    cost = model.cost
    if model.format.purpose not in ("generate", "embed"):
        return call.runtime.meter.note_call(call.id, _entry(who_and_what, trace_id, None, cost))
    usage = usage_estimates.usage_if_lost(call, model)
    estimate = billing.bill_for(call, model, call.quota, usage)
    if model.tariff:
        cost = (cost or 0) + estimate.totals.cost
    entry = _entry(who_and_what, trace_id, (usage.input, usage.output), cost)
    return call.runtime.meter.note_call(call.id, entry, (call.claim, estimate))


def _entry(
    who_and_what: bytes, trace_id: str | None, tokens: tuple[int, int] | None, cost: int | None
) -> bytes:
    own = orjson.dumps((time.time(), trace_id, tokens, cost if cost is None else str(cost)))
    return b"[%b,{%b}]" % (own, who_and_what)

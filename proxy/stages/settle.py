"""Gives back what the call held, and counts what it used."""

import time

from proxy.call import Call, ModelExchange
from proxy.limits.claims import Bill, SessionNews
from proxy.metrics import OTHER
from proxy.routing import prompt
from proxy.stages import runaway, spending, turns


def release(call: Call, bill: Bill | None = None, news: SessionNews | None = None) -> None:
    """What one attempt held."""
    if call.exchange:
        call.exchange.close()
    if call.ticket:
        call.upstream.breakers.report(
            call.ticket, call.verdict, time.monotonic(), was_reached=call.is_reached
        )
    if (call.claim or news) and (write := call.runtime.meter.settle(call.claim, bill, news)):
        call.writes += (write,)
    call.ticket, call.claim, call.is_reached = None, None, False


def settle(call: Call) -> None:
    if call.has_seat:
        call.runtime.bulkheads.leave(call.agent, call.id)
    is_unanswered = call.mcp or not (call.exchange and call.exchange.status)
    if call.is_sent and call.outcome == "abandoned" and is_unanswered and not call.may_be_repeated:
        call.outcome = "unknown"
    bill = None
    if model := call.model:
        _complete_usage(call, model)
        bill = spending.bill(call, model)
        if model.follows or model.proposals:
            turns.end(call, model)
    release(call, bill, runaway.news_of(call, bill.tokens if bill else 0) if call.stated.session else None)
    _count(call)


def _count(call: Call) -> None:
    metrics = call.runtime.metrics
    agent, upstream = call.agent or OTHER, call.upstream_name or OTHER
    metrics.requests[agent, upstream, call.action.kind if call.is_parsed else OTHER, call.outcome] += 1
    metrics.observe_duration(upstream, time.monotonic() - call.started)
    if call.refusal:
        metrics.refusals[agent, upstream, call.refusal.code] += 1
    if call.tally:
        for kind, count in call.masked.items():
            metrics.redactions[agent, kind] += count
        for labels, count in call.tally.items():
            metrics.values[agent, *labels] += count
    for would in {each.would for each in call.spared} if call.spared else ():
        metrics.observed[agent, would] += 1
    for flag in call.taint.flags:
        metrics.flags[agent, flag] += 1
    if model := call.model:
        if call.was_attempted and model.is_downgraded:
            metrics.downgrades[(agent,)] += 1
        if model.usage:
            metrics.tokens[agent, upstream, "input"] += model.usage.input
            metrics.tokens[agent, upstream, "output"] += model.usage.output
        for judged in model.offers.values():
            metrics.tools_withheld[agent, "offer"] += not judged.decision.allow
        for judged in model.proposals:
            metrics.tools_withheld[agent, "propose"] += not judged.decision.allow


def _complete_usage(call: Call, model: ModelExchange) -> None:
    if (model.usage is None or model.usage.estimated) and model.format.purpose in ("generate", "embed"):
        status = call.exchange.status if call.exchange else None
        # Whoever gave up waiting, the provider may have gone on.
        was_given_up = call.outcome == "abandoned" or (
            call.refusal is not None and call.refusal.status == 504
        )
        if status is not None and status < 300 and (status > 0 or was_given_up):
            model.usage = usage = prompt.completed_usage(model.body, model.usage, model.output_bytes)
            usage.output = min(usage.output, model.most_output or usage.output)
            if model.answer_id:
                noting = call.runtime.owners.note_estimate(model.answer_id, usage.input, usage.output)
                call.writes += (call.runtime.stores.background.spawn(noting),)

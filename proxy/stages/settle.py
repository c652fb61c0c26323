"""Gives back what the call held, and counts what it used."""

import time

from proxy.call import Call
from proxy.features.breakers.breaker import CallResult
from proxy.features.quotas.reservations import Bill, SessionDelta
from proxy.stages import billing, counting, runaway, spans, turns


def release(call: Call, bill: Bill | None = None, news: SessionDelta | None = None) -> None:
    """What one attempt held."""
    if call.exchange:
        call.exchange.close()
    if call.sent_at:
        _end_attempt(call)
    if call.ticket:
        call.upstream.breakers.report(
            call.ticket, call.verdict, time.monotonic(), was_reached=call.is_reached
        )
    if (call.claim or news) and (write := call.runtime.meter.settle(call.claim, bill, news)):
        call.writes += (write,)
    call.ticket, call.claim, call.is_reached = None, None, False


def _end_attempt(call: Call) -> None:
    ended = call.answered_at or time.monotonic()
    call.runtime.metrics.upstream_duration.observe(call.upstream.name, ended - call.sent_at)
    if call.verdict is CallResult.FAILURE:
        call.runtime.metrics.faults[(call.upstream.name,)] += 1
    call.waited += ended - call.sent_at
    call.sent_at = call.answered_at = 0.0
    if tracer := call.runtime.tracer:
        spans.end_attempt(call, tracer, ended)


def settle(call: Call) -> None:
    if call.has_seat:
        call.runtime.bulkheads.leave(call.agent, call.id)
    is_unanswered = call.mcp or not (call.exchange and call.exchange.status)
    if call.is_sent and call.outcome == "abandoned" and is_unanswered and not call.may_be_repeated:
        call.outcome = "unknown"
    bill = None
    if model := call.model:
        model.has_timed_out = call.refusal is not None and call.refusal.status == 504
        bill = billing.bill_attempt(call, model)
        if model.follows or model.proposals:
            turns.end(call, model)
    news = runaway.news_of(call, model.billed_tokens if model else 0) if call.stated.session else None
    release(call, bill, news)
    counting.count(call)
    if tracer := call.runtime.tracer:
        spans.end_call(call, tracer)

"""Gives back what the call held, and counts what it used."""

import time

from proxy.call import Call, ModelExchange
from proxy.limits.breaker import Verdict
from proxy.limits.claims import Bill, SessionNews
from proxy.routing import prompt
from proxy.stages import counting, runaway, spans, spending, turns


def release(call: Call, bill: Bill | None = None, news: SessionNews | None = None) -> None:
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
    if call.verdict is Verdict.FAILURE:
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
        _complete_usage(call, model)
        bill = spending.bill(call, model)
        if model.follows or model.proposals:
            turns.end(call, model)
    release(call, bill, runaway.news_of(call, bill.tokens if bill else 0) if call.stated.session else None)
    counting.count(call)
    if tracer := call.runtime.tracer:
        spans.end_call(call, tracer)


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

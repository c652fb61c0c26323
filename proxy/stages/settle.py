"""Gives back what the call held, and counts what it used."""

import time
from contextlib import suppress

from proxy.call import Call, ModelExchange
from proxy.metrics import OTHER
from proxy.refusals import Refusal
from proxy.routing import prompt


def release(call: Call) -> None:
    """What one attempt held."""
    if call.exchange:
        call.exchange.close()
    if call.ticket:
        call.upstream.breaker.report(call.ticket, call.verdict, time.monotonic())


def settle(call: Call) -> None:
    release(call)
    is_unanswered = call.mcp or not (call.exchange and call.exchange.status)
    if call.is_sent and call.outcome == "abandoned" and is_unanswered and not call.may_be_repeated:
        call.outcome = "unknown"

    metrics = call.runtime.metrics
    agent, upstream = call.agent or OTHER, call.upstream_name or OTHER
    metrics.requests[agent, upstream, call.action.kind if call.is_parsed else OTHER, call.outcome] += 1
    metrics.observe_duration(upstream, time.monotonic() - call.started)
    if call.refusal:
        metrics.refusals[agent, upstream, call.refusal.code] += 1
    for kind, count in call.masked.items():
        metrics.redactions[agent, kind] += count
    if model := call.model:
        _complete_usage(call, model)
        if model.usage:
            metrics.tokens[agent, upstream, "input"] += model.usage.input
            metrics.tokens[agent, upstream, "output"] += model.usage.output
        for judged in model.offers.values():
            metrics.tools_withheld[agent, "offer"] += not judged.decision.allow
        for judged in model.proposals:
            metrics.tools_withheld[agent, "propose"] += not judged.decision.allow


def _complete_usage(call: Call, model: ModelExchange) -> None:
    purpose = model.format.purpose
    if purpose == "fetch":
        _count_what_the_estimate_missed(call, model)
    elif (model.usage is None or model.usage.estimated) and purpose in ("generate", "embed"):
        status = call.exchange.status if call.exchange else None
        if status is not None and status < 300 and (status > 0 or call.outcome == "abandoned"):
            model.usage = usage = prompt.completed_usage(model.body, model.usage, model.output_bytes)
            if model.answer_id:
                with suppress(Refusal):
                    call.runtime.owners.note_estimate(model.answer_id, usage.input, usage.output)


def _count_what_the_estimate_missed(call: Call, model: ModelExchange) -> None:
    """A stored response shows its usage at every fetch, and must be counted once."""
    usage, model.usage = model.usage, None
    with suppress(Refusal):
        if usage and (counted := call.runtime.owners.take_estimate(model.place.stored_id)):
            usage.input, usage.output = max(0, usage.input - counted[0]), max(0, usage.output - counted[1])
            model.usage = usage

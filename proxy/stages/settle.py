"""Gives back what the call held, and counts what it used."""

import time

from adapters.formats.contract import Usage
from proxy.call import Call, ModelExchange
from proxy.metrics import OTHER

# Between English at four bytes a token, and Chinese at three bytes a character.
_BYTES_PER_TOKEN = 3.5


def settle(call: Call) -> None:
    now = time.monotonic()
    if call.answer:
        call.answer.close()
    if call.ticket:
        call.upstream.breaker.report(call.ticket, call.verdict, now)
    if call.outcome == "abandoned" and call.sent and call.answer is None and not call.may_be_repeated:
        call.outcome = "unknown"

    metrics = call.runtime.metrics
    agent, upstream = call.agent or OTHER, call.upstream_name or OTHER
    metrics.requests(agent, upstream, call.action.kind if call.is_parsed else OTHER, call.outcome).inc()
    metrics.duration(upstream).observe(now - call.started)
    if call.refusal:
        metrics.refusals(agent, upstream, call.refusal.code).inc()
    if model := call.model:
        _complete_usage(call, model)
        if model.usage:
            metrics.count_tokens(agent, upstream, model.usage)
        for kind, count in model.masked.items():
            metrics.redactions(agent, kind).inc(count)
        for stage, judged in (("offer", model.offers.values()), ("propose", model.proposals)):
            if judged and (withheld := sum(not each.decision.allow for each in judged)):
                metrics.tools_withheld(agent, stage).inc(withheld)


def _complete_usage(call: Call, model: ModelExchange) -> None:
    """A provider bills for what it began, whether or not its count ever reached us."""
    began = call.answer.status < 300 if call.answer else call.sent and call.outcome == "abandoned"
    if model.usage is None and began:
        model.usage = Usage(_tokens_in(len(call.body)), 0, estimated=True)
    if model.usage and model.usage.estimated:
        model.usage.output = max(model.usage.output, _tokens_in(model.output_bytes))


def _tokens_in(size: int) -> int:
    return round(size / _BYTES_PER_TOKEN)

"""Gives back what the call held, and counts what it used."""

import time

from adapters.formats.contract import Usage
from proxy.call import Call, ModelExchange
from proxy.metrics import OTHER

# Between English at four bytes a token, and Chinese at three bytes a character.
_BYTES_PER_TOKEN = 3.5


def settle(call: Call) -> None:
    now = time.monotonic()
    if call.exchange:
        call.exchange.close()
        if call.outcome == "abandoned" and not call.exchange.status and not call.may_be_repeated:
            call.outcome = "unknown"
    if call.ticket:
        call.upstream.breaker.report(call.ticket, call.verdict, now)

    metrics = call.runtime.metrics
    agent, upstream = call.agent or OTHER, call.upstream_name or OTHER
    metrics.requests[agent, upstream, call.action.kind if call.is_parsed else OTHER, call.outcome] += 1
    metrics.observe_duration(upstream, now - call.started)
    if call.refusal:
        metrics.refusals[agent, upstream, call.refusal.code] += 1
    if model := call.model:
        _complete_usage(call, model)
        if model.usage:
            metrics.tokens[agent, upstream, "input"] += model.usage.input
            metrics.tokens[agent, upstream, "output"] += model.usage.output
        for kind, count in model.masked.items():
            metrics.redactions[agent, kind] += count
        for judged in model.offers.values():
            metrics.tools_withheld[agent, "offer"] += not judged.decision.allow
        for judged in model.proposals:
            metrics.tools_withheld[agent, "propose"] += not judged.decision.allow


def _complete_usage(call: Call, model: ModelExchange) -> None:
    """A provider bills for what it began, whether or not its count ever reached us."""
    status = call.exchange.status if call.exchange else None
    began = status is not None and status < 300 and (status > 0 or call.outcome == "abandoned")
    if model.usage is None and began:
        model.usage = Usage(_tokens_in(len(call.body)), 0, estimated=True)
    if model.usage and model.usage.estimated:
        model.usage.output = max(model.usage.output, _tokens_in(model.output_bytes))


def _tokens_in(size: int) -> int:
    return round(size / _BYTES_PER_TOKEN)

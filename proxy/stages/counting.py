"""Adds a call that has ended to the metrics."""

import time

from adapters.formats.contract import Usage
from proxy.call import Call, ModelExchange
from proxy.errors import ProxyError
from proxy.metrics import MAX_MODEL_NAMES, OTHER


def count(call: Call) -> None:
    metrics, seconds = call.runtime.metrics, time.monotonic() - call.started
    agent, upstream = call.agent or OTHER, call.upstream_name or OTHER
    metrics.requests[agent, upstream, call.action.kind if call.is_parsed else OTHER, call.outcome] += 1
    metrics.duration.observe(upstream, seconds)
    metrics.overhead.observe(upstream, seconds - call.waited)
    if refusal := call.refusal:
        metrics.refusals[agent, upstream, refusal.code] += 1
        metrics.reasons[agent, _reason_of(call, refusal)] += 1
    if call.tally:
        for kind, number in call.masked.items():
            metrics.redactions[agent, kind] += number
        for labels, number in call.tally.items():
            metrics.values[agent, *labels] += number
    for would in {each.would for each in call.spared} if call.spared else ():
        metrics.observed[agent, would] += 1
    for flag in call.taint.flags:
        metrics.flags[agent, flag] += 1
    if model := call.model:
        _count_model(call, model, agent, upstream)


def count_usage(call: Call, model: ModelExchange, usage: Usage, cost: int | None) -> None:
    """Adds one attempt. A counter cannot fall, so a correction downwards is left out."""
    metrics, agent, upstream = call.runtime.metrics, call.agent, call.upstream.name
    metrics.tokens[agent, upstream, "input"] += max(0, usage.input)
    metrics.tokens[agent, upstream, "output"] += max(0, usage.output)
    if cost is not None:
        metrics.cost[agent, upstream, _model_label(call, model.choice.name)] += max(0, cost)
    elif model.format.purpose in ("generate", "embed"):
        metrics.unpriced[(agent,)] += 1


def _model_label(call: Call, name: str) -> str:
    """Returns the model's name. A caller can make names up, so only so many of one agent's get a series."""
    runtime = call.runtime
    label, known = runtime.labels.of_model(call.agent, name), runtime.metrics.model_names[call.agent]
    if label == name or name in known:
        return name
    is_served = call.exchange is not None and 0 < call.exchange.status < 300
    if is_served and len(known) < MAX_MODEL_NAMES and name.isascii() and runtime.scrubber.text(name) == name:
        known.add(name)
        return name
    return label


def _reason_of(call: Call, refusal: ProxyError) -> str:
    reason = refusal.reasons[0]["code"] if refusal.reasons else refusal.code
    return call.runtime.labels.of_rule(reason) if refusal.is_from_policy else reason


def _count_model(call: Call, model: ModelExchange, agent: str, upstream: str) -> None:
    metrics = call.runtime.metrics
    if call.was_attempted and model.is_downgraded:
        metrics.downgrades[(agent,)] += 1
    if model.attempts and call.outcome == "ok" and model.attempts[0]["model"] != model.choice.name:
        metrics.fallbacks[(agent,)] += 1
    if model.first_token_at:
        metrics.first_token.observe(upstream, model.first_token_at - call.started)
    for judged in model.offers.values():
        metrics.tools_withheld[agent, "offer"] += not judged.decision.allow
    for judged in model.proposals:
        metrics.tools_withheld[agent, "propose"] += not judged.decision.allow

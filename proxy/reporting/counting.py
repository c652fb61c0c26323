"""Adds an attempt or a request that has ended to the metrics."""

import time

from proxy.core.attempt import Attempt, ModelAttempt
from proxy.core.flow import Flow
from proxy.core.outcome import Outcome, health_of
from proxy.metrics import OTHER
from proxy.upstream.call_result import CallResult


def count_attempt(flow: Flow, attempt: Attempt) -> None:
    """Counts an attempt that was sent. Its time is the upstream's, and so no part of the overhead."""
    metrics, upstream = flow.plan.host.metrics, attempt.server.name
    seconds = (attempt.responded_at or time.monotonic()) - attempt.sent_at
    flow.waited += seconds
    metrics.upstream_duration.observe(upstream, seconds)
    if health_of(attempt.progress) is CallResult.FAILURE:
        metrics.faults[(upstream,)] += 1


def count_request(flow: Flow, outcome: Outcome) -> None:
    metrics, seconds = flow.plan.host.metrics, time.monotonic() - flow.inbound.started
    action, server, decisions = flow.action, flow.upstream, flow.decisions
    agent, upstream = flow.caller.agent or OTHER, server.name if server else OTHER
    metrics.requests[agent, upstream, action.kind if action else OTHER, outcome] += 1
    metrics.duration.observe(upstream, seconds)
    metrics.overhead.observe(upstream, seconds - flow.waited)
    if error := flow.error:
        reason = error.reasons[0]["code"] if error.reasons else error.code
        metrics.refusals[agent, upstream, error.code] += 1
        metrics.reasons[agent, flow.plan.labels.of_rule(reason) if error.is_from_policy else reason] += 1
    for would in {each.would for each in decisions.violations} if decisions.violations else ():
        metrics.observed[agent, would] += 1
    for each in decisions.offers.values() if decisions.offers else ():
        metrics.tools_withheld[agent, "offer"] += not each.decision.allow
    if isinstance(attempt := flow.attempt, ModelAttempt):
        if (
            decisions.attempts
            and outcome == "ok"
            and decisions.attempts[0]["model"] != attempt.candidate.name
        ):
            metrics.fallbacks[(agent,)] += 1
        if attempt.first_token_at:
            metrics.first_token.observe(upstream, attempt.first_token_at - flow.inbound.started)
        for each in attempt.proposals:
            metrics.tools_withheld[agent, "propose"] += not each.decision.allow

"""Moves requests to a cheaper model when a budget is near its limit."""

from proxy.core.attempt import ModelAttempt
from proxy.core.flow import Flow
from proxy.core.request import ModelRequest
from proxy.core.upstream import Candidate, Routing
from proxy.features.quotas import spending
from proxy.features.quotas.admission import quota_with_key
from proxy.features.quotas.pricing.catalog import PriceCatalog
from proxy.features.quotas.rules import Quotas
from proxy.features.quotas.state import QuotaState
from proxy.forwarding.models import affinity
from proxy.forwarding.models.candidates import candidates_named
from proxy.routing.rules import ModelRoute

_TYPICAL_TOKEN_RATIO = (3, 1)
"""The ratio of input to output at which two prices are compared."""
_ANY_CALL = (None, None, None, None, None)


async def with_cheaper_first(
    flow: Flow, request: ModelRequest, routing: Routing, rules: Quotas, prices: PriceCatalog, now: float
) -> Routing:
    """Returns the routing with the cheaper model first, and the usual ones as its fallbacks."""
    if not spending.may_downgrade(request, routing):
        return routing
    state, usual = flow.state[QuotaState], routing.candidates[0]
    day = rules.calendar.day(now)
    budgets = quota_with_key(flow.caller, day, lambda who: rules.quota(day, who, _ANY_CALL)).scope.budgets
    name = state.cheaper_model or next((each.cheaper for each in budgets if each.key in rules.near), None)
    state.cheaper_model = name
    if name is None or name == usual.name:
        return routing
    chosen = routing.route or ModelRoute([usual.name], flow.plan.models.failover)
    deployments = await affinity.in_order(flow, request, candidates_named(flow, request, name, chosen.cap))
    cheaper = [
        each
        for each in deployments
        if (not request.summary.is_bound or each.upstream is usual.upstream)
        and await _is_cheaper(prices, each, usual, now)
    ]
    if cheaper:
        others = (each for each in routing.candidates if each.name != name)
        return Routing((*cheaper, *others), chosen._replace(downgraded_to=name))
    return Routing(routing.candidates, chosen)


async def _is_cheaper(prices: PriceCatalog, one: Candidate, other: Candidate, now: float) -> bool:
    await prices.load()
    own, others = (spending.price_of(prices, each, now) for each in (one, other))
    return (
        own is not None
        and others is not None
        and own.most(*_TYPICAL_TOKEN_RATIO) < others.most(*_TYPICAL_TOKEN_RATIO)
    )


def is_downgraded(attempt: ModelAttempt) -> bool:
    chosen = attempt.request.routing.route
    return chosen is not None and chosen.downgraded_to == attempt.candidate.name

"""Chooses the models that may serve a request, best first."""

from functools import partial

from proxy.config.sections.routing import AUTO
from proxy.core.flow import Flow
from proxy.core.request import ModelRequest
from proxy.core.state import State
from proxy.core.upstream import Candidate, Routing
from proxy.forwarding.callers_keys import without_keyless
from proxy.forwarding.models import affinity
from proxy.forwarding.models.candidates import (
    candidate_named,
    candidates_named,
    confinement_error,
    without_untranslatable,
)
from proxy.forwarding.models.provider_state import at_origin, leaves_its_reasoning, pinned
from proxy.routing import prompt
from proxy.routing.rules import RouteInput
from proxy.threads.offload import REWRITING_SPEEDUP, run_in_thread

_MOST_CACHED_CHARACTERS = 512
"""The most that a caller may have written of what a cache entry holds. It bounds the size of the entry."""


def memo_for(flow: Flow, request: ModelRequest) -> State:
    """Returns the cache entry of this caller and model.

    A user with a token gets a new one each time, and so does a request with long names or labels.
    """
    (agent, user, context, _), summary, path = flow.caller, request.summary, flow.route.target.path
    if user.verified or len(summary.models) != 1:
        return State()
    names = user.id or context.user, context.tenant, context.task, context.intent, path, summary.models[0]
    if sum(map(len, filter(None, (*names, context.session, *context.labels)))) > _MOST_CACHED_CHARACTERS:
        return State()
    how = request.mount.name, request.format, flow.inbound.method, summary.stream
    return (flow.line or flow.plan).memo_of((agent, context.issued_key, user, names, how))


async def route(flow: Flow, request: ModelRequest) -> ModelRequest:
    """Returns the request with its candidates, and with the action of asking the first of them."""
    facts, decisions = flow.facts, flow.decisions
    routing = await _cached_routing(flow, request)
    if flow.plan.models.has_pools and request.format.has_body:
        routing = await _with_pools_in_order(flow, request, routing)
    if request.summary.bound_by_reasoning and leaves_its_reasoning(flow, request, routing):
        request.summary.is_bound = False  # That may change each model's format, so they are chosen again.
        routing = await _with_pools_in_order(flow, request, _routing(flow, request))
    if facts.resources:
        routing = _at_holder(flow, routing)
    if request.summary.is_bound and request.format.purpose not in ("fetch", "conversation"):
        routing = await pinned(flow, request, routing)
    for on_routing in flow.hooks.on_routing:
        routing = await on_routing(flow, request, routing)
    if facts.resources:  # A feature may have added a model.
        routing = _at_holder(flow, routing)
    decisions.route = routing.route
    is_sent = request.format.has_body or not shows_configured_names(flow, request)
    if is_sent and (len(routing.candidates) > 1 or routing.candidates[0].format is not request.format):
        routing = without_untranslatable(flow, request, routing)
    if flow.plan.identities.provider_keys and (is_sent or request.format.purpose == "describe"):
        routing = without_keyless(flow, routing)
    names_a_model = (request.summary.models or facts.origin) and request.format.purpose != "conversation"
    action = request.action_for(routing.candidates[0], facts.findings) if names_a_model else request.action
    return request.routed(routing, action)


def _at_holder(flow: Flow, routing: Routing) -> Routing:
    from proxy.forwarding.resources import at_holder  # Most products name no file.

    return at_holder(flow, routing)


async def _with_pools_in_order(flow: Flow, request: ModelRequest, routing: Routing) -> Routing:
    return Routing(tuple(await affinity.in_order(flow, request, routing.candidates)), routing.route)


def shows_configured_names(flow: Flow, request: ModelRequest) -> bool:
    """Returns whether this is a list or a description that Sidegate can give without the upstream."""
    purpose, names = request.format.purpose, flow.plan.models.names
    return bool(names) if purpose == "list" else purpose == "describe" and request.summary.models[0] in names


async def _cached_routing(flow: Flow, request: ModelRequest) -> Routing:
    """Returns the routing, which is cached per caller and model if the request's content cannot change it."""
    memo, wire, models = flow.memo, request.format, flow.plan.models
    if models.can_change_requests and wire.may_need_translation(request.document):
        # Only reading the whole request shows whether translation can carry it.
        return await run_in_thread(len(request.source) // REWRITING_SPEEDUP, partial(_routing, flow, request))
    can_change = models.has_rules or request.summary.is_bound or flow.facts.origin
    # An upstream may yet turn out to lack an optional API, and a request's content may decide its format.
    has_other_format = wire.is_optional or (models.can_change_requests and request.summary.tools)
    if memo is None or can_change or has_other_format:
        return _routing(flow, request)
    if (routing := memo.get(Routing)) is None:
        routing = memo[Routing] = _routing(flow, request)
    return routing


def _routing(flow: Flow, request: ModelRequest) -> Routing:
    summary, purpose = request.summary, request.format.purpose
    if purpose == "conversation":
        return Routing((_storing_candidate(flow, request),))
    if purpose in ("list", "fetch"):
        return Routing((at_origin(flow, request) or Candidate("*", "*", request.mount, request.format),))
    if purpose == "describe":
        follows_rules = shows_configured_names(flow, request)
    else:
        follows_rules = flow.plan.models.can_change_requests or summary.models[0] == AUTO
    if follows_rules:
        return routing_by_the_rules(flow, request)
    return Routing((candidate_named(flow, request, summary.models[0]),))


def _route_input(flow: Flow, request: ModelRequest, name: str) -> RouteInput:
    agent, user, context, _ = flow.caller
    return RouteInput(
        agent=agent,
        model=name,
        api=request.format.route_api or ("embed" if request.format.purpose == "embed" else "generate"),
        tenant=user.trusted_tenant,
        task=context.task,
        intent=context.intent,
        split_key=user.id or context.session or flow.id,
        findings=flow.facts.findings,
        count_tokens=lambda: prompt.tokens_in(prompt.text_size(request.document)),
        delegators=context.issued_key.chain[:-1] if context.issued_key else (),
    )


def routing_by_the_rules(flow: Flow, request: ModelRequest) -> Routing:
    """Returns the models that the routes and `models` give for the requested name."""
    given = _route_input(flow, request, request.summary.models[0])
    flow.decisions.route = chosen = flow.plan.models.choose(given)
    if not chosen.models:
        raise confinement_error()
    candidates = [
        each for name in chosen.models for each in candidates_named(flow, request, name, chosen.cap)
    ]
    if given.api != "generate" and not chosen.is_confined:
        candidates = _trusted_candidates(flow, given, candidates)
    return Routing(tuple(candidates), chosen)


def _storing_candidate(flow: Flow, request: ModelRequest) -> Candidate:
    origin = at_origin(flow, request)
    candidate = Candidate("*", "*", origin.upstream if origin else request.mount, request.format)
    return _trusted_candidates(flow, _route_input(flow, request, "*"), [candidate])[0]


def trusted_candidates(flow: Flow, request: ModelRequest, candidates: list[Candidate]) -> list[Candidate]:
    """Returns those deployments of one model that a route on `findings` would let this request reach."""
    return _trusted_candidates(flow, _route_input(flow, request, candidates[0].name), candidates)


def _trusted_candidates(flow: Flow, given: RouteInput, candidates: list[Candidate]) -> list[Candidate]:
    """Returns the candidates that a prompt with this text could go to, so that no other API leaks it."""
    if (trusted := flow.plan.models.trusted_upstreams(given)) is None:
        return candidates
    if kept := [each for each in candidates if each.upstream.name in trusted]:
        return kept
    raise confinement_error()

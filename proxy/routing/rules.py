"""Applies the configured routes to a request, to find the models that may serve it, best first."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from proxy.config.schema import Config
from proxy.config.sections.routing import AUTO, Failover, Route, When
from proxy.config.spelling import matches_in_any_case
from proxy.errors import ProxyError


@dataclass
class RouteInput:
    """The attributes of a request that a route's `when` can match."""

    agent: str
    model: str
    api: str
    tenant: str | None
    task: str | None
    intent: str | None
    split_key: str
    """The value that keeps one user, or else one session, on the same side of a `split`."""
    findings: Sequence[str]
    count_tokens: Callable[[], int]
    """Estimates the prompt's tokens. It is called only if a route asks for them."""
    delegators: Sequence[str] = ()
    """The agents that delegated the call, whose caps and routes on `findings` hold too."""

    @cached_property
    def prompt_tokens(self) -> int:
        return self.count_tokens()


class ModelRoute(NamedTuple):
    """The models that may serve a request, best first, and the settings of the route that chose them."""

    models: list[str]
    failover: Failover
    cap: int | None = None
    rule: str | None = None
    """The name of the route that matched, if one did."""
    is_confined: bool = False
    """Whether the route is about sensitive values, so that no other model may see the request."""
    downgraded_to: str | None = None
    """The cheaper model that a budget near its limit has put first."""


def choose(config: Config, request: RouteInput) -> ModelRoute:
    """Returns the models for this request. Raises ProxyError if it asks for `auto` and none applies."""
    if request.delegators:
        return _for_a_chain(config, request)
    agent = config.agents[request.agent]
    name, rule = _first_rule(config, request)
    first = (rule and (rule.model or _share_of(rule.split, request.split_key))) or request.model
    if first == AUTO and first not in config.models:
        is_simple = agent.simple_model and request.intent in agent.simple_intents
        first = (agent.simple_model if is_simple else agent.default_model) or ""
        if not first or (request.api != "generate" and not rule):
            why = f"No route matches, and agent '{request.agent}' has no `default_model` for this API."
            raise ProxyError("BAD_REQUEST", f"Sidegate cannot choose a model for '{AUTO}'. {why}")

    is_confined = bool(rule and rule.when.findings)
    own = config.models[first].fallback if first in config.models and not is_confined else []
    fallback = rule.fallback if rule and rule.fallback is not None else own
    failover = config.failover.overlaid(rule.failover if rule else None)
    cap = lowest(agent.max_tokens, rule.max_tokens if rule else None)
    return ModelRoute(list(dict.fromkeys([first, *fallback])), failover, cap, name, is_confined)


def _for_a_chain(config: Config, request: RouteInput) -> ModelRoute:
    """Returns the agent's own route, unless a delegator's would confine the request. It may have no model."""
    own, *others = of_each_agent(config, request)
    route = choose(config, own)
    for other in others:
        _, rule = _first_rule(config, other)
        cap = lowest(route.cap, config.agents[other.agent].max_tokens, rule.max_tokens if rule else None)
        if rule and rule.when.findings:
            theirs = choose(config, other)
            models = [each for each in theirs.models if each in route.models or not route.is_confined]
            route = theirs._replace(models=models)
        route = route._replace(cap=cap)
    return route


def of_each_agent(config: Config, request: RouteInput) -> list[RouteInput]:
    """Returns the request as its own agent would make it, and then as each delegator would."""
    agents = [request.agent, *(each for each in request.delegators if each in config.agents)]
    return [replace(request, agent=each, delegators=()) for each in agents]


def lowest(*caps: int | None) -> int | None:
    """Returns the lowest of the caps that are set, or None if none is."""
    return min(filter(None, caps), default=None)


def _first_rule(config: Config, request: RouteInput) -> tuple[str | None, Route | None]:
    for position, rule in enumerate(config.routes):
        if rule.when.api == request.api and _matches(rule.when, request):
            return rule.name or f"routes[{position}]", rule
    return None, None


def confining_rule(config: Config, request: RouteInput) -> Route | None:
    """Returns the route that would keep this text on certain models if it were a prompt."""
    return next((rule for rule in config.routes if rule.when.findings and _matches(rule.when, request)), None)


def _matches(when: When, request: RouteInput) -> bool:
    for key in ("agent", "model", "tenant", "task", "intent"):
        if (patterns := getattr(when, key)) and not matches_in_any_case(patterns, getattr(request, key)):
            return False
    return (
        (not when.findings or any(kind in request.findings for kind in when.findings))
        and (when.min_prompt_tokens is None or request.prompt_tokens >= when.min_prompt_tokens)
        and (when.max_prompt_tokens is None or request.prompt_tokens <= when.max_prompt_tokens)
    )


def _share_of(weights: dict[str, int], key: str) -> str | None:
    """Returns the model of a `split` that serves this key.

    Each key has a fixed place on a line, so moving a weight moves only the users in between.
    """
    if not weights:
        return None
    place = int.from_bytes(hashlib.sha256(key.encode()).digest()[:8]) * sum(weights.values()) >> 64
    return next(name for name, end in zip(weights, accumulate(weights.values()), strict=True) if place < end)

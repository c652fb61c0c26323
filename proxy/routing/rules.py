"""From what is known about a call to the models that may serve it, best first."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from proxy.config.schema import AUTO, Config, Failover, Route, When
from proxy.config.spelling import matches_in_any_case
from proxy.errors import ProxyError


@dataclass
class RouteInput:
    agent: str
    model: str
    api: str
    tenant: str | None
    task: str | None
    intent: str | None
    split_key: str
    findings: Sequence[str]
    count_tokens: Callable[[], int]

    @cached_property
    def prompt_tokens(self) -> int:
        return self.count_tokens()


class ModelRoute(NamedTuple):
    models: list[str]
    failover: Failover
    cap: int | None = None
    rule: str | None = None
    is_confined: bool = False
    """The rule is about sensitive values, so no other model may see the request."""
    downgraded_to: str | None = None


def choose(config: Config, facts: RouteInput) -> ModelRoute:
    agent = config.agents[facts.agent]
    name, rule = _first_rule(config, facts)
    first = (rule and (rule.model or _share_of(rule.split, facts.split_key))) or facts.model
    if first == AUTO and first not in config.models:
        is_simple = agent.simple_model and facts.intent in agent.simple_intents
        first = (agent.simple_model if is_simple else agent.default_model) or ""
        if not first or (facts.api != "generate" and not rule):
            why = f"No route matches, and agent '{facts.agent}' has no `default_model` for this API."
            raise ProxyError("BAD_REQUEST", f"Sidegate cannot choose a model for '{AUTO}'. {why}")

    is_confined = bool(rule and rule.when.findings)
    own = config.models[first].fallback if first in config.models and not is_confined else []
    fallback = rule.fallback if rule and rule.fallback is not None else own
    failover = config.failover.overlaid(rule.failover if rule else None)
    cap = lowest(agent.max_tokens, rule.max_tokens if rule else None)
    return ModelRoute(list(dict.fromkeys([first, *fallback])), failover, cap, name, is_confined)


def lowest(*caps: int | None) -> int | None:
    return min(filter(None, caps), default=None)


def _first_rule(config: Config, facts: RouteInput) -> tuple[str | None, Route | None]:
    for position, rule in enumerate(config.routes):
        if rule.when.api == facts.api and _holds(rule.when, facts):
            return rule.name or f"routes[{position}]", rule
    return None, None


def confining_rule(config: Config, facts: RouteInput) -> Route | None:
    """The rule that would keep this text on certain models, were it a prompt."""
    return next((rule for rule in config.routes if rule.when.findings and _holds(rule.when, facts)), None)


def _holds(when: When, facts: RouteInput) -> bool:
    for key in ("agent", "model", "tenant", "task", "intent"):
        if (patterns := getattr(when, key)) and not matches_in_any_case(patterns, getattr(facts, key)):
            return False
    return (
        (not when.findings or any(kind in facts.findings for kind in when.findings))
        and (when.min_prompt_tokens is None or facts.prompt_tokens >= when.min_prompt_tokens)
        and (when.max_prompt_tokens is None or facts.prompt_tokens <= when.max_prompt_tokens)
    )


def _share_of(weights: dict[str, int], key: str) -> str | None:
    """Each key has a fixed place on a line, so moving a weight moves only the users in between."""
    if not weights:
        return None
    place = int.from_bytes(hashlib.sha256(key.encode()).digest()[:8]) * sum(weights.values()) >> 64
    return next(name for name, end in zip(weights, accumulate(weights.values()), strict=True) if place < end)

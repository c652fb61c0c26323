"""Refuses a policy whose stock rules are older than a guard in use, which they would silently ignore."""

from collections.abc import Iterator

from adapters.json_text import JsonObject
from proxy.config import data_labels
from proxy.config.schema import Config
from proxy.policy.decision import Decision, OutdatedRules
from proxy.policy.inputs import Action


def require_for_config(decision: Decision, config: Config) -> None:
    """Raises OutdatedRules if the rules that gave this decision ignore a guard in the configuration."""
    _require(decision, _guards_of_config(config))


def require_for_call(decision: Decision, subject: JsonObject, action: Action) -> None:
    """Raises OutdatedRules if they ignore a guard on this call, as a server's rules can change."""
    _require(decision, _guards_of_call(subject, action.details or {}))


def _require(decision: Decision, guards: Iterator[str]) -> None:
    for guard in guards:
        if guard in decision.unenforced:
            raise OutdatedRules.without(guard)


def _guards_of_config(config: Config) -> Iterator[str]:
    if data_labels.refused_in(config):
        yield "refuse_labels"
    if any(agent.delegates_to for agent in config.agents.values()):
        yield "restrictions"
    if config.memory.enabled or config.knowledge.enabled:
        yield "memory"
    if config.pins.loaded:
        yield "pins"


def _guards_of_call(subject: JsonObject, details: JsonObject) -> Iterator[str]:
    if "restrictions" in subject["agent"] or "delegate_to" in details:
        yield "restrictions"
    if "memory" in details:
        yield "memory"
    if "pin" in details:
        yield "pins"

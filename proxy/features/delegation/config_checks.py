"""Checks that each agent delegates only to agents that exist, and whose guards can be joined with its own."""

from collections.abc import Iterator

from proxy.config.document import Problem
from proxy.config.schema import Config
from proxy.identity.delegation import possible_chains


def errors(config: Config) -> Iterator[Problem]:
    for name, agent in config.agents.items():
        for position, target in enumerate(agent.delegates_to):
            if target not in config.agents:
                known = ", ".join(config.agents)
                at = ("agents", name, "delegates_to", position)
                yield Problem(at, f"there is no agent {target!r}; choose from: {known}")
    yield from _analyzers(config)


def _analyzers(config: Config) -> Iterator[Problem]:
    """Yields an error if a chain would have two analyzers, since a call can ask only one."""
    analyzers = {name: each for name in config.agents if (each := config.redaction_of(name).analyzer)}
    if all(each == next(iter(analyzers.values())) for each in analyzers.values()):
        return
    pairs = {(other, agent) for agent, others in possible_chains(config, config.agents) for other in others}
    for other, agent in sorted(pairs):
        if other in analyzers and analyzers.get(agent, analyzers[other]) != analyzers[other]:
            message = f"it can reach {agent!r}, whose `redaction.analyzer` differs; give both the same one"
            yield Problem(("agents", other, "delegates_to"), message)

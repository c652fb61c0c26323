"""Checks that each agent delegates only to agents that exist."""

from collections.abc import Iterator

from proxy.config.document import Problem
from proxy.config.schema import Config


def errors(config: Config) -> Iterator[Problem]:
    for name, agent in config.agents.items():
        for position, target in enumerate(agent.delegates_to):
            if target not in config.agents:
                known = ", ".join(config.agents)
                at = ("agents", name, "delegates_to", position)
                yield Problem(at, f"there is no agent {target!r}; choose from: {known}")

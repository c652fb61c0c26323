"""Warns of a bulkhead that can never fill."""

from collections.abc import Iterator

from proxy.config.document import Problem
from proxy.config.schema import Config


def warnings(config: Config) -> Iterator[Problem]:
    for name, agent in config.agents.items():
        if (agent.bulkhead.concurrent or 0) + agent.bulkhead.queue > config.bounds.calls:
            yield Problem(
                ("agents", name, "bulkhead"), "is larger than `bounds.calls`, so it protects nobody"
            )

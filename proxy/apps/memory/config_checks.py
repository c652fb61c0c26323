"""Checks that `memory.shared` names agents that exist."""

from collections.abc import Iterator

from proxy.config.document import Problem
from proxy.config.schema import Config


def errors(config: Config) -> Iterator[Problem]:
    for owner, readers in config.memory.shared.items():
        for name in [each for each in (owner, *readers) if each not in config.agents]:
            known = ", ".join(config.agents)
            yield Problem(("memory", "shared", owner), f"there is no agent {name!r}; choose from: {known}")

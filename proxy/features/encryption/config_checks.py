"""Advises a key for a fleet that would store arguments and results without one."""

from collections.abc import Iterator

from proxy.config.document import Problem
from proxy.config.schema import Config


def advice(config: Config) -> Iterator[Problem]:
    stores_calls = any(each.tools or each.run for each in config.agents.values())
    if config.state.redis and not config.state.key and stores_calls:
        yield Problem(
            ("state",),
            "without `key`, Redis holds the arguments and results of approvals and keyed calls unencrypted; "
            "once every sidecar runs this release, give all one `state.key`, from `openssl rand -hex 32`",
        )

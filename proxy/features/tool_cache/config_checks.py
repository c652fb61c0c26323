"""Checks that only a tool that reads has a `cache`."""

from collections.abc import Iterator

from proxy.config.document import Location, Problem
from proxy.config.schema import Config, Tool


def tool_errors(config: Config, tool: Tool, at: Location) -> Iterator[Problem]:
    if tool.cache and (
        tool.permission != "read_only" or tool.writes or tool.publish or tool.idempotent is False
    ):
        yield Problem(
            (*at, "cache"), "only a tool with `permission: read_only`, that writes nothing, is cached"
        )

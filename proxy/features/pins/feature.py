"""Builds the feature for a configuration that has an MCP server. Others import no more than this."""

from typing import Self, cast

from adapters.json_text import JsonObject
from proxy.core.context import BuildContext
from proxy.core.feature import Feature


class PinsFeature(Feature):
    """The base of `Watching`, which records changes, and of `Pinning`, which also enforces a pin file."""

    @classmethod
    def build(cls, context: BuildContext, previous: Self | None) -> Self | None:
        if not context.catalog.has_servers:
            return None
        from proxy.features.pins.watching import Watching

        earlier = cast(Watching | None, previous)
        if context.config.pins.loaded is None:
            return cast(Self, Watching(context, earlier))
        from proxy.features.pins.pinning import Pinning

        return cast(Self, Pinning(context, earlier))

    async def served(self) -> JsonObject:
        """Returns each server's `tools` and `instructions` as callers were last shown them, if any were."""
        return {}

    def unaccepted(self) -> dict[str, int]:
        """Returns how many of the definitions that each pinned server lately gave are not accepted."""
        return {}


FEATURE = PinsFeature

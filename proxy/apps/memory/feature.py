"""Adds the `memory.*` tools, if they are configured."""

from collections.abc import Mapping
from typing import Self

from proxy.apps.knowledge.config import SEARCH
from proxy.apps.memory.config import NOT_SHARED
from proxy.core.context import BuildContext
from proxy.core.feature import Feature
from proxy.core.ports import BuiltInTool


class MemoryFeature(Feature):
    """Serves every built-in `memory.*` tool except `memory.search`, which belongs to knowledge."""

    def __init__(self, context: BuildContext) -> None:
        from proxy.apps.memory.tool import MemoryTool

        self._context, self._tool = context, MemoryTool(context)

    @classmethod
    def build(cls, context: BuildContext, previous: Self | None) -> Self | None:
        return cls(context) if context.config.memory.enabled else None

    def activate(self) -> None:
        for agent in self._context.config.agents:  # An alert must see the first refusal as an increase.
            self._context.host.metrics.reasons[agent, NOT_SHARED] += 0

    def tools(self) -> Mapping[str, BuiltInTool]:
        return {
            tool.name: self._tool
            for tool in self._context.catalog.declared
            if tool.is_built_in and tool.name != SEARCH
        }


FEATURE = MemoryFeature

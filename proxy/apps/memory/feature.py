"""Adds the `memory.*` tools, if they are configured."""

from collections.abc import Mapping
from typing import Self

from proxy.apps.knowledge.config import SEARCH
from proxy.apps.memory.alerts import SharingAlerts
from proxy.core.context import BuildContext
from proxy.core.ports import BuiltInTool


class MemoryFeature(SharingAlerts):
    """Serves every built-in `memory.*` tool except `memory.search`, which belongs to knowledge."""

    def __init__(self, context: BuildContext) -> None:
        from proxy.apps.memory.tool import MemoryTool

        super().__init__(context)
        self._tool = MemoryTool(context)

    @classmethod
    def build(cls, context: BuildContext, previous: Self | None) -> Self | None:
        return cls(context) if context.config.memory.enabled else None

    def tools(self) -> Mapping[str, BuiltInTool]:
        return {
            tool.name: self._tool
            for tool in self._context.catalog.declared
            if tool.is_built_in and tool.name != SEARCH
        }


FEATURE = MemoryFeature

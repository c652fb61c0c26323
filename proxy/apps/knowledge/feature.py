"""Opens the document store and adds the tool `memory.search`, if knowledge is configured."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Self

from proxy.apps.knowledge.config import SEARCH
from proxy.apps.memory.alerts import SharingAlerts
from proxy.core.context import BuildContext
from proxy.core.ports import BuiltInTool

if TYPE_CHECKING:
    from proxy.apps.knowledge.document_store import DocumentStore


class KnowledgeFeature(SharingAlerts):
    """Owns the document store, which it keeps open across reloads that do not move it."""

    def __init__(self, context: BuildContext, previous: Self | None) -> None:
        from proxy.apps.knowledge.opening import open_document_store

        super().__init__(context)
        self.documents: DocumentStore = open_document_store(
            context.config, previous.documents if previous else None
        )

    @classmethod
    def build(cls, context: BuildContext, previous: Self | None) -> Self | None:
        return cls(context, previous) if context.config.knowledge.enabled else None

    async def close(self, still_used: Sequence[Self]) -> None:
        if all(self.documents is not other.documents for other in still_used):
            await self.documents.close()

    def tools(self) -> Mapping[str, BuiltInTool]:
        from proxy.apps.knowledge.tool import SearchTool

        return {SEARCH: SearchTool(self._context.config, self.documents)}


FEATURE = KnowledgeFeature

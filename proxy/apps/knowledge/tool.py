"""Serves a call of `memory.search` from the documents that its caller may read."""

import json
import re
from collections.abc import Iterable

from adapters import json_text
from adapters.json_text import JsonObject
from proxy.apps import subrequests
from proxy.apps.knowledge.document_store import DocumentStore
from proxy.apps.memory.config import NOT_SHARED
from proxy.config.schema import Config
from proxy.core.attempt import ToolAttempt
from proxy.core.flow import Flow
from proxy.core.taint import DataLabel, Taint
from proxy.errors import ProxyError
from proxy.tools.catalog import Tool


class SearchTool:
    """The built-in tool `memory.search`."""

    def __init__(self, config: Config, documents: DocumentStore) -> None:
        self._config, self._documents = config, documents
        self._mentions = {name: _mention_of(name) for name in config.knowledge.collections}

    def depends_on_session(self, arguments: JsonObject) -> bool:
        return False

    def labels_in(self, flow: Flow, result: str) -> list[DataLabel]:
        return self._labels_of(flow, [name for name, each in self._mentions.items() if each.search(result)])

    def _labels_of(self, flow: Flow, collections: Iterable[str]) -> list[DataLabel]:
        labelled = self._config.knowledge.collections
        return [
            DataLabel(label, f"a passage of the collection '{name}'", flow.id)
            for name in collections
            for label in (labelled[name].data_labels if name in labelled else ())
        ]

    def check(self, flow: Flow, tool: Tool, arguments: JsonObject) -> None:
        self._collections_of(flow, arguments)

    def _collections_of(self, flow: Flow, arguments: JsonObject) -> list[str]:
        """Returns the collections to search. Raises ProxyError if the agent names one that it lacks."""
        agent, named = flow.caller.agent, arguments.get("collection")
        granted = self._config.agents[agent].knowledge.collections
        if named and named not in granted:
            flow.facts.alerts = [*flow.facts.alerts, "memory_not_shared"]
            message = f"The collection {json_text.quote(named)} is not shared with agent '{agent}'"
            raise ProxyError.denied(
                "agent", NOT_SHARED, f"{message}, which has: {', '.join(granted) or 'none'}."
            )
        return [named] if named else granted

    async def run(self, flow: Flow, attempt: ToolAttempt) -> object:
        from proxy.apps.knowledge import search  # It loads numpy, which an idle sidecar does without.
        from proxy.apps.knowledge.embedding import embed

        config, documents, (agent, user, _, _) = self._config, self._documents, flow.caller
        collections, query = self._collections_of(flow, attempt.request.arguments), attempt.arguments["query"]
        share = agent if len(config.agents) > 1 else ""
        async with documents.searches.place(share):
            partitions = await search.readable(documents, collections, user.trusted_tenant, user.roles)
        embedding, notice = None, None
        if (name := config.knowledge.embedding) and partitions:
            try:
                model, vectors = await embed(flow.plan.host, subrequests.principal_of(flow), name, [query])
                embedding = search.QueryEmbedding(model, vectors[0])
                if any(each.model != model for each in partitions.values()):
                    notice = (
                        "Documents that were added without this embedding model were searched by words alone."
                    )
            except ProxyError as error:
                notice = f"It was searched by words alone, as the query could not be embedded ({error.code})."
        async with documents.searches.place(share):
            results = await search.search(
                documents, partitions, query, embedding, config.agents[agent].knowledge
            )
        flow.facts.result_taint |= Taint.labelled(
            self._labels_of(flow, (each["collection"] for each in results))
        )
        return {"results": results} | ({"notice": notice} if notice else {})


def _mention_of(collection: str) -> re.Pattern[str]:
    """Returns the pattern of a passage's `collection`, in JSON that a product may have written anew."""
    spellings = (re.escape(collection), re.escape(json.dumps(collection)[1:-1]).replace(r"\\", r"\\+"))
    return re.compile(rf"collection\W{{1,12}}(?:{'|'.join(spellings)})(?![\w.:/@-])")

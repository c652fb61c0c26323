"""Serves a call of `memory.search` from the documents that its caller may read."""

import json
import re
from collections.abc import Iterable

from adapters.json_text import JsonObject
from proxy.apps import subrequests
from proxy.apps.knowledge.document_store import DocumentStore, Partition
from proxy.authorization.evaluate import may_read_documents
from proxy.config.schema import Config
from proxy.core.attempt import ToolAttempt
from proxy.core.flow import Flow
from proxy.core.taint import DataLabel, Taint
from proxy.errors import ProxyError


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

    def check(self, arguments: JsonObject) -> None:
        pass

    async def _readable(self, flow: Flow, attempt: ToolAttempt, share: str) -> dict[int, Partition]:
        """Returns, by id, the partitions that the search looks in and that policy lets the caller read."""
        (agent, user, _, _), named = flow.caller, attempt.request.arguments.get("collection")
        collections = [named] if named else self._config.agents[agent].knowledge.collections
        async with self._documents.searches.place(share):
            partitions = await self._documents.partitions(collections, user.trusted_tenant or "")
        return {
            key: each
            for key, each in partitions.items()
            if await may_read_documents(flow, attempt.evaluation, each.for_policy())
        }

    async def run(self, flow: Flow, attempt: ToolAttempt) -> object:
        from proxy.apps.knowledge import search  # It loads numpy, which an idle sidecar does without.
        from proxy.apps.knowledge.embedding import embed

        config, documents, agent = self._config, self._documents, flow.caller.agent
        query, share = attempt.arguments["query"], agent if len(config.agents) > 1 else ""
        partitions = await self._readable(flow, attempt, share)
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

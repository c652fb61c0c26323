"""The way from a call of `memory.search` to the documents that its caller may read."""

import numpy as np

from adapters import json_text
from adapters.json_text import JsonObject
from proxy.apps.knowledge import search
from proxy.apps.knowledge.document_store import Vector
from proxy.apps.memory.config import NOT_SHARED
from proxy.call import Call, Principal, ToolUse
from proxy.errors import ProxyError
from proxy.runtime import Runtime
from proxy.stages import inner

MAX_DIMENSIONS = 8192


def collections_of(call: Call, use: ToolUse) -> list[str]:
    granted, named = (
        call.runtime.config.agents[call.agent].knowledge.collections,
        use.arguments.get("collection"),
    )
    if named and named not in granted:
        use.flags = [*use.flags, "memory_not_shared"]
        message = f"The collection {json_text.quote(named)} is not shared with agent '{call.agent}'"
        raise ProxyError.denied("agent", NOT_SHARED, f"{message}, which has: {', '.join(granted) or 'none'}.")
    return [named] if named else granted


async def run(call: Call, use: ToolUse, sent: JsonObject) -> object:
    runtime, user, library = call.runtime, call.user, call.runtime.library
    assert library is not None
    collections, sharer = collections_of(call, use), call.agent if len(runtime.config.agents) > 1 else ""
    async with library.searches.place(sharer):
        shelves = await search.readable(library, collections, user.trusted_tenant, user.roles)
    meaning, notice = None, None
    if runtime.config.knowledge.embedding and shelves:
        try:
            model, vectors = await embed(runtime, inner.principal_of(call, has_seat=True), [sent["query"]])
            meaning = search.Meaning(model, vectors[0])
            if any(shelf.model != model for shelf in shelves.values()):
                notice = (
                    "Documents that were added without this embedding model were searched by words alone."
                )
        except ProxyError as refusal:
            notice = f"It was searched by words alone, as the query could not be embedded ({refusal.code})."
    settings = runtime.config.agents[call.agent].knowledge
    async with library.searches.place(sharer):
        results = await search.search(library, shelves, sent["query"], meaning, settings)
    return {"results": results} | ({"notice": notice} if notice else {})


async def embed(runtime: Runtime, principal: Principal, texts: list[str]) -> tuple[str, Vector]:
    """The model, as a shelf names it, and a row for each text."""
    name = runtime.config.knowledge.embedding or ""
    body = {"model": name, "input": texts, "encoding_format": "float"}
    call, answer, refusal = await inner.ask_model(runtime, principal, "/embeddings", body)
    if refusal:
        raise refusal
    if call.model is None or call.model.choice.name != name:
        raise ProxyError(
            "UPSTREAM_FAILED", f"A route took the call from '{name}' to another model.", retryable=False
        )
    try:
        rows = sorted(answer["data"], key=lambda each: each.get("index", 0))
        vectors = np.array([each["embedding"] for each in rows], np.float32)
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        is_usable = vectors.ndim == 2 and len(vectors) == len(texts) and vectors.shape[1] <= MAX_DIMENSIONS
        if is_usable and np.isfinite(lengths).all() and lengths.all():
            return f"{call.model.choice.id}/{vectors.shape[1]}", vectors / lengths
    except (LookupError, TypeError, ValueError, AttributeError):
        pass
    raise ProxyError(
        "UPSTREAM_FAILED", f"The model '{name}' did not give a vector for each text.", retryable=False
    )

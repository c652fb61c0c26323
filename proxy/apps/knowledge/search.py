"""Finds the best passages among those that a reader may see. No other document has any part in a score."""

import math
from typing import NamedTuple

from adapters.json_text import JsonObject
from proxy.apps.knowledge import words
from proxy.apps.knowledge.config import Search
from proxy.apps.knowledge.document_store import DocumentStore, Partition, Vector

MAX_TERMS = 32
MAX_POSTINGS = 1500
"""The most chunks that are fetched by term. A query's commonest terms then only add to scores."""
_CANDIDATES = 24
_SATURATION = 0.25
"""The parameter k1 of BM25. A term that occurs once gives four fifths of its weight."""


class QueryEmbedding(NamedTuple):
    """The embedding of a query."""

    model: str
    """The embedding model, named as in `Partition.model`."""
    vector: Vector


async def search(
    store: DocumentStore,
    partitions: dict[int, Partition],
    query: str,
    embedding: QueryEmbedding | None,
    settings: Search,
) -> list[JsonObject]:
    """Returns the best passages for a query, scored by their words and by their vectors."""
    if not partitions:
        return []
    ids, terms = list(partitions), words.sought_in(query)
    counts = await store.frequencies(ids, ["", *terms])
    weights = _weights(terms, counts)
    candidates = await _by_words(store, ids, weights, counts)
    cosines: dict[int, float] = {}
    if embedding and (
        comparable := [key for key, each in partitions.items() if each.model == embedding.model]
    ):
        cosines = await store.nearest(comparable, embedding.vector, _CANDIDATES, candidates)
    found = await store.chunks(ids, list({*candidates, *cosines}))
    scores = {
        # Either kind of match is enough, and both together are better.
        key: 1 - (1 - _share_of(weights, each.chunk.terms)) * (1 - min(1, max(0, cosines.get(key, 0))))
        for key, each in found.items()
    }
    best = sorted(scores, key=lambda key: (-scores[key], found[key].source, key))[: settings.top_k]
    return [
        {
            "text": found[key].chunk.text,
            "collection": found[key].collection,
            "source": found[key].source,
            "page": found[key].chunk.page,
            "section": found[key].chunk.section,
            "score": round(scores[key], 3),
        }
        for key in best
        if scores[key] >= settings.threshold
    ]


def _weights(terms: list[str], counts: dict[str, int]) -> dict[str, float]:
    """Returns each term's BM25 inverse frequency. A word that no chunk has lowers every chunk's score."""
    total, weights = max(1, counts.get("", 0)), {}
    for term in terms:
        if term in counts or not words.is_pair(term):
            rarity = math.log((total + 1) / (counts.get(term, 1) + 0.5))
            weights[term] = rarity / 2 if words.is_character(term) else rarity
    return weights


async def _by_words(
    store: DocumentStore, partitions: list[int], weights: dict[str, float], counts: dict[str, int]
) -> list[int]:
    rarest_first = sorted(weights.keys() & counts.keys(), key=lambda term: (counts[term], term))[:MAX_TERMS]
    affordable, left = {}, MAX_POSTINGS
    for term in rarest_first:
        if (left := left - counts[term]) >= 0:
            affordable[term] = weights[term]
    found = await store.with_any(partitions, affordable, _CANDIDATES) if affordable else []
    # With a rare enough term, each chunk that has them all has been found.
    if len(affordable) < len(rarest_first) and counts[rarest_first[0]] > min(_CANDIDATES, MAX_POSTINGS):
        found += await store.with_all(partitions, rarest_first, _CANDIDATES)
        found = found or await store.with_all(partitions, rarest_first[:1], _CANDIDATES)
    return found


def _share_of(weights: dict[str, float], terms: str) -> float:
    """Returns the share of the query's total weight that a chunk's terms match."""
    spaced = f" {terms.replace(' ', '  ')} "
    held = ((spaced.count(f" {term} "), weight) for term, weight in weights.items())
    matched = sum(weight * count / (count + _SATURATION) for count, weight in held)
    return matched / sum(weights.values()) if matched else 0.0

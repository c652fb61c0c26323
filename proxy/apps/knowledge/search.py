"""Finds the best passages among those that a reader may see. No other document has any part in a score."""

import math
from collections.abc import Collection
from typing import NamedTuple

from adapters.json_text import JsonObject
from proxy.apps.knowledge import words
from proxy.apps.knowledge.config import Search
from proxy.apps.knowledge.document_store import DocumentStore, Partition, Vector

MAX_TERMS = 32
MAX_POSTINGS = 1500
"""Chunks that are looked at for their words. The commonest terms of a query then only add to scores."""
_CANDIDATES = 24
_SATURATION = 0.25
"""BM25's k1. A term that stands once gives four fifths of its weight."""


class Meaning(NamedTuple):
    model: str
    """As a shelf names it."""
    vector: Vector


async def readable(
    library: DocumentStore, collections: list[str], tenant: str | None, roles: Collection[str]
) -> dict[int, Partition]:
    shelves = await library.shelves(collections, tenant or "")
    return {key: each for key, each in shelves.items() if not each.roles or set(each.roles) & set(roles)}


async def search(
    library: DocumentStore,
    shelves: dict[int, Partition],
    query: str,
    meaning: Meaning | None,
    settings: Search,
) -> list[JsonObject]:
    if not shelves:
        return []
    ids, terms = list(shelves), words.sought_in(query)
    counts = await library.frequencies(ids, ["", *terms])
    weights = _weights(terms, counts)
    candidates = await _by_words(library, ids, weights, counts)
    cosines: dict[int, float] = {}
    if meaning and (comparable := [key for key, each in shelves.items() if each.model == meaning.model]):
        cosines = await library.nearest(comparable, meaning.vector, _CANDIDATES, candidates)
    found = await library.chunks(ids, list({*candidates, *cosines}))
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
    """BM25's inverse frequency. A word that no chunk has counts against all of them."""
    total, weights = max(1, counts.get("", 0)), {}
    for term in terms:
        if term in counts or not words.is_pair(term):
            rarity = math.log((total + 1) / (counts.get(term, 1) + 0.5))
            weights[term] = rarity / 2 if words.is_character(term) else rarity
    return weights


async def _by_words(
    library: DocumentStore, shelves: list[int], weights: dict[str, float], counts: dict[str, int]
) -> list[int]:
    rarest_first = sorted(weights.keys() & counts.keys(), key=lambda term: (counts[term], term))[:MAX_TERMS]
    affordable, left = {}, MAX_POSTINGS
    for term in rarest_first:
        if (left := left - counts[term]) >= 0:
            affordable[term] = weights[term]
    found = await library.with_any(shelves, affordable, _CANDIDATES) if affordable else []
    # With a rare enough term, each chunk that has them all has been found.
    if len(affordable) < len(rarest_first) and counts[rarest_first[0]] > min(_CANDIDATES, MAX_POSTINGS):
        found += await library.with_all(shelves, rarest_first, _CANDIDATES)
        found = found or await library.with_all(shelves, rarest_first[:1], _CANDIDATES)
    return found


def _share_of(weights: dict[str, float], terms: str) -> float:
    spaced = f" {terms.replace(' ', '  ')} "
    held = ((spaced.count(f" {term} "), weight) for term, weight in weights.items())
    matched = sum(weight * count / (count + _SATURATION) for count, weight in held)
    return matched / sum(weights.values()) if matched else 0.0

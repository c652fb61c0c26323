"""Measures search over many passages, through the tool API, beside a stream."""

import asyncio
import json
import os
import statistics
import sys
import time
from contextlib import ExitStack
from unittest.mock import patch

import aiohttp
import asyncpg
import numpy as np

from proxy.apps.knowledge import postgres, words
from proxy.apps.knowledge.document_store import Chunk, Document, Partition
from proxy.apps.knowledge.postgres import PostgresDocumentStore
from proxy.apps.knowledge.sqlite import SqliteDocumentStore
from tests.bench.rig import CHAT, KEY, meets
from tests.bench.scanning import longest_pause
from tests.support import servers
from tests.support.upstream import Upstream

PASSAGES, IN_A_DOCUMENT, DIMENSIONS = 100_000, 500, 384
DATABASES = ("SQLite", "PostgreSQL")
_DIRECTIONS = 48
_ENGLISH = np.array([np.base_repr(10**6 + 7 * number, 36).lower() for number in range(50_000)])
_CHINESE = np.array([chr(0x4E00 + number) for number in range(3500)])


def _text(chance, is_chinese, length):
    """Returns made-up text whose word frequencies follow Zipf's law."""
    vocabulary = _CHINESE if is_chinese else _ENGLISH
    ranks = (len(vocabulary) ** chance.random(length)).astype(int) - 1
    return ("" if is_chinese else " ").join(vocabulary[ranks])


def _vectors(latent):
    """Returns vectors that vary in far fewer directions than they have dimensions, as real embeddings do."""
    vectors = (latent @ np.random.default_rng(1).standard_normal((_DIRECTIONS, DIMENSIONS))).astype(
        np.float32
    )
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


async def _fill(store):
    """Returns queries with their vectors and passages. Half share words with it, and half only meaning."""
    chance, queries = np.random.default_rng(9), {}
    for number in range(PASSAGES // IN_A_DOCUMENT):
        is_chinese = number % 2
        texts = [_text(chance, is_chinese, 300 if is_chinese else 160) for _ in range(IN_A_DOCUMENT)]
        chunks = [Chunk(text, terms=" ".join(words.terms_in(text))) for text in texts]
        latent = chance.standard_normal((len(chunks), _DIRECTIONS))
        partition = Partition("all", "acme", (), f"embedder/{DIMENSIONS}")
        await store.put(Document(partition, str(number), "", len(chunks), 0.0), chunks, _vectors(latent))
        vector = _vectors(latent[0] + 0.4 * chance.standard_normal(_DIRECTIONS)).tolist()
        query = texts[0] if number % 4 < 2 else _text(chance, is_chinese, 12)
        queries[query[: 12 if is_chinese else 39]] = vector, texts[0]
    await store.close()
    return queries


async def _vacuum(url):
    connection = await asyncpg.connect(url)
    for statement in ("VACUUM ANALYZE", "CHECKPOINT"):
        await connection.execute(statement)
    await connection.close()


def _embedding(queries):
    def respond(exchange):
        vector, _ = queries[exchange.json["input"][0]]
        exchange.send(json.dumps({"data": [{"embedding": vector}]}).encode())

    return respond


def knowledge(rig, options):
    heads = ["p50", "p95", "Passage found", "A stream's longest pause: quiet, beside", "Peak resident"]
    print(f"\n| {PASSAGES:,} passages | {' | '.join(heads)} |\n{'|---' * (len(heads) + 1)}|")
    targets = {}
    for name in DATABASES:
        with ExitStack() as stack:
            file, own = rig.folder / "knowledge.db", rig.on(stack)
            url = name == "PostgreSQL" and stack.enter_context(servers.postgres(with_vectors=True)).url
            with patch.object(postgres, "INDEXED_FROM", PASSAGES):  # Built once, at the end, to save time.
                queries = asyncio.run(_fill(PostgresDocumentStore(url) if url else SqliteDocumentStore(file)))
            if url:  # PostgreSQL would otherwise vacuum during the first searches.
                asyncio.run(_vacuum(url))
            os.sync()
            embedder = stack.enter_context(Upstream())
            embedder.responds(_embedding(queries))
            grants = {"models": ["*"], "tools": ["memory.search"], "knowledge": {"collections": ["all"]}}
            server = own.sidegate(
                own.mock_model(),
                upstreams={"local": {"kind": "openai", "url": embedder.url}},
                models={"embedder": {"upstream": "local"}},
                knowledge={"enabled": True, "embedding": "embedder"}
                | ({"url": url} if url else {"file": str(file)}),
                agents={"bench": grants},
            )
            searches, quiet, beside = asyncio.run(_measure(server.url, queries))
            times = [seconds * 1e3 for seconds, _ in searches]
            p95 = statistics.quantiles(times, n=20)[-1]
            cells = [f"{statistics.median(times):.0f} ms", f"{p95:.0f} ms"]
            cells += [f"{sum(found for _, found in searches)} of {len(searches)}"]
            cells += [f"{quiet * 1e3:.0f}, {beside * 1e3:.0f} ms", f"{server.peak_megabytes():.0f} MB"]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
            targets |= {
                f"p95 in {name}, in ms": (p95, 100),
                f"pause beside {name}, in ms": (beside * 1e3, 100),
            }
    return [], meets(targets)


async def _measure(url, queries):
    async def search(query, passage):
        began = time.monotonic()
        async with session.post(f"{url}/tools/memory.search", json={"query": query}) as response:
            found = (await response.json())["data"]
        if not found or "notice" in found:
            sys.exit(f"the search did not use the vectors: {await response.text()}")
        return time.monotonic() - began, passage in [each["text"] for each in found["results"]]

    async def search_all():
        return [await search(query, passage) for query, (_, passage) in queries.items()]

    async with aiohttp.ClientSession(headers=KEY | {"X-Sidegate-User": "u1"}) as session:
        await search(next(reversed(queries)), "")
        quiet = await longest_pause(session, url + CHAT, lambda: True)
        searches = await search_all()
        searching = asyncio.create_task(search_all())
        beside = await longest_pause(session, url + CHAT, searching.done)
        await searching
    return searches, quiet, beside

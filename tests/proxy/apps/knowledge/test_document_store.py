"""Search in both databases: what is found, and by whom."""

import json
import random
from functools import cache

import numpy as np
import pytest

from proxy.apps.knowledge import postgres, search, sqlite, words
from proxy.apps.knowledge.config import Search
from proxy.apps.knowledge.document_store import Chunk, Document, Partition
from proxy.apps.knowledge.postgres import PostgresDocumentStore
from proxy.config.sections.policy import Policy
from proxy.errors import ProxyError
from proxy.policy import engines
from tests.support import servers
from tests.support.endpoints import someone
from tests.support.ids import AWKWARD
from tests.support.programs import free_port

pytestmark = pytest.mark.anyio
MODEL = "made-up/4"


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def url(request):
    if request.param == "sqlite":
        yield None
    else:
        with servers.postgres(with_vectors=True) as server:
            yield server.url


@pytest.fixture
async def library(url, tmp_path):
    yield (
        opened := PostgresDocumentStore(url) if url else sqlite.SqliteDocumentStore(tmp_path / "knowledge.db")
    )
    await opened.close()


@pytest.fixture
def partition():
    return Partition(someone())


def unit(rows):
    vectors = np.array(rows, np.float32)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


async def put(library, partition, source, *texts, vectors=None):
    chunks = [Chunk(text, terms=" ".join(words.terms_in(text))) for text in texts]
    document = Document(partition._replace(model=MODEL * bool(vectors)), source, "", len(chunks), 0.0)
    await library.put(document, chunks, unit(vectors) if vectors else None)
    return document


@cache
def stock_policy():
    return engines.create(Policy(), {})


async def may_read(reader, partition):
    given = {
        "user": {"tenant": reader.tenant or None, "roles": reader.roles, "level": "read_only"},
        "agent": {"tools": ["*"], "level": "read_only", "collections": [reader.collection]},
        "action": {"kind": "tool", "name": "memory.search", "descriptor": {"permission": "read_only"}},
    }
    given["action"]["documents"] = partition.for_policy()
    return (await stock_policy().decide(json.dumps(given).encode())).allow


async def found(library, partition, query, vector=None, member="text", **settings):
    stored = await library.partitions([partition.collection], partition.tenant)
    partitions = {key: each for key, each in stored.items() if await may_read(partition, each)}
    meaning = vector and search.QueryEmbedding(MODEL, unit(vector))
    return [
        each[member] for each in await search.search(library, partitions, query, meaning, Search(**settings))
    ]


async def test_words_are_found_by_stem_and_in_chinese_and_are_never_operators(library, partition):
    texts = [
        "Refunds take five days.",
        "退款将在五个工作日内到账。",
        "款式和退色问题",
        "Model ＸＲ200 is near",
        "?!",
    ]
    await put(library, partition, "a", *texts)
    for query, wanted in [
        ("how long is refunding", 0),
        ("请问退款什么时候到账？", 1),
        ("退款", 1),
        ("xr200", 3),
        ("\"NEAR( * OR #1 \0 -- & | '", 3),
    ]:
        assert await found(library, partition, query, top_k=1, threshold=0.1) == [texts[wanted]], query
    assert [await found(library, partition, query) for query in ("giraffe", "?!", "长颈鹿")] == [[]] * 3


async def test_meaning_finds_what_words_miss_within_top_k_and_the_threshold(library, partition):
    vectors = [[1, 0, 0, 0], [1, 1, 0, 0], [0, 1, 0, 0], [-1, 0, 0, 0]]
    await put(library, partition, "a", "same", "close", "apart", "opposite", vectors=vectors)
    assert await found(library, partition, "other") == []
    assert await found(library, partition, "other", vectors[0], "score") == pytest.approx(
        [1, 0.707], abs=0.005
    )
    assert await found(library, partition, "other", vectors[0], top_k=1) == ["same"]
    assert await found(library, partition, "opposite", vectors[0], threshold=0.75) == ["same", "opposite"]


async def test_a_document_is_replaced_and_removed_whole(library, partition, monkeypatch):
    monkeypatch.setattr(sqlite, "_BLOCK_BYTES", 48)  # Three vectors, so that documents share blocks.
    chance, kept = random.Random(9), {}
    for turn in range(40):
        source = chance.choice("abcde")
        if source in kept and chance.random() < 0.4:
            await library.remove(kept.pop(source)[0])
        else:
            texts = [f"word {turn}x{n}" for n in range(chance.randint(1, 4))]
            kept[source] = (
                await put(library, partition, source, *texts, vectors=[[1, 0, 0, 0]] * len(texts)),
                texts,
            )
        wanted = sorted(text for _, texts in kept.values() for text in texts)
        assert sorted(await found(library, partition, "word", top_k=20)) == wanted
        assert sorted(await found(library, partition, "other", [1, 0, 0, 0], top_k=20)) == wanted
    assert sorted(await library.documents(partition.collection)) == sorted(each for each, _ in kept.values())


@pytest.mark.parametrize("indexed_from", [2, 10_000])
async def test_what_may_not_be_read_takes_no_place_and_changes_no_score(
    library, partition, monkeypatch, indexed_from
):
    monkeypatch.setattr(postgres, "INDEXED_FROM", indexed_from)
    await put(
        library, partition, "open", "a merger, in passing", "lunch", vectors=[[1, 3, 0, 0], [0, 0, 1, 0]]
    )
    before = await found(library, partition, "merger lunch", [1, 0, 0, 0], "score")
    for hidden in (partition._replace(tenant="rival"), partition._replace(roles=("board",))):
        await put(library, hidden, "secret", *["merger merger"] * 100, vectors=[[1, 0, 0, 0]] * 100)
    assert (len(before), await found(library, partition, "merger lunch", [1, 0, 0, 0], "score")) == (
        2,
        before,
    )


async def test_words_too_common_to_look_through_still_find_the_passage_that_has_all(
    library, partition, monkeypatch
):
    monkeypatch.setattr(search, "MAX_POSTINGS", 10)
    await put(library, partition, "a", "red order", *["red"] * 50, *["order"] * 50, *["blue"] * 20)
    assert await found(library, partition, "blue order", top_k=1) == ["blue"]
    assert await found(library, partition, "red order", top_k=1) == ["red order"]


async def test_no_reader_gets_anothers_document(library):
    chance = random.Random(9)
    partitions = [Partition("a", tenant) for tenant in AWKWARD] + [
        Partition("a", "a", (role,)) for role in AWKWARD
    ]
    partitions += [Partition(name, "b") for name in AWKWARD[1:]] + [
        Partition("a:", "b:"),
        Partition("a", ":b:"),
        Partition("a"),
    ]
    partitions += [Partition(*chance.sample(AWKWARD, 2), tuple(chance.sample(AWKWARD, 2))) for _ in range(20)]
    for number, each in enumerate(partitions):
        await put(library, each, str(number), "secret", vectors=[[1, 0, 0, 0]])
    for reader in [*partitions, Partition("a", "", ("a",))]:
        wanted = {
            str(number)
            for number, each in enumerate(partitions)
            if each.collection == reader.collection
            and each.tenant in ("", reader.tenant)
            and (not each.roles or any(role in reader.roles for role in each.roles))
        }
        for query, vector in (("secret", None), ("other", [1, 0, 0, 0])):
            assert set(await found(library, reader, query, vector, "source", top_k=20)) == wanted, reader


async def test_a_database_that_is_down_is_a_refusal_without_its_password(caplog):
    down = PostgresDocumentStore(f"postgresql://me:{servers.PASSWORD}@127.0.0.1:{free_port()}/db")
    with pytest.raises(ProxyError, match="cannot read or write its knowledge"):
        await down.partitions(["a"], "")
    await down.close()
    assert ("knowledge.url" in caplog.text, servers.PASSWORD in caplog.text) == (True, False)

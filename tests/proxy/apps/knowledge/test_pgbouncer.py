"""Knowledge and the PostgreSQL connector behind the real PgBouncer, and what they leave in the database."""

import asyncio

import asyncpg
import pytest

from adapters.connectors.contract import Rejected
from proxy.apps.knowledge import postgres
from proxy.apps.knowledge.document_store import Partition
from proxy.apps.knowledge.postgres import PostgresDocumentStore
from tests.adapters.connectors.calling import Caller, cancel, until
from tests.proxy.apps.knowledge.test_document_store import found, put
from tests.support import servers

pytestmark = pytest.mark.anyio
PARTITION = Partition("handbook", "acme", ("manager",))
LEFT_IN_A_SESSION = """
SELECT name FROM pg_prepared_statements
UNION SELECT locktype FROM pg_locks WHERE locktype = 'advisory'
UNION SELECT name FROM pg_settings
WHERE source = 'session' AND name NOT IN ('client_encoding', 'application_name')  -- PgBouncer sets these.
"""


@pytest.fixture(scope="module")
def database():
    with servers.postgres(with_vectors=True) as server:
        yield server


@pytest.fixture
async def admin(database):
    connection = await asyncpg.connect(database.url)
    await connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    yield connection
    await connection.close()


@pytest.fixture(params=["transaction", "session"])
def url(request, database, admin):
    with servers.pgbouncer(database, request.param) as pooler:
        yield pooler.url


async def left_in_sessions(url):
    """Returns the statements, locks and settings that other clients of the pooler would meet."""
    connection = await asyncpg.connect(url, statement_cache_size=0)
    try:
        return {name for _ in range(12) for (name,) in await connection.fetch(LEFT_IN_A_SESSION)}
    finally:
        await connection.close()


async def test_sidecars_that_start_together_add_and_search(url, monkeypatch):
    monkeypatch.setattr(postgres, "INDEXED_FROM", 2)
    libraries = [PostgresDocumentStore(url) for _ in range(3)]
    try:
        await asyncio.gather(
            *(
                put(library, PARTITION, f"{n}.md", f"word{n} refunds", vectors=[[1, n, 0, 0]])
                for n, library in enumerate(libraries)
            )
        )
        searches = (found(library, PARTITION, "word2", [1, 2, 0, 0], top_k=1) for library in libraries * 3)
        assert await asyncio.gather(*searches) == [["word2 refunds"]] * 9
        assert await libraries[0]._rows("SHOW hnsw.ef_search") == [("100",)]
        assert await left_in_sessions(url) == set()
    finally:
        for library in libraries:
            await library.close()


async def test_a_tool_reads_writes_and_is_cancelled(url, admin):
    await admin.execute(
        "CREATE TYPE state AS ENUM ('open'); CREATE TABLE orders (id int, state state, tags text[])"
    )
    insert = "INSERT INTO orders VALUES (:id, :state, :tags) RETURNING state"
    async with Caller("sql", url) as first, Caller("sql", url) as second:
        rows = [{"id": number, "state": "open", "tags": ["茶"]} for number in range(8)]
        await asyncio.gather(
            *(each.write(insert, row) for each, row in zip([first, second] * 4, rows, strict=True))
        )
        with pytest.raises(Rejected, match="writes: true"):
            await first.read("DELETE FROM orders")
        assert await second.read("SELECT * FROM orders ORDER BY id") == rows
        assert len(await first.read("SELECT generate_series(1, :n::int)", {"n": 250})) == 250

        def sleepers(count):
            query = "SELECT count(*) = $1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
            return lambda: admin.fetchval(query, count)

        slow = asyncio.create_task(first.read("SELECT pg_sleep(100)"))
        await until(sleepers(1))
        await cancel(slow)
        await until(sleepers(0))
        await first.write("SELECT set_config('work_mem', '77MB', false)")
        assert await first.write("DELETE FROM orders") == {"rows_affected": 8}
    assert await left_in_sessions(url) == set()


async def test_removing_the_last_document_leaves_no_row_and_no_index(database, admin, monkeypatch):
    monkeypatch.setattr(postgres, "INDEXED_FROM", 1)
    library = PostgresDocumentStore(database.url)
    try:
        await put(library, PARTITION._replace(roles=("former",)), "a.md", "An older text", vectors=[[1, 0]])
        documents = [
            await put(library, PARTITION, name, "Refunds", "?!", vectors=[[1, 0], [0, 1]])
            for name in ("a.md", "b.md")
        ]
        await library.remove(documents[0])
        assert await found(library, PARTITION, "refunds", member="source") == ["b.md"]
        await library.remove(documents[1])
    finally:
        await library.close()
    tables = [
        name for (name,) in await admin.fetch("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    ]
    assert [name for name in tables if await admin.fetchval(f"SELECT count(*) FROM {name}")] == [
        "sidegate_knowledge"
    ]
    assert not await admin.fetch("SELECT FROM pg_indexes WHERE indexname LIKE 'sidegate_nearest%'")

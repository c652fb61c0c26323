"""The document store in PostgreSQL: an inverted index for words, and pgvector.

A pooler such as PgBouncer may give each transaction another server connection. So nothing here outlives its
transaction: no start-up parameter, session setting, session lock or named prepared statement is used.
"""

import asyncio
import logging
import struct
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import asyncpg

from proxy.apps.knowledge.document_store import (
    FORMAT_VERSION,
    Chunk,
    Document,
    DocumentStore,
    Found,
    Partition,
    Vector,
    term_counts,
)
from proxy.error_log import LogThrottle
from proxy.errors import ProxyError

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 4
INDEXED_FROM = 10_000
"""The number of chunks from which a partition gets a vector index. Fewer are compared one by one."""
_MAX_INDEXED_DIMENSIONS = 4000
_CONNECT_TIMEOUT, _READ_TIMEOUT = 5.0, 10.0
_ONE_WRITER = "SELECT pg_advisory_xact_lock(hashtext('sidegate_knowledge'))"
# Under this isolation, a writer that waited for the lock sees what the one before it wrote.
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL jit = off"
_BEGIN_WRITE = f"{_BEGIN}; {_ONE_WRITER}"
_BEGIN_READ = f"{_BEGIN}; SET LOCAL hnsw.ef_search = 100; SET LOCAL hnsw.iterative_scan = relaxed_order"
# The driver sets `jit` for the whole session when it looks a type up.
_COMMIT = "RESET jit; COMMIT"
_SCHEMA = f"""
CREATE EXTENSION IF NOT EXISTS vector;
CREATE TABLE sidegate_knowledge AS SELECT {FORMAT_VERSION} AS version;
CREATE TABLE sidegate_shelves (
    id serial PRIMARY KEY, collection text NOT NULL, tenant text NOT NULL, roles text NOT NULL,
    model text NOT NULL, UNIQUE (collection, tenant, roles, model)
);
CREATE TABLE sidegate_documents (
    id bigserial PRIMARY KEY, shelf int NOT NULL, source text NOT NULL, digest text NOT NULL,
    chunks int NOT NULL, added_at float8 NOT NULL, UNIQUE (source, shelf)
);
CREATE TABLE sidegate_chunks (
    id bigserial PRIMARY KEY, document bigint NOT NULL REFERENCES sidegate_documents ON DELETE CASCADE,
    shelf int NOT NULL, text text NOT NULL, page int, section text, terms text NOT NULL
);
CREATE INDEX ON sidegate_chunks (document);
CREATE INDEX sidegate_words ON sidegate_chunks USING gin (string_to_array(terms, ' '));
CREATE TABLE sidegate_frequencies (term text, shelf int, chunks int NOT NULL, PRIMARY KEY (term, shelf));
CREATE TABLE sidegate_vectors (
    id bigint PRIMARY KEY REFERENCES sidegate_chunks ON DELETE CASCADE,
    shelf int NOT NULL, vector halfvec NOT NULL
);
ALTER TABLE sidegate_vectors ALTER vector SET STORAGE MAIN;
CREATE INDEX ON sidegate_vectors (shelf);
"""
_HOLDING = "shelf = ANY($1) AND string_to_array(terms, ' ') @>"
_ERRORS = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError, ValueError)


class PostgresDocumentStore(DocumentStore):
    """The document store that a fleet shares, at `knowledge.url`."""

    def __init__(self, url: str) -> None:
        self.place = url
        self._pool: asyncpg.Pool | None = None
        self._log_throttle = LogThrottle()

    async def partitions(self, collections: list[str], tenant: str) -> dict[int, Partition]:
        query = (
            "SELECT * FROM sidegate_shelves WHERE collection = ANY($1) AND tenant IN ('', $2)"
            " AND EXISTS (SELECT FROM sidegate_frequencies WHERE term = '' AND shelf = id)"
        )
        return {row[0]: Partition.of_row(row[1:]) for row in await self._rows(query, collections, tenant)}

    async def frequencies(self, partitions: list[int], terms: list[str]) -> dict[str, int]:
        query = (
            "SELECT term, sum(chunks) FROM sidegate_frequencies"
            " WHERE shelf = ANY($1) AND term = ANY($2) GROUP BY 1"
        )
        return dict(await self._rows(query, partitions, terms))

    async def with_any(self, partitions: list[int], weights: dict[str, float], limit: int) -> list[int]:
        # Where the planner expects a common term, it would split the terms of every chunk anew.
        query = (
            "SELECT id FROM unnest($2::text[], $3::float8[]) AS sought (term, weight)"
            f" JOIN sidegate_chunks ON {_HOLDING} ARRAY[term]"
            " GROUP BY 1 ORDER BY sum(weight) DESC, 1 DESC LIMIT $4"
        )
        rows = await self._rows(query, partitions, [*weights], [*weights.values()], limit, by_index=True)
        return [each for (each,) in rows]

    async def with_all(self, partitions: list[int], terms: list[str], limit: int) -> list[int]:
        query = f"SELECT id FROM sidegate_chunks WHERE {_HOLDING} $2 ORDER BY id + 0 DESC LIMIT $3"
        return [each for (each,) in await self._rows(query, partitions, terms, limit, by_index=True)]

    async def nearest(
        self, partitions: list[int], vector: Vector, limit: int, also: list[int]
    ) -> dict[int, float]:
        """Uses each large partition's own index. One index for all would rank first and filter afterwards."""
        query = "SELECT shelf FROM sidegate_frequencies WHERE term = '' AND shelf = ANY($1) AND chunks >= $2"
        large = [each for (each,) in await self._rows(query, partitions, INDEXED_FROM)]
        products = "SELECT id, vector{} <#> $1::halfvec FROM sidegate_vectors WHERE shelf = {}"
        parts = [products.format(f"::halfvec({len(vector)})", each) for each in large]
        query = "".join(
            f"({each} ORDER BY 2 LIMIT $2) UNION ALL " for each in [*parts, products.format("", "ANY($3)")]
        )
        query += products.format("", "ANY($4) AND id = ANY($5)")
        rows = await self._rows(
            query, _as_halfvec(vector), limit, list({*partitions} - {*large}), partitions, also
        )
        best = {each for each, _ in sorted(dict(rows).items(), key=lambda row: row[1])[:limit]}
        return {each: -product for each, product in rows if each in best or each in also}

    async def chunks(self, partitions: list[int], ids: list[int]) -> dict[int, Found]:
        query = (
            "SELECT c.id, collection, source, text, page, section, terms FROM sidegate_chunks AS c"
            " JOIN sidegate_documents AS d ON d.id = c.document JOIN sidegate_shelves AS s ON s.id = c.shelf"
            " WHERE c.shelf = ANY($1) AND c.id = ANY($2)"
        )
        return {
            row[0]: Found(row[1], row[2], Chunk(*row[3:])) for row in await self._rows(query, partitions, ids)
        }

    async def documents(self, collection: str | None) -> list[Document]:
        query = (
            "SELECT collection, tenant, roles, model, source, digest, chunks, added_at"
            " FROM sidegate_documents JOIN sidegate_shelves AS s ON s.id = shelf"
            " WHERE collection = coalesce($1, collection)"
        )
        return [Document(Partition.of_row(row), *row[4:]) for row in await self._rows(query, collection)]

    async def put(self, document: Document, chunks: list[Chunk], vectors: Vector | None) -> None:
        async with self._transaction(_BEGIN_WRITE) as connection:
            former_partitions = await _remove(connection, document)
            await connection.execute(
                "SET LOCAL gin_pending_list_limit = '32MB'; SET LOCAL maintenance_work_mem = '256MB'"
            )
            partition = await connection.fetchval(
                "INSERT INTO sidegate_shelves VALUES (DEFAULT, $1, $2, $3, $4)"
                " ON CONFLICT (collection, tenant, roles, model) DO UPDATE SET model = $4 RETURNING id",
                *document.partition.as_row(),
            )
            document_id = await connection.fetchval(
                "INSERT INTO sidegate_documents VALUES (DEFAULT, $1, $2, $3, $4, $5) RETURNING id",
                partition,
                *document[1:],
            )
            ids = await connection.fetchmany(
                "INSERT INTO sidegate_chunks VALUES (DEFAULT, $1, $2, $3, $4, $5, $6) RETURNING id",
                [(document_id, partition, *chunk) for chunk in chunks],
            )
            # Otherwise every search would read through the index's pending list.
            await connection.execute("SELECT gin_clean_pending_list('sidegate_words')")
            await _count(connection, partition, [chunk.terms for chunk in chunks], 1)
            if vectors is not None:
                rows = [
                    (each, partition, _as_halfvec(vector))
                    for (each,), vector in zip(ids, vectors, strict=True)
                ]
                await connection.executemany("INSERT INTO sidegate_vectors VALUES ($1, $2, $3)", rows)
                await _index_if_large(connection, partition, vectors.shape[1])
            await _drop_if_empty(connection, former_partitions)

    async def remove(self, document: Document) -> None:
        async with self._transaction(_BEGIN_WRITE) as connection:
            await _drop_if_empty(connection, await _remove(connection, document))

    async def _rows(self, query: str, *values: object, by_index: bool = False) -> list[Any]:
        begin = f"{_BEGIN_READ}; SET LOCAL enable_seqscan = off" if by_index else _BEGIN_READ
        async with self._transaction(begin, _READ_TIMEOUT) as connection:
            return list(map(tuple, await connection.fetch(query, *values)))

    @asynccontextmanager
    async def _transaction(
        self, begin: str, seconds: float | None = None
    ) -> AsyncIterator[asyncpg.Connection]:
        try:
            # With no minimum this never suspends, so two calls cannot each make a pool.
            self._pool = self._pool or await asyncpg.create_pool(
                self.place,
                min_size=0,
                max_size=MAX_CONNECTIONS,
                timeout=_CONNECT_TIMEOUT,
                init=_prepare,
                reset=_leave_as_it_is,
                # Each statement is then unnamed, and planned for its own words, whether rare or common.
                statement_cache_size=0,
            )
            async with asyncio.timeout(seconds):
                connection = await self._pool.acquire()
                try:
                    await connection.execute(begin)
                    yield connection
                    await connection.execute(_COMMIT)
                except BaseException:
                    connection.terminate()  # Releasing it would wait for a server that may be frozen.
                    raise
                await self._pool.release(connection)
        except _ERRORS as error:
            if self._log_throttle.allows():
                # The driver's words about a URL may quote its password, and a DETAIL may quote a document.
                why = (
                    error.args[0]
                    if isinstance(error, asyncpg.PostgresError | _TooNew)
                    else type(error).__name__
                )
                log.error("The database at knowledge.url cannot be used: %s", why)
            raise ProxyError("STATE_UNAVAILABLE", "Sidegate cannot read or write its knowledge.") from None

    async def close(self) -> None:
        if self._pool:
            self._pool.terminate()


class _TooNew(ValueError):
    pass


async def _prepare(connection: asyncpg.Connection) -> None:
    # Not `to_regclass`, whose cache would miss a table that was made while this waited for the lock.
    exists = "SELECT true FROM pg_class WHERE relname = 'sidegate_knowledge' AND pg_table_is_visible(oid)"
    await connection.execute(_BEGIN)
    if not await connection.fetchval(exists):
        await connection.execute(_ONE_WRITER)
        if not await connection.fetchval(exists):
            await connection.execute(_SCHEMA)
    if await connection.fetchval("SELECT version FROM sidegate_knowledge") > FORMAT_VERSION:
        raise _TooNew("it has the format of a newer Sidegate")
    schema = await connection.fetchval(
        "SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'vector'"
    )
    await connection.set_type_codec("halfvec", schema=schema, encoder=bytes, decoder=bytes, format="binary")
    await connection.execute(_COMMIT)


async def _leave_as_it_is(connection: asyncpg.Connection) -> None:
    """Takes the place of the pool's reset of a session, since a transaction leaves nothing in it."""


def _as_halfvec(vector: Vector) -> bytes:
    """Returns a vector in the binary form of pgvector's `halfvec`."""
    return struct.pack(">HH", len(vector), 0) + vector.astype(">f2").tobytes()


async def _index_if_large(connection: asyncpg.Connection, partition: int, dimensions: int) -> None:
    size = await connection.fetchval(
        "SELECT chunks FROM sidegate_frequencies WHERE term = '' AND shelf = $1", partition
    )
    if size >= INDEXED_FROM and dimensions <= _MAX_INDEXED_DIMENSIONS:
        await connection.execute(
            f"CREATE INDEX IF NOT EXISTS sidegate_nearest_{partition} ON sidegate_vectors"
            f" USING hnsw ((vector::halfvec({dimensions})) halfvec_ip_ops) WHERE shelf = {partition}"
        )


async def _remove(connection: asyncpg.Connection, document: Document) -> list[int]:
    """Removes every copy of a document in its collection and tenant, and returns their partitions."""
    query = (
        "SELECT d.id, shelf FROM sidegate_documents AS d JOIN sidegate_shelves AS s ON s.id = shelf"
        " WHERE collection = $1 AND tenant = $2 AND source = $3"
    )
    copies = await connection.fetch(query, *document.partition[:2], document.source)
    for document_id, partition in copies:
        gone = await connection.fetch(
            "DELETE FROM sidegate_chunks WHERE document = $1 RETURNING terms", document_id
        )
        await connection.execute("DELETE FROM sidegate_documents WHERE id = $1", document_id)
        await _count(connection, partition, [terms for (terms,) in gone], -1)
    return [partition for _, partition in copies]


async def _drop_if_empty(connection: asyncpg.Connection, partitions: list[int]) -> None:
    """Removes the partitions that have no document left, because their rows name a tenant and roles."""
    query = (
        "DELETE FROM sidegate_shelves AS s WHERE id = ANY($1)"
        " AND NOT EXISTS (SELECT FROM sidegate_documents WHERE shelf = s.id) RETURNING id"
    )
    for (partition,) in await connection.fetch(query, partitions):
        await connection.execute(f"DROP INDEX IF EXISTS sidegate_nearest_{partition}")


async def _count(
    connection: asyncpg.Connection, partition: int, terms_of_chunks: list[str], sign: int
) -> None:
    counts = term_counts(terms_of_chunks)
    await connection.execute(
        "INSERT INTO sidegate_frequencies AS f SELECT unnest($1::text[]), $2, unnest($3::int[])"
        " ON CONFLICT (term, shelf) DO UPDATE SET chunks = f.chunks + excluded.chunks",
        [*counts],
        partition,
        [sign * count for count in counts.values()],
    )
    if sign < 0:
        await connection.execute(
            "DELETE FROM sidegate_frequencies WHERE term = ANY($1) AND shelf = $2 AND chunks = 0",
            [*counts],
            partition,
        )

"""The document store in SQLite: FTS5 for words, and blocks of 8-bit vectors that are read for each search.

Nothing is held in memory, and no extension is loaded, which many builds of Python cannot do.
"""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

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
from proxy.storage.sqlite.database import Database

_BLOCK_BYTES = 128 * 1024
_PAGE_BYTES = 32 * 1024
"""The database's page size. It is large because a search reads every vector, a page at a time."""
_SCHEMA = """
CREATE TABLE IF NOT EXISTS shelves (
    id INTEGER PRIMARY KEY, collection TEXT NOT NULL, tenant TEXT NOT NULL, roles TEXT NOT NULL,
    model TEXT NOT NULL, UNIQUE (collection, tenant, roles, model)
);
CREATE TABLE IF NOT EXISTS documents (
    id INTEGER PRIMARY KEY, shelf INTEGER NOT NULL, source TEXT NOT NULL, digest TEXT NOT NULL,
    chunks INTEGER NOT NULL, added_at REAL NOT NULL, UNIQUE (source, shelf)
);
CREATE TABLE IF NOT EXISTS chunks (
    id INTEGER PRIMARY KEY AUTOINCREMENT, document INTEGER NOT NULL, shelf INTEGER NOT NULL,
    text TEXT NOT NULL, page INTEGER, section TEXT, terms TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS chunks_by_document ON chunks (document);
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5 (
    terms, content = '', detail = none, columnsize = 0, tokenize = "ascii tokenchars '#'"
);
CREATE TABLE IF NOT EXISTS frequencies (
    term TEXT NOT NULL, shelf INTEGER NOT NULL, chunks INTEGER NOT NULL, PRIMARY KEY (term, shelf)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS blocks (shelf INTEGER NOT NULL, first INTEGER PRIMARY KEY, vectors BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS blocks_by_shelf ON blocks (shelf, first);
"""
_AMONG = "IN (SELECT value FROM json_each(?))"
_INDEXED = "id, '#' || shelf || ' ' || terms FROM chunks WHERE document = ?"
"""The text that is indexed for a chunk. Its partition is one of its words, so the index filters by it."""


class SqliteDocumentStore(DocumentStore):
    """The default document store, in one local file."""

    def __init__(self, file: Path) -> None:
        self.place = file
        self._database = Database(file, _SCHEMA, FORMAT_VERSION, "its knowledge", page_size=_PAGE_BYTES)
        self._run = self._database.run

    async def partitions(self, collections: list[str], tenant: str) -> dict[int, Partition]:
        query = (
            f"SELECT * FROM shelves WHERE collection {_AMONG} AND tenant IN ('', ?)"
            " AND EXISTS (SELECT 1 FROM frequencies WHERE term = '' AND shelf = id)"
        )
        return {row[0]: Partition.of_row(row[1:]) for row in await self._rows(query, collections, tenant)}

    async def frequencies(self, partitions: list[int], terms: list[str]) -> dict[str, int]:
        query = (
            f"SELECT term, sum(chunks) FROM frequencies WHERE term {_AMONG} AND shelf {_AMONG} GROUP BY term"
        )
        return dict(await self._rows(query, terms, partitions))

    async def with_any(self, partitions: list[int], weights: dict[str, float], limit: int) -> list[int]:
        query = (
            "SELECT words.rowid FROM json_each(?) AS sought CROSS JOIN words WHERE words MATCH sought.key"
            " GROUP BY 1 ORDER BY sum(sought.value) DESC, 1 DESC LIMIT ?"
        )
        sought = {_match(partitions, [term]): weight for term, weight in weights.items()}
        return [each for (each,) in await self._rows(query, sought, limit)]

    async def with_all(self, partitions: list[int], terms: list[str], limit: int) -> list[int]:
        query = "SELECT rowid FROM words WHERE words MATCH ? ORDER BY rowid DESC LIMIT ?"
        return [each for (each,) in await self._rows(query, _match(partitions, terms), limit)]

    async def nearest(
        self, partitions: list[int], vector: Vector, limit: int, also: list[int]
    ) -> dict[int, float]:
        def scan() -> dict[int, float]:
            ids, cosines, layout = [np.empty(0, np.int64)], [np.empty(0, np.float32)], _layout(len(vector))
            for (block,) in self._database.each(
                f"SELECT vectors FROM blocks WHERE shelf {_AMONG}", json.dumps(partitions)
            ):
                rows = np.frombuffer(block, layout)
                ids.append(rows["id"].copy())
                # Not `@`, whose library would take every core.
                cosines.append(np.vecdot(rows["values"].astype(np.float32), vector) * rows["scale"])
            every, cosine = np.concatenate(ids), np.concatenate(cosines)
            best = np.argpartition(-cosine, limit)[:limit] if len(cosine) > limit else np.arange(len(cosine))
            kept = np.concatenate([best, np.flatnonzero(np.isin(every, also))])
            return dict(zip(every[kept].tolist(), cosine[kept].tolist(), strict=True))

        return await self._database.in_thread(scan)

    async def chunks(self, partitions: list[int], ids: list[int]) -> dict[int, Found]:
        query = (
            "SELECT c.id, collection, source, text, page, section, terms FROM chunks AS c"
            " JOIN documents AS d ON d.id = c.document JOIN shelves AS s ON s.id = c.shelf"
            f" WHERE c.id {_AMONG} AND c.shelf {_AMONG}"
        )
        return {
            row[0]: Found(row[1], row[2], Chunk(*row[3:])) for row in await self._rows(query, ids, partitions)
        }

    async def documents(self, collection: str | None) -> list[Document]:
        query = (
            "SELECT collection, tenant, roles, model, source, digest, chunks, added_at FROM documents"
            " JOIN shelves ON shelves.id = shelf WHERE collection = coalesce(?, collection)"
        )
        return [Document(Partition.of_row(row), *row[4:]) for row in await self._rows(query, collection)]

    async def put(self, document: Document, chunks: list[Chunk], vectors: Vector | None) -> None:
        await self._database.in_thread(lambda: self._put(document, chunks, vectors))

    async def remove(self, document: Document) -> None:
        def remove() -> None:
            with self._database.transaction():
                self._remove(document)
            self._database.erase_deleted()

        await self._database.in_thread(remove)

    async def wipe_removed(self) -> None:
        def wipe() -> None:
            # FTS5 notes a deletion beside the words, and drops both only when it merges its segments.
            self._run("INSERT INTO words (words) VALUES ('optimize')")
            self._database.has_remnants = True
            self._database.wipe(math.inf)

        await self._database.in_thread(wipe)

    def _put(self, document: Document, chunks: list[Chunk], vectors: Vector | None) -> None:
        with self._database.transaction():
            self._remove(document)
            ((partition,),) = self._run(
                "INSERT INTO shelves VALUES (NULL, ?, ?, ?, ?)"
                " ON CONFLICT DO UPDATE SET id = id RETURNING id",
                *document.partition.as_row(),
            )
            ((document_id,),) = self._run(
                "INSERT INTO documents VALUES (NULL, ?, ?, ?, ?, ?) RETURNING id", partition, *document[1:]
            )
            rows = ((document_id, partition, *chunk) for chunk in chunks)
            self._database.run_for_each("INSERT INTO chunks VALUES (NULL, ?, ?, ?, ?, ?, ?)", rows)
            self._run(f"INSERT INTO words (rowid, terms) SELECT {_INDEXED}", document_id)
            self._count(partition, [chunk.terms for chunk in chunks], 1)
            if vectors is not None:
                ids = self._run("SELECT id FROM chunks WHERE document = ? ORDER BY id", document_id)
                self._append(partition, _packed([each for (each,) in ids], vectors))

    def _append(self, partition: int, rows: "np.ndarray[Any, Any]") -> None:
        """Adds vectors to a partition, filling its last block first so that short documents share a row."""
        for first, block in self._run(
            "SELECT first, vectors FROM blocks WHERE shelf = ? ORDER BY first DESC LIMIT 1", partition
        ):
            rows = np.concatenate([np.frombuffer(block, rows.dtype), rows])
            self._run("DELETE FROM blocks WHERE first = ?", first)
        self._write_blocks(partition, rows)

    def _write_blocks(self, partition: int, rows: "np.ndarray[Any, Any]") -> None:
        size = max(1, _BLOCK_BYTES // rows.dtype.itemsize)
        for block in (rows[start : start + size] for start in range(0, len(rows), size)):
            self._run("INSERT INTO blocks VALUES (?, ?, ?)", partition, int(block["id"][0]), block.tobytes())

    def _remove(self, document: Document) -> None:
        query = (
            "SELECT documents.id, shelf, model FROM documents JOIN shelves ON shelves.id = shelf"
            " WHERE collection = ? AND tenant = ? AND source = ?"
        )
        for document_id, partition, model in self._run(query, *document.partition[:2], document.source):
            self._run(f"INSERT INTO words (words, rowid, terms) SELECT 'delete', {_INDEXED}", document_id)
            ids, terms = zip(
                *self._run("DELETE FROM chunks WHERE document = ? RETURNING id, terms", document_id),
                strict=True,
            )
            self._run("DELETE FROM documents WHERE id = ?", document_id)
            self._count(partition, list(terms), -1)
            holding = (
                "DELETE FROM blocks WHERE shelf = ?1 AND first <= ?3 AND first >="
                " (SELECT max(first) FROM blocks WHERE shelf = ?1 AND first <= ?2) RETURNING first, vectors"
            )
            if blocks := sorted(self._run(holding, partition, min(ids), max(ids))):
                layout = _layout(int(model.rpartition("/")[2]))
                rows = np.frombuffer(b"".join(block for _, block in blocks), layout)
                self._write_blocks(partition, rows[~np.isin(rows["id"], ids)])

    def _count(self, partition: int, terms_of_chunks: list[str], sign: int) -> None:
        counts = term_counts(terms_of_chunks)
        self._database.run_for_each(
            "INSERT INTO frequencies VALUES (?, ?, ?)"
            " ON CONFLICT DO UPDATE SET chunks = chunks + excluded.chunks",
            ((term, partition, sign * count) for term, count in counts.items()),
        )
        if sign < 0:
            self._run(
                f"DELETE FROM frequencies WHERE term {_AMONG} AND shelf = ? AND chunks = 0",
                json.dumps([*counts]),
                partition,
            )

    async def _rows(self, query: str, *values: object) -> list[Any]:
        given = [
            json.dumps(each, ensure_ascii=False) if isinstance(each, list | dict) else each for each in values
        ]
        return await self._database.in_thread(lambda: self._run(query, *given))

    async def close(self) -> None:
        await self._database.aclose()


def _match(partitions: list[int], terms: list[str]) -> str:
    """Returns an FTS5 query for all of the terms.

    A term is letters and digits, so quoted it is no operator.
    """
    in_a_partition = " OR ".join(f'"#{partition}"' for partition in partitions)
    return " AND ".join([*(f'"{term}"' for term in terms), f"({in_a_partition})"])


def _layout(dimensions: int) -> "np.dtype[np.void]":
    return np.dtype([("id", "<i8"), ("scale", "<f4"), ("values", "i1", (dimensions,))])


def _packed(ids: list[int], vectors: Vector) -> "np.ndarray[Any, Any]":
    rows = np.empty(len(ids), _layout(vectors.shape[1]))
    rows["id"], rows["scale"] = ids, np.abs(vectors).max(axis=1) / 127
    rows["values"] = np.rint(vectors / rows["scale"][:, None])
    return rows

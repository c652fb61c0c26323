"""The interface of the document store.

Every read names the partitions that it may use, so nothing is ranked that the reader may not see. The
databases' tables call a partition a shelf.
"""

import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from proxy.upstream.fair_semaphore import FairSemaphore

FORMAT_VERSION = 1
Vector = NDArray[np.float32]
"""An embedding, normalized to length 1."""


class Partition(NamedTuple):
    """The documents of one collection that have the same readers, and vectors that can be compared."""

    collection: str
    tenant: str = ""
    """The tenant that may read the documents, or an empty string if every tenant may."""
    roles: tuple[str, ...] = ()
    """The roles of which a reader needs one. If there are none, no role is needed."""
    model: str = ""
    """The embedding model and the vectors' length, or an empty string if there are no vectors."""

    @classmethod
    def of_row(cls, row: Sequence[Any]) -> "Partition":
        return cls(row[0], row[1], tuple(json.loads(row[2])), row[3])

    def for_policy(self) -> dict[str, Any]:
        """Returns the partition as `input.action.documents`."""
        return {"collection": self.collection, "tenant": self.tenant or None, "roles": self.roles}

    def as_row(self) -> tuple[str, str, str, str]:
        return self.collection, self.tenant, json.dumps(sorted(self.roles)), self.model


class Document(NamedTuple):
    """A stored file. It replaces any other with the same collection, tenant and source."""

    partition: Partition
    source: str
    digest: str
    chunks: int
    added_at: float


class Chunk(NamedTuple):
    """A passage of a document, which is the unit that a search returns."""

    text: str
    page: int | None = None
    section: str | None = None
    terms: str = ""
    """The passage's search terms, joined by spaces."""


class Found(NamedTuple):
    """A chunk, with the document that it comes from."""

    collection: str
    source: str
    chunk: Chunk


SEARCHES_AT_ONCE = 4


class DocumentStore(ABC):
    """Stores chunks, with an inverted index of their terms and optionally their vectors."""

    place: object
    """The database's URL or file, by which a reload knows that it can keep this store."""

    @cached_property
    def searches(self) -> FairSemaphore:
        """The limit on concurrent searches. Agents take turns, so that none waits behind another's queue."""
        return FairSemaphore(SEARCHES_AT_ONCE)

    @abstractmethod
    async def partitions(self, collections: list[str], tenant: str) -> dict[int, Partition]:
        """Returns, by id, the partitions that hold a document and that this tenant may read."""

    @abstractmethod
    async def frequencies(self, partitions: list[int], terms: list[str]) -> dict[str, int]:
        """Returns how many chunks hold each term. Every chunk holds the empty term."""

    @abstractmethod
    async def with_any(self, partitions: list[int], weights: dict[str, float], limit: int) -> list[int]:
        """Returns the ids of the chunks whose terms have the highest total weight."""

    @abstractmethod
    async def with_all(self, partitions: list[int], terms: list[str], limit: int) -> list[int]:
        """Returns the ids of the newest chunks that hold all of the terms."""

    @abstractmethod
    async def nearest(
        self, partitions: list[int], vector: Vector, limit: int, also: list[int]
    ) -> dict[int, float]:
        """Returns the cosine similarity, by id, of the nearest chunks and of those in `also`."""

    @abstractmethod
    async def chunks(self, partitions: list[int], ids: list[int]) -> dict[int, Found]: ...

    @abstractmethod
    async def documents(self, collection: str | None) -> list[Document]: ...

    @abstractmethod
    async def put(self, document: Document, chunks: list[Chunk], vectors: Vector | None) -> None:
        """Stores a document atomically, replacing any earlier version. `vectors` has a row for each chunk."""

    @abstractmethod
    async def remove(self, document: Document) -> None: ...

    async def wipe_removed(self) -> None:  # noqa: B027
        """Leaves nothing of removed and replaced documents in the database's files, as far as it can."""

    @abstractmethod
    async def close(self) -> None: ...


def term_counts(terms_of_chunks: Iterable[str]) -> Counter[str]:
    """Returns how many of these chunks hold each term, which is what they add to `frequencies`."""
    return Counter(term for terms in terms_of_chunks for term in {"", *terms.split(" ")})

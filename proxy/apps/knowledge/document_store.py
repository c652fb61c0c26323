"""Where documents are kept. Every read is of given shelves, so nothing is ranked that may not be read."""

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
"""Of length 1."""


class Partition(NamedTuple):
    """The documents of one collection that have the same readers, and vectors that can be compared."""

    collection: str
    tenant: str = ""
    """Empty for every tenant."""
    roles: tuple[str, ...] = ()
    """A reader needs one of them, if there are any."""
    model: str = ""
    """The one that made the vectors, and their length. Empty without vectors."""

    @classmethod
    def of_row(cls, row: Sequence[Any]) -> "Partition":
        return cls(row[0], row[1], tuple(json.loads(row[2])), row[3])

    def as_row(self) -> tuple[str, str, str, str]:
        return self.collection, self.tenant, json.dumps(sorted(self.roles)), self.model


class Document(NamedTuple):
    """One takes the place of another with the same collection, tenant and source."""

    shelf: Partition
    source: str
    digest: str
    chunks: int
    added_at: float


class Chunk(NamedTuple):
    text: str
    page: int | None = None
    section: str | None = None
    terms: str = ""
    """With a space between them."""


class Found(NamedTuple):
    collection: str
    source: str
    chunk: Chunk


SEARCHES_AT_ONCE = 4


class DocumentStore(ABC):
    place: object
    """Equal for one database."""

    @cached_property
    def searches(self) -> FairSemaphore:
        """The places for searches, which agents take in turn, so that none waits behind another's queue."""
        return FairSemaphore(SEARCHES_AT_ONCE)

    @abstractmethod
    async def shelves(self, collections: list[str], tenant: str) -> dict[int, Partition]:
        """Those of this tenant and of every tenant, that hold a document."""

    @abstractmethod
    async def frequencies(self, shelves: list[int], terms: list[str]) -> dict[str, int]:
        """How many chunks hold each term. All of them hold the empty one."""

    @abstractmethod
    async def with_any(self, shelves: list[int], weights: dict[str, float], most: int) -> list[int]:
        """The chunks whose terms weigh most."""

    @abstractmethod
    async def with_all(self, shelves: list[int], terms: list[str], most: int) -> list[int]:
        """The latest that were added."""

    @abstractmethod
    async def nearest(
        self, shelves: list[int], vector: Vector, most: int, also: list[int]
    ) -> dict[int, float]:
        """The cosine of the nearest chunks, and of those in `also`."""

    @abstractmethod
    async def chunks(self, shelves: list[int], ids: list[int]) -> dict[int, Found]: ...

    @abstractmethod
    async def documents(self, collection: str | None) -> list[Document]: ...

    @abstractmethod
    async def put(self, document: Document, chunks: list[Chunk], vectors: Vector | None) -> None:
        """All of it or nothing. `vectors` has a row for each chunk."""

    @abstractmethod
    async def remove(self, document: Document) -> None: ...

    async def wipe_removed(self) -> None:  # noqa: B027
        """Leaves nothing of removed and replaced documents in the database's files, as far as it can."""

    @abstractmethod
    async def close(self) -> None: ...


def counted(terms_of_chunks: Iterable[str]) -> Counter[str]:
    """What these add to `frequencies`."""
    return Counter(term for terms in terms_of_chunks for term in {"", *terms.split(" ")})

"""One SQLite file of the sidecar's state. It is made when first needed, for its own user alone."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from proxy.refusals import Refusal

if TYPE_CHECKING:
    import sqlite3

log = logging.getLogger(__name__)

T = TypeVar("T")
_COMPLAIN_EVERY = 60.0


class Database:
    def __init__(
        self,
        path: Path,
        schema: str,
        version: int,
        holds: str,
        *,
        is_durable: bool = False,
        page_size: int = 4096,
    ) -> None:
        """Every write survives `kill -9`. With `is_durable` it survives a power cut too."""
        self.path = path
        self._schema = f"PRAGMA page_size = {page_size}; PRAGMA journal_mode = WAL; {schema}"
        self._schema += f"PRAGMA user_version = {version};"
        self._version = version
        self._holds = holds
        self._pragmas = (
            f"PRAGMA synchronous = {'FULL' if is_durable else 'NORMAL'}; PRAGMA secure_delete = ON;"
        )
        self._connection: sqlite3.Connection | None = None
        self._quiet_until = 0.0
        self._thread = ThreadPoolExecutor(1, path.stem)  # It starts with its first work.

    def run(self, statement: str, *values: object) -> list[Any]:
        import sqlite3  # Many products never make the sidecar store anything.

        try:
            self._connection = self._connection or self._open()
            return self._connection.execute(statement, values).fetchall()
        except (sqlite3.Error, OSError, OverflowError) as error:
            raise self._unusable(error) from None

    async def aside(self, work: Callable[[], T]) -> T:
        """In the file's own thread, since waiting for the disk must not hold up the loop."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    async def run_aside(self, statement: str, *values: object) -> list[Any]:
        return await self.aside(lambda: self.run(statement, *values))

    async def close_aside(self) -> None:
        await self.aside(self.close)
        self._thread.shutdown(wait=False)

    def run_for_each(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        with self._opened() as connection:
            connection.executemany(statement, rows)

    def each(self, statement: str, *values: object) -> Iterator[Any]:
        """For rows that are too large to hold at once."""
        with self._opened() as connection:
            yield from connection.execute(statement, values)

    @contextmanager
    def _opened(self) -> Iterator["sqlite3.Connection"]:
        """`run` spells this out, as it is on the path of a call."""
        import sqlite3

        try:
            self._connection = self._connection or self._open()
            yield self._connection
        except (sqlite3.Error, OSError, OverflowError) as error:
            raise self._unusable(error) from None

    def _unusable(self, error: Exception) -> Refusal:
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + _COMPLAIN_EVERY
            log.error("%s cannot be used: %s", self.path, error)
        self.close()
        return Refusal("STATE_UNAVAILABLE", f"Sidegate cannot read or write {self._holds}.")

    def change(self, statement: str, *values: object) -> bool:
        """Whether it changed a row. It costs less than RETURNING, which fills a table of its own."""
        before = self._connection.total_changes if self._connection else 0
        self.run(statement, *values)
        return self._connection is not None and self._connection.total_changes > before

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.run("BEGIN IMMEDIATE")
        try:
            yield
            self.run("COMMIT")
        finally:
            if self._connection:
                self._connection.rollback()

    def bytes_used(self) -> int:
        query = (
            "SELECT (page_count - freelist_count) * page_size"
            " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        )
        return int(self.run(query)[0][0])

    def erase_deleted(self) -> None:
        """Deleted rows are overwritten in the file, but linger in its write-ahead log."""
        self.run("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _open(self) -> "sqlite3.Connection":
        import sqlite3

        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self.path.exists():  # Closing a descriptor would drop this process's locks on the file.
            self.path.touch(mode=0o600)
        self._connection = sqlite3.connect(
            self.path, timeout=1, isolation_level=None, check_same_thread=False
        )
        (version,) = self._connection.execute("PRAGMA user_version").fetchone()
        if version > self._version:
            raise OSError("it has the format of a newer Sidegate")
        self._connection.executescript(self._pragmas + ("" if version else self._schema))
        return self._connection

"""One SQLite file of the sidecar's state. It is made when first needed, and only its own user can read it."""

import asyncio
import fcntl
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar
from weakref import WeakSet

from proxy.error_log import LogThrottle
from proxy.errors import ProxyError
from proxy.storage.sqlite import damage

if TYPE_CHECKING:
    import sqlite3

log = logging.getLogger(__name__)

T = TypeVar("T")
_ERASE_ATTEMPTS = 3
_HARMLESS_ERRORS = ("SQLITE_BUSY", "SQLITE_FULL", "SQLITE_READONLY", "SQLITE_CANTOPEN")
"""The errors that leave the file whole, so that its pages need not be read before it is tried again."""


class Database:
    """A SQLite file with a thread of its own. Every failure is raised as the error STATE_UNAVAILABLE.

    The plain methods block, and belong in that thread. The event loop reaches it through the `*_in_thread`
    ones.
    """

    instances: ClassVar["WeakSet[Database]"] = WeakSet()
    """The databases of this process that have not been closed for good."""

    def __init__(
        self,
        path: Path,
        schema: str,
        version: int,
        holds: str,
        *,
        is_durable: bool = False,
        page_size: int = 4096,
        migrations: Mapping[int, str] = {},
    ) -> None:
        """Describes the file without opening it. `holds` names its contents in an error message.

        Every write survives `kill -9`, and with `is_durable` it survives a power cut too. `migrations` has,
        for each earlier version, the statement that leads to the next.
        """
        self._migrations = migrations
        self.path = path
        self._schema = f"PRAGMA page_size = {page_size}; BEGIN; {schema}"
        self._schema += f"PRAGMA user_version = {version}; COMMIT; PRAGMA journal_mode = WAL;"
        self._version = version
        self._holds = holds
        self._pragmas = (
            f"PRAGMA synchronous = {'FULL' if is_durable else 'NORMAL'}; PRAGMA secure_delete = ON;"
        )
        self._connection: sqlite3.Connection | None = None
        self._log_throttle = LogThrottle()
        self._thread = ThreadPoolExecutor(1, path.stem)  # The thread starts with its first work.
        self._inode = 0
        self._has_existed = os.access(path, os.F_OK)
        self.has_remnants = False
        """Whether copies of erased rows may remain. The file's store sets it when it has erased something."""
        self.is_being_moved = False
        """Whether a move to Redis has begun, while calls in flight still use the file."""
        self._has_failed = self._may_be_damaged = False
        self._damage: str | None = None
        """A description of the file's damage. While it is set, the file is not opened."""
        self.instances.add(self)

    @property
    def exists(self) -> bool:
        """Whether anything was ever stored.

        It stays True for a file that has gone, which must not read as empty.
        """
        self._has_existed = self._has_existed or self.path.exists()
        return self._has_existed

    @property
    def is_open(self) -> bool:
        return self._connection is not None

    def run(self, statement: str, *values: object) -> list[Any]:
        """Runs one statement, and returns its rows."""
        import sqlite3  # Many products never make the sidecar store anything.

        try:
            self._connection = self._connection or self._open()
            return self._connection.execute(statement, values).fetchall()
        except (sqlite3.Error, OSError, OverflowError) as error:
            raise self._unusable(error) from None

    async def in_thread(self, work: Callable[[], T]) -> T:
        """Does the work in the file's own thread, so that the event loop does not wait for the disk."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    async def run_in_thread(self, statement: str, *values: object) -> list[Any]:
        """Runs one statement in the file's thread, and returns its rows."""
        return await self.in_thread(lambda: self.run(statement, *values))

    async def change_in_thread(self, work: Callable[[], T], undo: Callable[[Any], object] | None = None) -> T:
        """Does the work in the file's thread even if the caller is cancelled. `undo` then gets its result."""
        doing = self._thread.submit(work)
        try:
            return await asyncio.shield(asyncio.wrap_future(doing))
        except asyncio.CancelledError:
            if undo:
                self.in_background(lambda: (result := doing.result()) and undo(result))
            raise

    async def write_in_thread(self, statement: str, *values: object) -> list[Any]:
        """Runs one statement in the file's thread even if the caller is cancelled, and returns its rows."""
        return await self.change_in_thread(lambda: self.run(statement, *values))

    def in_background(self, work: Callable[[], object]) -> None:
        """Queues work that nobody waits for. If the file cannot be used, that is logged."""
        self._thread.submit(work)

    async def is_usable(self, table: str) -> bool:
        """Whether the file can be used. It looks for new damage, and tries a file that has failed again."""
        if not self._has_failed and not self._outward_damage():
            return True
        if self in self.instances:
            with suppress(ProxyError):
                await self.in_thread(lambda: self._try_again(table))
        return not self._has_failed

    def _outward_damage(self) -> str | None:
        with suppress(OSError):
            if self._connection and self.path.stat().st_ino != self._inode:
                return "another file has taken its place"
        return damage.outward_damage(self.path)

    def _try_again(self, table: str) -> None:
        self._damage = self._outward_damage()
        if not self._damage and self._may_be_damaged:
            self._damage = damage.inward_damage(self.path, table)
        if self._damage:
            raise self._unusable(OSError(self._damage))
        self.run(f"PRAGMA user_version = {self._version}")  # A file that can only be read is of no use.
        self._has_failed = self._may_be_damaged = False
        self.close()  # The registry is open only while it is used.

    async def aclose(self) -> None:
        """Closes the file for good, after the work that is queued."""
        self.instances.discard(self)
        await self.in_thread(self.close)
        self._thread.shutdown(wait=False)

    def run_for_each(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        with self._opened() as connection:
            connection.executemany(statement, rows)

    def each(self, statement: str, *values: object) -> Iterator[Any]:
        """Yields the rows of a query one by one, for results that are too large to hold at once."""
        with self._opened() as connection:
            yield from connection.execute(statement, values)

    @contextmanager
    def _opened(self) -> Iterator["sqlite3.Connection"]:
        """Yields the open connection, and translates its errors.

        `run` has a copy of this, to save calls time.
        """
        import sqlite3

        try:
            self._connection = self._connection or self._open()
            yield self._connection
        except (sqlite3.Error, OSError, OverflowError) as error:
            raise self._unusable(error) from None

    def _unusable(self, error: Exception) -> ProxyError:
        """Logs a failure, closes the file, and returns the error for the caller."""
        if self._log_throttle.allows():
            log.error("%s cannot be used: %s", self.path, error)
        self._has_failed = self._has_failed or not isinstance(error, OverflowError)
        self._may_be_damaged |= not getattr(error, "sqlite_errorname", "").startswith(_HARMLESS_ERRORS)
        self.close()
        return ProxyError("STATE_UNAVAILABLE", f"Sidegate cannot read or write {self._holds}.")

    def change(self, statement: str, *values: object) -> bool:
        """Runs a statement, and returns whether it changed a row.

        RETURNING costs more, as it fills a table.
        """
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

    def erase_deleted(self) -> bool:
        """Empties the write-ahead log, where deleted rows linger. Returns False if a reader prevents that."""
        return not self.run("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]

    def wipe(self, max_rebuilt_bytes: float) -> None:
        """Leaves no copy of what was erased, or raises ProxyError.

        SQLite overwrites a deleted row, but not the copies that it left when it moved that row between pages.
        Only rebuilding the file removes those. A larger file keeps `has_remnants` for a later call.
        """
        if not self.exists:
            return
        if self.has_remnants and self.bytes_used() <= max_rebuilt_bytes:
            self._rebuild()
        if not any(self.erase_deleted() for _ in range(_ERASE_ATTEMPTS)):
            message = f"Another process is reading {self.path.name}, so a copy remains in its log. Try again."
            raise ProxyError("STATE_UNAVAILABLE", message, retry_after=1)

    def _rebuild(self) -> None:
        import sqlite3

        with self._opened() as connection:
            try:
                connection.execute("VACUUM")
                self.has_remnants = False
            except sqlite3.OperationalError as error:
                log.warning(
                    "%s cannot be rebuilt, so fragments of erased rows may remain: %s", self.path, error
                )

    def close(self) -> None:
        """Closes the connection. The next statement opens it again."""
        if self._connection:
            self._connection.close()
        self._connection = None

    def _open(self) -> "sqlite3.Connection":
        import sqlite3

        if found := self._damage or damage.outward_damage(self.path):
            raise OSError(found)
        if not self.path.exists():
            self._create()
        self._inode, self._has_existed = self.path.stat().st_ino, True
        self._connection = sqlite3.connect(
            self.path, timeout=1, isolation_level=None, check_same_thread=False
        )
        (version,) = self._connection.execute("PRAGMA user_version").fetchone()
        if version > self._version:
            raise OSError("it has the format of a newer Sidegate")
        if not version:
            raise OSError("it is not the database that Sidegate wrote")
        self._connection.executescript(self._pragmas)
        if version < self._version:
            self._migrate(self._connection)
        damage.mark_created(self.path)
        return self._connection

    def _migrate(self, connection: "sqlite3.Connection") -> None:
        """Takes the file to this version in one transaction, unless another sidecar has just done so."""
        connection.execute("BEGIN IMMEDIATE")
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        for earlier in range(version, self._version):
            connection.execute(self._migrations[earlier])
            connection.execute(f"PRAGMA user_version = {earlier + 1}")
        connection.execute("COMMIT")

    def _create(self) -> None:
        """Makes the file so that it appears whole or not at all. An empty file has therefore been damaged."""
        import sqlite3

        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = os.open(self.path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)  # Another sidecar on this folder may be making it too.
            if self.path.exists():
                return
            draft = self.path.with_name(f"{self.path.name}.new")
            draft.unlink(missing_ok=True)
            for file, end in product((draft, self.path), ("wal", "shm", "journal")):
                Path(f"{file}-{end}").unlink(missing_ok=True)
            draft.touch(mode=0o600)
            with closing(sqlite3.connect(draft, isolation_level=None)) as connection:
                connection.executescript(self._schema)
            draft.rename(self.path)
            os.fsync(folder)
        finally:
            os.close(folder)

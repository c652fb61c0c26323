"""Runs statements on an SQLite file. Each call has its own connection, on its own thread."""

import asyncio
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from adapters import json_text
from adapters.connectors.contract import POOL_SIZES, Broken, Invocation, Operation, Rejected
from adapters.connectors.rows import Rows, not_declared_to_write
from adapters.connectors.statement import scan
from adapters.connectors.values import exact_number, json_scalar, not_unicode
from adapters.json_text import JsonObject

MAX_CONNECTIONS = POOL_SIZES["sqlite"]
_STEPS_BETWEEN_CHECKS = 200_000  # A few milliseconds. Each check takes the interpreter's lock.
# These would reach another file, or end the transaction that makes a call all or nothing.
_FORBIDDEN = {sqlite3.SQLITE_ATTACH, sqlite3.SQLITE_TRANSACTION, sqlite3.SQLITE_SAVEPOINT}
# Full-text search runs the first two itself. The rest describe the schema.
_PRAGMAS = {"data_version", "page_size", "table_list", "table_info", "index_list", "foreign_key_list"}


class Sqlite:
    """The connector to one SQLite file."""

    def __init__(self, url: str, lock_timeout: float) -> None:
        self._file = Path(url.removeprefix("sqlite:///")).absolute()
        self._lock_timeout = lock_timeout
        self._slots = asyncio.Semaphore(MAX_CONNECTIONS)

    async def run(self, operation: Operation, arguments: JsonObject, attempt: Invocation) -> Any:
        names = [parameter.name for parameter in scan(operation.statement, "sqlite").parameters]
        values = {name: _bindable(name, arguments.get(name)) for name in names}
        loop = asyncio.get_running_loop()
        transaction = _Transaction(self._file, self._lock_timeout)
        await self._slots.acquire()
        # In a shared pool, calls that wait for a lock could keep its holder from committing.
        thread = ThreadPoolExecutor(1, "sqlite")
        try:
            result = await loop.run_in_executor(
                thread, transaction.execute, operation, values, attempt.max_bytes
            )
            if operation.writes:
                attempt.sending()
                await loop.run_in_executor(thread, transaction.commit)
            return result
        except sqlite3.Error as error:
            raise _failure(error, operation) from None
        except UnicodeEncodeError:
            raise not_unicode() from None
        finally:
            transaction.is_abandoned.set()
            closed = loop.run_in_executor(thread, transaction.close)
            closed.add_done_callback(lambda _: self._slots.release())
            thread.shutdown(wait=False)

    async def close(self) -> None:
        """Does nothing, since no connection outlives its call."""


class _Transaction:
    _connection: sqlite3.Connection | None = None

    def __init__(self, file: Path, lock_timeout: float) -> None:
        self._file = file
        self._lock_timeout = lock_timeout
        self.is_abandoned = threading.Event()

    def execute(self, operation: Operation, values: JsonObject, max_bytes: int) -> Any:
        uri = f"{self._file.as_uri()}?mode={'rw' if operation.writes else 'ro'}"  # Neither creates it.
        self._connection = connection = sqlite3.connect(
            uri, uri=True, timeout=self._lock_timeout, isolation_level=None
        )
        # `interrupt()` is lost if it comes just before the statement starts. A flag is not.
        connection.set_progress_handler(self.is_abandoned.is_set, _STEPS_BETWEEN_CHECKS)
        # A read-only file still allows temporary tables; `query_only` does not.
        connection.execute("PRAGMA foreign_keys = ON" if operation.writes else "PRAGMA query_only = ON")
        connection.execute("BEGIN IMMEDIATE" if operation.writes else "BEGIN")
        connection.set_authorizer(_authorize)
        cursor = connection.execute(operation.statement, values)
        try:
            rows = Rows([column[0] for column in cursor.description or ()], max_bytes)
            for row in cursor:
                rows.add(map(json_scalar, row))
        finally:
            cursor.close()  # An open one would keep the file locked after the connection has closed.
        if not operation.writes:
            return rows.items
        # `rowcount` misses a write that starts with WITH.
        return rows.of_write(connection.execute("SELECT changes()").fetchone()[0])

    def commit(self) -> None:
        assert self._connection
        self._connection.set_authorizer(None)
        self._connection.execute("COMMIT")

    def close(self) -> None:
        """Rolls back what was not committed."""
        if self._connection:
            self._connection.close()


def _authorize(action: int, subject: str | None, *_: str | None) -> int:
    if action == sqlite3.SQLITE_PRAGMA:
        return sqlite3.SQLITE_OK if (subject or "").lower() in _PRAGMAS else sqlite3.SQLITE_DENY
    return sqlite3.SQLITE_DENY if action in _FORBIDDEN else sqlite3.SQLITE_OK


def _bindable(name: str, value: Any) -> Any:
    if isinstance(value, dict | list):
        return json_text.dump(value).decode()
    if isinstance(value, json_text.Number) and value.literal.lstrip("-").isdigit():
        value = exact_number(value)
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise Rejected(f"The argument {name!r} does not fit in a 64-bit integer.", is_callers=True)
    return value


def _failure(error: sqlite3.Error, operation: Operation) -> Exception:
    match getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF:
        case sqlite3.SQLITE_BUSY | sqlite3.SQLITE_LOCKED:
            return Rejected("The database is locked.", is_transient=True)
        case sqlite3.SQLITE_CONSTRAINT | sqlite3.SQLITE_MISMATCH | sqlite3.SQLITE_TOOBIG:
            return Rejected(str(error), is_callers=True)
        case sqlite3.SQLITE_READONLY if not operation.writes:
            return not_declared_to_write()
        case sqlite3.SQLITE_CANTOPEN:
            return Broken("has a database file that is missing or cannot be opened")
        case sqlite3.SQLITE_IOERR | sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB:
            return Broken("has a database file that cannot be read or written")
    if str(error).startswith("Could not decode"):  # The rest of that message is the stored value.
        return Rejected("A column holds text that is not UTF-8; select it with CAST(... AS BLOB).")
    # SQLite has no code of its own for these bad values.
    return Rejected(str(error), is_callers=str(error).startswith(("malformed JSON", "fts5: syntax error")))

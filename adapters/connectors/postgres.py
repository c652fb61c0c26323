"""Runs statements on PostgreSQL. Each call is one transaction, on a connection from a small pool."""

from typing import Any

import asyncpg

from adapters.connectors.cleanups import Cleanups
from adapters.connectors.contract import POOL_SIZES, Broken, Invocation, Operation, Rejected
from adapters.connectors.postgres_values import as_json, as_text, cast_from_text, install_decoders
from adapters.connectors.rows import Rows, not_declared_to_write
from adapters.connectors.statement import Parameter, Statement, scan
from adapters.json_text import JsonObject

MAX_CONNECTIONS = POOL_SIZES["postgres"]
_ROWS_PER_FETCH = 100
# Classes and codes of SQLSTATE, from appendix A of PostgreSQL's manual.
_CALLERS = ("22", "23", "44", "P0001")  # Bad value, constraint, a view's check, RAISE in a function.
_TRANSIENT = ("40001", "40P01", "55P03", "53")  # Serialization, deadlock, lock timeout, resources.
_SESSION_LOST = ("08", "57P", "58", "XX", "25P03", "25P04", "40003")
_DRIVER_ERRORS = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)


class Postgres:
    """The connector to one PostgreSQL database."""

    def __init__(self, url: str, connect_timeout: float) -> None:
        self._url = url
        self._connect_timeout = connect_timeout
        self._pool: asyncpg.Pool | None = None
        self._cleanups = Cleanups(connect_timeout)

    async def run(self, operation: Operation, arguments: JsonObject, attempt: Invocation) -> Any:
        pool = await self._open_pool()
        connection = await _acquire(pool)
        has_committed = False
        try:
            await connection.execute("BEGIN" if operation.writes else "BEGIN READ ONLY")
            result = await _execute(connection, operation, arguments, attempt.max_bytes)
            if operation.writes:
                attempt.sending()
                await _commit(connection)
                has_committed = True
            return result
        except _DRIVER_ERRORS as error:
            raise _failure(error, operation) from None
        finally:
            self._cleanups.start(self._put_back(pool, connection, has_committed))

    async def close(self) -> None:
        await self._cleanups.finish()
        if self._pool is not None:
            pool, self._pool = self._pool, None
            self._cleanups.start(pool.close())  # It drops its connections if it runs out of time.
            await self._cleanups.finish()

    async def _open_pool(self) -> asyncpg.Pool:
        if self._pool is None:
            # With no minimum this never suspends, so two calls cannot each make a pool.
            self._pool = await asyncpg.create_pool(
                self._url,
                min_size=0,
                max_size=MAX_CONNECTIONS,
                timeout=self._connect_timeout,
                init=install_decoders,
                statement_cache_size=0,  # A cached statement fails after a migration.
            )
        return self._pool

    async def _put_back(
        self, pool: asyncpg.Pool, connection: asyncpg.Connection, has_committed: bool
    ) -> None:
        try:
            if not has_committed:  # Every read ends here. It first waits for a cancelled statement to stop.
                await connection.execute("ROLLBACK")
        except BaseException:
            connection.terminate()
            raise
        finally:
            await pool.release(connection, timeout=self._connect_timeout)


async def _acquire(pool: asyncpg.Pool) -> asyncpg.Connection:
    try:
        return await pool.acquire()
    except asyncpg.InvalidAuthorizationSpecificationError:
        raise Broken("refused the credentials") from None
    except asyncpg.InvalidCatalogNameError:
        raise Broken("has no database of the configured name") from None
    except ValueError:
        raise Broken("has a URL that the driver cannot use") from None
    except _DRIVER_ERRORS:
        raise Broken("could not be reached") from None


async def _commit(connection: asyncpg.Connection) -> None:
    """Commits, and undoes what the statement set for its session.

    They are one message, since a pooler may give the server's connection to another client after it.
    """
    try:
        await connection.execute("COMMIT; RESET ALL")
    except asyncpg.QueryCanceledError:  # Nothing says which of the two was cancelled.
        raise Broken("cancelled the end of the transaction") from None


async def _execute(
    connection: asyncpg.Connection, operation: Operation, arguments: JsonObject, max_bytes: int
) -> Any:
    statement = scan(operation.statement, "postgres")
    # The first prepare finds the type that each parameter needs; the second casts text to it.
    # Both are unnamed: behind a pooler, a named statement would stay on a connection that others use.
    prepared = await connection.prepare(_numbered(statement, {}), name="")
    types = dict(zip(statement.parameters, prepared.get_parameters(), strict=True))
    values = [as_text(each.name, arguments.get(each.name), types[each].name) for each in types]
    if casts := {each: cast_from_text(types[each]) for each in types if types[each].name != "text"}:
        prepared = await connection.prepare(_numbered(statement, casts), name="")

    rows = Rows([column.name for column in prepared.get_attributes()], max_bytes)
    if prepared.get_attributes():
        async for record in prepared.cursor(*values, prefetch=_ROWS_PER_FETCH):
            rows.add(map(as_json, record))
        affected = len(rows.items)
    else:
        await prepared.fetch(*values)
        count = prepared.get_statusmsg().rpartition(" ")[2]  # As in "UPDATE 3".
        affected = int(count) if count.isdigit() else 0
    return rows.of_write(affected) if operation.writes else rows.items


def _numbered(statement: Statement, casts: dict[Parameter, str]) -> str:
    placeholders = {
        each: f"(${number}{'::text' if each.is_null_test else casts.get(each, '')})"
        for number, each in enumerate(statement.parameters, 1)
    }
    return "".join(part if isinstance(part, str) else placeholders[part] for part in statement.parts)


def _failure(error: Exception, operation: Operation) -> Exception:
    if isinstance(error, asyncpg.UnsupportedClientFeatureError):
        return Rejected("A column has a type that cannot be read; select it with ::text.")
    state: str = getattr(error, "sqlstate", None) or ""
    if not state or state.startswith(_SESSION_LOST):
        return Broken("closed the connection")
    if isinstance(error, asyncpg.ReadOnlySQLTransactionError) and not operation.writes:
        return not_declared_to_write()
    # Not `str(error)`, which adds the DETAIL line: that can quote a row that the caller may not see.
    return Rejected(
        error.args[0], is_callers=state.startswith(_CALLERS), is_transient=state.startswith(_TRANSIENT)
    )

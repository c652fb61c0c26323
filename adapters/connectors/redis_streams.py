"""Appends a call's arguments to a Redis stream."""

import asyncio
from contextlib import suppress
from functools import cached_property

from redis import exceptions
from redis.asyncio import ConnectionPool
from redis.asyncio.connection import AbstractConnection
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from adapters import json_text
from adapters.connectors.contract import POOL_SIZES, Broken, Invocation, Operation, Rejected
from adapters.json_text import JsonObject

MAX_CONNECTIONS = POOL_SIZES["redis"]
_TRANSIENT = (exceptions.OutOfMemoryError, exceptions.ReadOnlyError, exceptions.BusyLoadingError)


class RedisStreams:
    """The connector to one Redis server, with a small pool of connections."""

    def __init__(self, url: str, connect_timeout: float) -> None:
        self._url = url
        self._connect_timeout = connect_timeout
        self._slots = asyncio.Semaphore(MAX_CONNECTIONS)

    @cached_property
    def _pool(self) -> ConnectionPool:
        return ConnectionPool.from_url(
            self._url,
            retry=Retry(NoBackoff(), 0),  # A retry could write twice.
            socket_timeout=None,
            socket_connect_timeout=self._connect_timeout,
            protocol=2,
        )

    async def run(self, operation: Operation, arguments: JsonObject, attempt: Invocation) -> JsonObject:
        message_id = attempt.idempotency_key or attempt.request_id
        fields = ("message_id", message_id, "body", json_text.dump(arguments))
        async with self._slots:
            connection = await self._live_connection()
            try:
                attempt.sending()
                entry_id = await _execute(connection, "XADD", operation.stream, "*", *fields)
            except _TRANSIENT:
                raise Rejected("Redis is not taking writes now.", is_transient=True) from None
            except exceptions.NoPermissionError:  # Its message names the user.
                raise Rejected("Redis does not allow this account to write to the stream.") from None
            except exceptions.ResponseError as error:
                raise Rejected(f"Redis refused the message: {error}") from None
            except (exceptions.RedisError, OSError):
                raise Broken("closed the connection") from None
            finally:
                await self._pool.release(connection)
        return {"message_id": message_id, "entry_id": entry_id}

    async def close(self) -> None:
        with suppress(exceptions.RedisError, ValueError):
            await self._pool.disconnect()

    async def _live_connection(self) -> AbstractConnection:
        try:
            async with asyncio.timeout(self._connect_timeout):
                connection: AbstractConnection = await self._pool.get_connection()  # type: ignore[no-untyped-call]
                try:
                    await _ensure_alive(connection)
                except BaseException:
                    await self._pool.release(connection)
                    raise
        except exceptions.AuthenticationError:
            raise Broken("refused the credentials") from None
        except (TypeError, ValueError):
            raise Broken("has a URL that the driver cannot use") from None
        except (exceptions.RedisError, OSError):
            raise Broken("could not be reached") from None
        return connection


async def _ensure_alive(connection: AbstractConnection) -> None:
    """Pings the server, and connects again if the connection is dead.

    An idle connection can die unnoticed, and an XADD that found that out would have an unknown outcome.
    """
    try:
        with suppress(exceptions.NoPermissionError):  # A refusal shows that it is alive too.
            await _execute(connection, "PING")
    except exceptions.ConnectionError:
        await connection.disconnect(nowait=True)
        await _execute(connection, "PING")


async def _execute(connection: AbstractConnection, *command: str | bytes) -> str:
    """Returns the command's reply. The driver drops a connection that is cancelled, so no reply is stale."""
    await connection.send_command(*command)
    reply = await connection.read_response()
    return reply.decode() if isinstance(reply, bytes) else str(reply)

"""The interface that a store implements to have its SQLite file moved to Redis, with its helpers."""

import asyncio
import sqlite3
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from proxy.errors import ProxyError
from proxy.storage.redis.recovery import Execute
from proxy.storage.redis.scripts import Command
from proxy.storage.sqlite.database import Database

if TYPE_CHECKING:
    from proxy.storage.redis.backend import RedisStorage

T = TypeVar("T")
Row = dict[str, Any]
ROWS_AT_ONCE = 16


class UnreadableFile(Exception):
    """The folder or one of its files cannot be used. It is no fault of Redis."""


@dataclass(frozen=True)
class Transfer:
    """One copy of one file: the open file, and the way to send commands while calls are held back."""

    file: sqlite3.Connection
    send: Execute
    is_last: bool
    """Whether nobody else has the file open, so that it is deleted after this copy."""
    convert: Callable[[Any], Any] = lambda value: value
    """What `pages` applies to each value. The fleet lacks a generated key, so it encrypts values again."""

    async def fetch(self, statement: str, *values: object) -> list[Any]:
        return await use_file(lambda: self.file.execute(statement, values).fetchall())

    async def pages(self, query: str, size: int = ROWS_AT_ONCE) -> AsyncIterator[list[Row]]:
        """Yields the rows of a query whose one parameter is the time. Older formats lack some columns."""
        cursor = await use_file(self.file.execute, query, (time.time(),))
        names = [each[0] for each in cursor.description]
        while rows := await use_file(cursor.fetchmany, size):
            yield [dict(zip(names, map(self.convert, row), strict=True)) for row in rows]

    async def send_all(self, commands: Iterable[Command]) -> list[Any]:
        """Sends the commands together, and returns their replies. It raises only once all have ended."""
        replies = await asyncio.gather(*map(self.send, commands), return_exceptions=True)
        for error in (each for each in replies if isinstance(each, BaseException)):
            raise error
        return replies


class FileMover(ABC):
    """Copies one store's file to Redis. One object makes every copy of a move, so it can compare them."""

    erase_statement = ""
    """The SQL that erases from a stale file, which is not moved. It is empty if no erasure reaches the store.

    It calls `was_erased(...)` with the columns that `erasure_digests` takes.
    """

    def __init__(self, storage: "RedisStorage", path: Path) -> None:
        self.storage = storage
        self.path = path

    def announce(self) -> None:  # noqa: B027
        """Reacts to the start of the move, while calls in flight may still use the file."""

    def prepare(self) -> None:  # noqa: B027
        """Brings the file up to date, or makes it. It runs in a thread, once this process has closed it."""

    @abstractmethod
    async def copy(self, transfer: Transfer) -> None:
        """Adds the file's rows to Redis. It must be harmless to repeat, and must keep what Redis has."""

    def erasure_digests(self, *columns: Any) -> list[str]:
        """Returns the digests of the erasures that cover a row."""
        return []


def lifetime_until(expires_at: float) -> float:
    """Returns the seconds until a time, and at least the millisecond that Redis needs."""
    return max(expires_at - time.time(), 0.001)


def databases_using(path: Path) -> list[Database]:
    """Returns this process's databases that may still write to the file."""
    return [each for each in Database.instances if each.path == path]


async def use_file(work: Callable[..., T], *arguments: Any) -> T:
    """Runs blocking work on a file in a thread, and raises UnreadableFile if the work fails."""
    doing = asyncio.ensure_future(asyncio.to_thread(work, *arguments))
    try:
        return await asyncio.shield(doing)
    except (sqlite3.Error, OSError, ProxyError) as error:
        raise UnreadableFile(error) from None
    finally:
        await asyncio.wait([doing])  # A connection must not be closed while a thread uses it.

"""The sinks to which records are copied: standard output, and the fleet's Redis stream."""

import asyncio
import os
import select
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from typing import NamedTuple, Protocol

from proxy.audit.log import cursors
from proxy.audit.log.cursors import Cursor, CursorFile
from proxy.audit.shipping.follower import Batch
from proxy.config.sections.state import State

_STDOUT = 1
_writing = threading.Lock()
"""Serializes writes to standard output. A blocked write may outlast its sink, which a reload replaces."""


class Receipt(NamedTuple):
    """A sink's report of how far it has got with a chain."""

    sent: Cursor
    """The position at which the next batch must begin."""
    delivered: Cursor
    """The position before which the sink will never ask for a record again."""
    has_room: bool = True


class Sink(Protocol):
    """A destination for the lines of a chain."""

    name: str

    async def send(self, chain: str, file: CursorFile, after: Cursor, batch: Batch) -> Receipt:
        """Sends the batch that follows `after`. An empty batch only asks for a receipt. Raises OSError."""

    async def close(self) -> None: ...


class StdoutSink:
    """Writes records to standard output. With `is_shared`, another process writes there too."""

    name = "stdout"

    def __init__(self, *, is_shared: bool) -> None:
        self._is_shared = is_shared

    async def send(self, chain: str, file: CursorFile, after: Cursor, batch: Batch) -> Receipt:
        if sys.__stdout__ is None:  # Descriptor 1 now belongs to some other file.
            raise OSError("standard output is closed")
        if batch.lines:
            # A daemon thread writes, because the loop's executor is waited for at exit. The descriptor stays
            # blocking, because changing that would affect every process that shares it.
            written: Future[None] = Future()
            written.set_running_or_notify_cancel()
            threading.Thread(target=self._write, args=(batch.lines, written), daemon=True).start()
            await asyncio.wrap_future(written)
        return Receipt(batch.end, batch.end)

    async def close(self) -> None:
        """Does nothing, because the descriptor belongs to the process."""

    def _write(self, lines: bytes, written: Future[None]) -> None:
        try:
            with _writing:
                for piece in _atomic_pieces(lines) if self._is_shared else [lines]:
                    _write_all(memoryview(piece))
        except OSError as error:
            written.set_exception(error)
        else:
            written.set_result(None)


def _atomic_pieces(lines: bytes) -> Iterator[bytes]:
    """Splits lines into pieces that are short enough for a pipe to write atomically.

    Each piece starts with a newline, because the other writer may have left a line unfinished.
    """
    start = 0
    while start < len(lines):
        end = lines.rfind(b"\n", start, start + select.PIPE_BUF - 1) + 1 or lines.index(b"\n", start) + 1
        yield b"\n" + lines[start:end]
        start = end


def _write_all(rest: memoryview) -> None:
    while rest:
        try:
            rest = rest[os.write(_STDOUT, rest) :]
        except BlockingIOError:  # A process that shares the descriptor has made it non-blocking.
            select.select([], [_STDOUT], [])


class StreamSink:
    """Appends records to the Redis stream.

    A record counts as delivered only once it is collected, because Redis may lose it before then.
    """

    name = "stream"

    def __init__(self, settings: State, max_size: int) -> None:
        from proxy.audit.shipping.redis_stream import RedisAudit  # Loads redis only when it is used.

        self._redis, self._max_size = RedisAudit(settings), max_size

    async def send(self, chain: str, file: CursorFile, after: Cursor, batch: Batch) -> Receipt:
        sent, collected, has_room = await self._redis.ship(
            self._max_size,
            chain,
            file.source,
            kept=str(file.cursor),
            after=str(after),
            cursor=str(batch.end),
            lines=batch.lines,
        )
        return Receipt(cursors.parse(sent) or file.cursor, cursors.parse(collected) or file.cursor, has_room)

    async def close(self) -> None:
        await self._redis.close()

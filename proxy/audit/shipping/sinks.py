"""Where records go besides the folder: standard output, and the fleet's stream."""

import asyncio
import os
import select
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from typing import NamedTuple, Protocol

from proxy.audit import cursors
from proxy.audit.cursors import Cursor, CursorFile
from proxy.audit.follower import Batch
from proxy.config.schema import State

_STDOUT = 1
_writing = threading.Lock()
"""A write that blocks may outlast its sink, which a reload replaces."""


class Receipt(NamedTuple):
    sent: Cursor
    """Where the next batch must begin."""
    delivered: Cursor
    """Nothing in front of it will be asked for again."""
    has_room: bool = True


class Sink(Protocol):
    name: str

    async def send(self, chain: str, file: CursorFile, after: Cursor, batch: Batch) -> Receipt:
        """An empty batch only asks. Raises OSError."""

    async def close(self) -> None: ...


class StdoutSink:
    name = "stdout"

    def __init__(self, *, is_shared: bool) -> None:
        self._is_shared = is_shared

    async def send(self, chain: str, file: CursorFile, after: Cursor, batch: Batch) -> Receipt:
        if sys.__stdout__ is None:  # Its number has gone to some other file.
            raise OSError("standard output is closed")
        if batch.lines:
            # Not the loop's executor, whose threads are waited for at exit. And the descriptor stays
            # blocking, since that setting would reach every process that shares it.
            written: Future[None] = Future()
            written.set_running_or_notify_cancel()
            threading.Thread(target=self._write, args=(batch.lines, written), daemon=True).start()
            await asyncio.wrap_future(written)
        return Receipt(batch.end, batch.end)

    async def close(self) -> None:
        """The descriptor is the process's."""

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
    """A pipe keeps a short write whole. Each starts a line, since the other writer may have left one open."""
    start = 0
    while start < len(lines):
        end = lines.rfind(b"\n", start, start + select.PIPE_BUF - 1) + 1 or lines.index(b"\n", start) + 1
        yield b"\n" + lines[start:end]
        start = end


def _write_all(rest: memoryview) -> None:
    while rest:
        try:
            rest = rest[os.write(_STDOUT, rest) :]
        except BlockingIOError:  # A process that shares it has made it so.
            select.select([], [_STDOUT], [])


class StreamSink:
    """A record counts as delivered once it is collected, since Redis may forget it before."""

    name = "stream"

    def __init__(self, settings: State, max_size: int) -> None:
        from proxy.storage.redis.audit import RedisAudit  # The driver is an extra.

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

"""Holds a JSON body whose long lists are on disk, so that only one of their items is in memory at a time."""

import asyncio
import struct
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Iterator

from adapters.framing.content_coding import Decoder
from adapters.framing.json_items import ItemSplitter, Path
from proxy.core.flow import Flow
from proxy.footprint import free_large_blocks_at_once
from proxy.forwarding.files.spool import Spool
from proxy.forwarding.files.streams import response_chunks
from proxy.upstream.client import Exchange

_HEAD = struct.Struct("<II")
"""The number of an item's list, and the item's length."""
_AT_ONCE = 16 * 1024
"""The bytes that are decoded or split between two turns of the event loop."""
_WRITTEN_AT_ONCE = 128 * 1024


def in_pieces(lines: bytes) -> Iterator[bytes]:
    """Yields some lines in pieces, so that no buffer on their way takes a copy of a large one."""
    for start in range(0, len(lines), _WRITTEN_AT_ONCE):
        yield lines[start : start + _WRITTEN_AT_ONCE]


async def decoded(chunks: AsyncIterator[bytes], coding: str, limit: int) -> AsyncGenerator[bytes, None]:
    """Yields a body without its Content-Encoding, in pieces that are quick to work on."""
    free_large_blocks_at_once()  # A long line is copied in several threads.
    decoder, step = Decoder(coding, limit), 1024 if coding else _AT_ONCE
    async for chunk in chunks:
        for start in range(0, len(chunk), step):
            plain = decoder.feed(chunk[start : start + step])
            for position in range(0, len(plain), _AT_ONCE):
                yield plain[position : position + _AT_ONCE]
                await asyncio.sleep(0)
    decoder.finish()


def body_of(exchange: Exchange, limit: int) -> AsyncIterator[bytes]:
    """Returns the decoded pieces of an upstream's response."""
    return decoded(response_chunks(exchange), exchange.headers.get("Content-Encoding", ""), limit)


class SpooledItems:
    """The items of a body's lists at some paths."""

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._spool: Spool | None = None
        self.count = 0
        self.is_in_list = False
        """Whether the body broke off, or could not be read, inside a list."""

    async def fill(self, chunks: AsyncIterator[bytes], paths: Collection[Path], rest_limit: int) -> bytes:
        """Takes the items out of a body, and returns the rest of it."""
        splitter = ItemSplitter(paths, self._flow.plan.bounds.body, rest_limit)
        try:
            async for chunk in chunks:
                for number, item in splitter.feed(chunk):
                    self._spool = self._spool or Spool(self._flow)
                    await self._spool.write(_HEAD.pack(number, len(item)))
                    for piece in in_pieces(item):
                        await self._spool.write(piece)
                    self.count += 1
            return splitter.finish()
        except BaseException:
            self.is_in_list = splitter.is_in_list
            self.close()
            raise

    async def items(self) -> AsyncIterator[tuple[int, bytes]]:
        """Yields each item with the number of its list."""
        held = bytearray()
        if self._spool is None:
            return
        async for chunk in self._spool.chunks():
            held += chunk
            while len(held) >= _HEAD.size:
                number, size = _HEAD.unpack_from(held)
                if len(held) < (end := _HEAD.size + size):
                    break
                item = bytes(memoryview(held)[_HEAD.size : end])
                del held[:end]
                yield number, item

    def close(self) -> None:
        if self._spool:
            self._spool.close()

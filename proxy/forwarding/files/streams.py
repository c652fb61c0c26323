"""Reads, decodes and edits a file as it flows, in pieces of bounded size."""

import asyncio
import codecs
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from functools import partial

from adapters.errors import Malformed, TooLarge
from adapters.formats.resources.file_text import HEAD, errors_of
from adapters.framing.content_coding import Decoder
from proxy.core.flow import Flow
from proxy.core.key_masking import masked_chunks
from proxy.forwarding.files.spool import BLOCK
from proxy.http import downstream
from proxy.threads.offload import run_in_thread
from proxy.upstream.client import Exchange

Chunks = AsyncIterator[bytes]
_DECOMPRESSED_AT_ONCE = 1024
_MOST_DECOMPRESSED = 8 * 1024**2
"""The most bytes that those few may become. gzip stays far below it."""


def require_size(flow: Flow, size: int) -> None:
    if size > flow.plan.bounds.file:
        raise TooLarge(f"the file is over {flow.plan.bounds.file} bytes (bounds.file)")


async def bounded(flow: Flow, chunks: Chunks, before: int = 0) -> Chunks:
    """Yields the chunks, and raises TooLarge once they and the bytes `before` them pass `bounds.file`."""
    async for chunk in chunks:
        require_size(flow, before := before + len(chunk))
        yield chunk


def request_chunks(flow: Flow, before: int = 0) -> Chunks:
    """Returns the caller's body without its Content-Encoding."""
    http = flow.downstream.http
    require_size(flow, before + (http.content_length or 0))
    chunks = decompressed(downstream.body_chunks(http), http.headers.get("Content-Encoding"))
    return bounded(flow, masked_chunks(flow, chunks), before)


def request_length(flow: Flow) -> int | None:
    """Returns the size of what `request_chunks` yields, if the caller has stated it."""
    http = flow.downstream.http
    if "Content-Encoding" in http.headers:
        return None
    return http.content_length if http.body_exists else 0


async def response_chunks(exchange: Exchange) -> Chunks:
    while chunk := await exchange.read():
        exchange.mark_started()
        yield chunk


async def decompressed(chunks: Chunks, coding: str | None) -> AsyncGenerator[bytes, None]:
    decoder = Decoder(coding or "", _MOST_DECOMPRESSED)
    async for chunk in chunks:
        step = _DECOMPRESSED_AT_ONCE if coding else BLOCK
        for start in range(0, len(chunk), step):
            decoded = decoder.feed(chunk[start : start + step])
            for at in range(0, len(decoded), BLOCK):
                yield decoded[at : at + BLOCK]
                if coding:
                    await asyncio.sleep(0)
    decoder.finish()


async def with_head(chunks: Chunks) -> tuple[bytes, Chunks]:
    """Returns enough of a file's start to judge it by, and all of its chunks, those of the start included."""
    head = bytearray()
    while len(head) < HEAD and (chunk := await anext(chunks, None)) is not None:
        head += chunk
    return bytes(head), joined(bytes(head), chunks)


async def joined(*parts: bytes | Chunks) -> Chunks:
    for part in parts:
        if not isinstance(part, bytes):
            async for chunk in part:
                yield chunk
        elif part:
            yield part


async def pieces_of(chunks: Chunks, charset: str) -> AsyncIterator[tuple[str, bool]]:
    """Yields a file's text in pieces, each with whether it is the last. A small file is one piece."""
    decoder, gathered = codecs.getincrementaldecoder(charset)(errors_of(charset)), bytearray()
    try:
        async for chunk in chunks:
            if len(gathered) >= BLOCK:
                yield decoder.decode(gathered), False
                gathered.clear()
            gathered += chunk
        yield decoder.decode(gathered, final=True), True
    except UnicodeError:
        raise Malformed(f"the file begins as {charset}, and does not go on so") from None


async def edited(chunks: Chunks, charset: str, edit: Callable[[str, bool], str]) -> Chunks:
    """Yields a text file as `edit` changes it, in its own character set. The editing is done in a thread."""
    async for text, is_last in pieces_of(chunks, charset):
        changed = await run_in_thread(len(text), partial(edit, text, is_last))
        try:
            encoded = changed.encode(charset, errors_of(charset))
        except UnicodeError:  # A restored value may have a character that the file's set lacks.
            encoded = changed.encode(charset, "replace")
        if encoded:
            yield encoded

"""Relays an answer of embeddings, which may be far larger than `bounds.body`.

Vectors need no guard, so only the two ends of the answer are read, for its usage.
"""

import time

from aiohttp import web
from multidict import CIMultiDict

from adapters.content_coding import Decoder
from adapters.errors import TooLarge
from proxy.call import Call, ModelExchange
from proxy.http import downstream
from proxy.stages import error_answers, relay
from proxy.upstream.client import Exchange

_READ_AT_EACH_END = 16 * 1024
_DECODED_AT_ONCE = 16 * 1024
"""gzip can grow a thousandfold, which then still fits in the default `bounds.body`."""


class _Ends:
    """The first and the last bytes of a body that arrives in pieces, decoded."""

    def __init__(self, coding: str, limit: int) -> None:
        self._decoder = Decoder(coding, limit)
        self._first = self._last = b""

    def feed(self, chunk: bytes) -> None:
        for start in range(0, len(chunk), _DECODED_AT_ONCE):
            decoded = self._decoder.feed(chunk[start : start + _DECODED_AT_ONCE])
            room = _READ_AT_EACH_END - len(self._first)
            self._first += decoded[:room]
            self._last = (self._last + decoded[room:][-_READ_AT_EACH_END:])[-_READ_AT_EACH_END:]

    def finish(self) -> bytes:
        self._decoder.finish()
        return self._first + self._last


async def relay_answer(
    call: Call, model: ModelExchange, answer: Exchange, outgoing: CIMultiDict[str]
) -> web.StreamResponse:
    """Holds up to `bounds.body`, so that a fallback can replace an answer that breaks, and then streams."""
    limit = call.runtime.config.bounds.body
    ends, held = _Ends(outgoing.get("Content-Encoding", ""), limit), bytearray()
    while chunk := await answer.read():
        answer.mark_started()
        ends.feed(chunk)
        held += chunk
        if call.stream is not None or len(held) > limit:
            if call.inner:
                raise TooLarge(f"it is over {limit} bytes (bounds.body)")
            stream = (
                call.stream if call.stream is not None else await relay.open_stream(call, answer, outgoing)
            )
            await downstream.write(call.request, stream, bytes(held), call.upstream.settings.timeouts.idle)
            held.clear()
    call.answered_at = time.monotonic()
    sample = ends.finish()
    model.usage = model.format.read_usage(model.format.parse_response(sample))
    if call.stream is not None:
        return call.stream
    body = bytes(held)
    if len(sample) < 2 * _READ_AT_EACH_END and b'"error"' in sample:  # Some gateways report one with 200.
        body = error_answers.edited(call, answer.status, body, outgoing)
    return web.Response(status=answer.status, headers=outgoing, body=body)

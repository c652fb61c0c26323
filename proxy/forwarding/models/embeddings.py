"""Relays a response of embeddings, which may be far larger than `bounds.body`.

Vectors need no guard, so only the two ends of the response are read, for its usage.
"""

import time

from aiohttp import web
from multidict import CIMultiDict

from adapters.errors import TooLarge
from adapters.framing.content_coding import Decoder
from proxy.core.attempt import ModelAttempt
from proxy.core.flow import Flow
from proxy.forwarding.models.provider_errors import edited_error
from proxy.forwarding.relay import commit
from proxy.upstream.client import Exchange

_READ_AT_EACH_END = 16 * 1024
_DECODED_AT_ONCE = 16 * 1024
"""The size of each piece that is decoded. Even grown a thousandfold by gzip, it fits in `bounds.body`."""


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


async def relay_embeddings(
    flow: Flow, attempt: ModelAttempt, exchange: Exchange, outgoing: CIMultiDict[str]
) -> web.StreamResponse:
    """Returns the response, which is buffered up to `bounds.body` and streamed beyond that.

    The buffering lets a fallback replace a response that breaks off.
    """
    limit, caller, wire = flow.plan.bounds.body, flow.downstream, attempt.request.format
    ends, buffered = _Ends(outgoing.get("Content-Encoding", ""), limit), bytearray()
    while chunk := await exchange.read():
        exchange.mark_started()
        ends.feed(chunk)
        buffered += chunk
        if caller.stream is not None or len(buffered) > limit:
            if not caller.is_connection:
                raise TooLarge(f"it is over {limit} bytes (bounds.body)")
            if caller.stream is None:
                await commit(flow, attempt, outgoing)
            await caller.write(bytes(buffered), attempt.upstream.settings.timeouts.idle)
            buffered.clear()
    attempt.responded_at = time.monotonic()
    sample = ends.finish()
    attempt.usage = wire.read_usage(wire.parse_response(sample))
    if caller.stream is not None:
        return caller.stream
    body = bytes(buffered)
    if len(sample) < 2 * _READ_AT_EACH_END and b'"error"' in sample:  # Some gateways report one with 200.
        body = edited_error(flow, attempt, exchange.status, body, outgoing)
    return web.Response(status=exchange.status, headers=outgoing, body=body)

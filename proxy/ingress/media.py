"""The APIs for images and audio, whose requests may be forms, and may hold files that no guard reads."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial

from adapters.errors import Malformed, TooLarge
from adapters.formats.media.base import MediaFormat, MediaSummary
from adapters.formats.media.forms import Form
from adapters.formats.media.inline_files import InlineFiles
from adapters.framing.content_coding import Decoder
from adapters.framing.multipart import is_form
from proxy.core.flow import Flow
from proxy.core.key_masking import masked_chunks
from proxy.core.request import ModelRequest
from proxy.errors import ProxyError
from proxy.forwarding.files.spool import at_the_end
from proxy.http import downstream
from proxy.ingress.bodies import read_body
from proxy.ingress.model import ModelIngress
from proxy.threads.offload import REWRITING_SPEEDUP, run_in_thread

_beyond_body = Counter[str]()
"""The bytes by which each agent's requests in flight exceed `bounds.body`."""


class _Excess:
    """One request's part of `_beyond_body`, which keeps a few large uploads from taking all the memory."""

    def __init__(self, flow: Flow) -> None:
        self._agent, self._bounds, self._held = flow.caller.agent, flow.plan.bounds, 0

    def grow_to(self, size: int) -> None:
        if (more := size - self._bounds.body - self._held) <= 0:
            return
        if _beyond_body[self._agent] + more > self._bounds.media:
            message = "This agent's large uploads take all the memory that they may (bounds.media)."
            raise ProxyError("BUSY", message, retry_after=5)
        if not self._held:
            at_the_end(lambda: _beyond_body.subtract({self._agent: self._held}))
        self._held += more
        _beyond_body[self._agent] += more


class _Files:
    """The files of a request, between the reading of its body and that of its document."""

    attachments: Form | InlineFiles | None = None


class MediaIngress(ModelIngress):
    """Reads a request as a JSON document, and keeps its files aside. The rest is as for any model."""

    @staticmethod
    async def read_body(flow: Flow) -> tuple[bytes, bytes]:
        wire, content_type = flow.route.api[0], flow.inbound.headers.get("Content-Type", "")
        assert isinstance(wire, MediaFormat)
        if flow.inbound.subrequest:
            return await read_body(flow)
        if is_form(content_type):
            return await _read_form(flow, wire, content_type)
        return await _read_json(flow, wire)

    async def read(self, flow: Flow) -> ModelRequest:
        request = await super().read(flow)
        wire, summary, attachments = request.format, request.summary, flow.state[_Files].attachments
        assert isinstance(wire, MediaFormat)
        assert isinstance(summary, MediaSummary)
        summary.attachments = attachments
        if isinstance(attachments, Form):
            files = attachments.files
            await run_in_thread(
                sum(map(len, files)) // REWRITING_SPEEDUP, partial(wire.measure, summary, files)
            )
        return request

    def error_event(self, flow: Flow, error: ProxyError) -> bytes | None:
        """Returns None for sound, which a server may send although events were asked for."""
        stream = flow.downstream.stream
        is_sound = stream is not None and stream.content_type != "text/event-stream"
        return None if is_sound else super().error_event(flow, error)


INGRESS = MediaIngress()


async def _read_form(flow: Flow, wire: MediaFormat, content_type: str) -> tuple[bytes, bytes]:
    if not wire.file_fields:
        raise Malformed("this API takes JSON, and no form")
    form, size = Form(content_type, wire.file_fields, flow.plan.bounds.body), 0
    async with aclosing(masked_chunks(flow, _decoded_chunks(flow))) as chunks:
        async for chunk in chunks:
            form.feed(chunk)
            size += len(chunk)
    flow.state[_Files].attachments = form
    source = await run_in_thread(size // REWRITING_SPEEDUP, form.finish)
    return source, source


async def _read_json(flow: Flow, wire: MediaFormat) -> tuple[bytes, bytes]:
    body = bytearray()
    async with aclosing(masked_chunks(flow, _decoded_chunks(flow))) as chunks:
        async for chunk in chunks:
            body += chunk
    take_out = partial(InlineFiles, body, wire.binary_members, wire.address_members)
    files = await run_in_thread(len(body) // REWRITING_SPEEDUP, take_out)
    if len(files.rest) > (limit := flow.plan.bounds.body):
        raise TooLarge(f"the body is over {limit} bytes without its files (bounds.body)")
    if files or "Content-Encoding" in flow.inbound.headers:  # Either way the body is written anew.
        flow.state[_Files].attachments = files
    return files.rest, files.rest


async def _decoded_chunks(flow: Flow) -> AsyncGenerator[bytes, None]:
    """Yields the body without its Content-Encoding, and lets other calls run between its pieces."""
    http, bounds, size = flow.downstream.http, flow.plan.bounds, 0
    excess = _Excess(flow)
    decoder = Decoder(flow.inbound.headers.get("Content-Encoding", ""), bounds.body)
    too_large = f"the body is over {bounds.media} bytes (bounds.media)"
    if (http.content_length or 0) > bounds.media:
        raise TooLarge(too_large)
    async with aclosing(downstream.body_chunks(http)) as chunks:
        async for chunk in chunks:
            decoded = decoder.feed(chunk)
            if (size := size + max(len(chunk), len(decoded))) > bounds.media:
                raise TooLarge(too_large)
            excess.grow_to(size)
            yield decoded
            await asyncio.sleep(0)
    decoder.finish()

"""Passes an answer on as it arrives. The upstream is read no faster than the caller reads."""

import time

from aiohttp import web
from multidict import CIMultiDict

from adapters import sse
from adapters.content_coding import Decoder
from adapters.errors import Malformed, TooLarge, Unreadable
from proxy.call import Call, ModelExchange
from proxy.limits.breaker import Verdict
from proxy.refusals import Refusal
from proxy.stages.answer_guard import Guard
from proxy.transport import caller_side, headers
from proxy.transport.upstream_side import Exchange, UpstreamError

HURRY_AFTER = 0.5
"""How long text may wait in or behind a held event before it is sent ahead on its own."""
KEEP_ALIVE_AFTER = 15.0
"""While a long call is held, the caller must not take our silence for a dead stream."""


async def _open(call: Call, answer: Exchange, outgoing: CIMultiDict[str]) -> web.StreamResponse:
    response = web.StreamResponse(status=answer.status, headers=outgoing)
    call.stream, call.status = response, answer.status
    if call.ticket and call.ticket.is_probe and answer.status < 400:
        # A stream may last for minutes, and the breaker admits nobody until its probe is back.
        call.upstream.breaker.report(call.ticket, Verdict.SUCCESS, time.monotonic())
    await response.prepare(call.request)
    return response


async def raw_bytes(call: Call, answer: Exchange, outgoing: CIMultiDict[str]) -> web.StreamResponse:
    if "Content-Length" in answer.headers and "Transfer-Encoding" not in answer.headers:
        outgoing["Content-Length"] = answer.headers["Content-Length"]
    response = await _open(call, answer, outgoing)
    while chunk := await answer.read():
        answer.mark_started()
        await caller_side.write(call.request, response, chunk, call.upstream.settings.timeouts.idle)
    return response


async def events(
    call: Call, model: ModelExchange, answer: Exchange, outgoing: CIMultiDict[str]
) -> web.StreamResponse:
    decoder = Decoder(outgoing.get("Content-Encoding", ""), call.runtime.config.bounds.body)
    headers.forget_old_body(outgoing)
    response = await _open(call, answer, outgoing)
    await _EventRelay(call, model, answer, response, decoder).run()
    return response


class _EventRelay:
    def __init__(
        self,
        call: Call,
        model: ModelExchange,
        answer: Exchange,
        response: web.StreamResponse,
        decoder: Decoder,
    ) -> None:
        self._call = call
        self._model = model
        self._answer = answer
        self._response = response
        self._decoder = decoder
        self._bounds = call.runtime.config.bounds
        self._framer = sse.Framer(self._bounds.event)
        self._editor = model.format.stream_editor(Guard(call, model), hide_usage=model.asked_for_usage)
        self._written_at = time.monotonic()
        self._hurry_at: float | None = None

    async def run(self) -> None:
        editor = self._editor
        try:
            while (chunk := await self._answer.read(self._patience())) != b"":
                await self._take(chunk or b"")
            await self._end()
        except (UpstreamError, Unreadable, Refusal):
            await self._write(editor.give_up())
            if not editor.closed and not editor.failed:  # Else the caller has had its ending.
                raise
        finally:
            self._note_ending()

    def _patience(self) -> float | None:
        return None if self._hurry_at is None else max(0.0, self._hurry_at - time.monotonic())

    async def _take(self, chunk: bytes) -> None:
        editor = self._editor
        for event in self._framer.feed(self._decoder.feed(chunk)):
            await editor.take(event)
        if editor.started:
            self._answer.mark_started()
        ready, now = editor.outbox.release(), time.monotonic()
        if editor.outbox.size > self._bounds.body:
            await self._write(ready)
            raise TooLarge(f"its tool calls are over {self._bounds.body} bytes (bounds.body)")
        if not editor.has_waiting_text():
            self._hurry_at = None
        elif ready or self._hurry_at is None:
            self._hurry_at = now + HURRY_AFTER
        elif now >= self._hurry_at:
            ready, self._hurry_at = editor.hurry(), None
        if not ready and editor.outbox.size and now > self._written_at + KEEP_ALIVE_AFTER:
            ready = sse.KEEP_ALIVE
        await self._write(ready)

    async def _end(self) -> None:
        editor = self._editor
        self._decoder.finish()
        try:
            if last := self._framer.finish():
                if not editor.is_terminator(last) and not last.raw.endswith((b"\n\n", b"\r")):
                    last.raw += b"\n" if last.raw.endswith(b"\n") else b"\n\n"  # More may have to follow.
                await editor.take(last)
        except Malformed:
            raise Malformed("the stream ended in something other than a whole event") from None
        await editor.end()
        await self._write(editor.outbox.release())

    async def _write(self, data: bytes) -> None:
        if self._editor.failed:  # An error may quote the key that we added.
            data = self._call.runtime.scrubber.without_secrets(data)
        if data:
            patience = self._call.upstream.settings.timeouts.idle
            await caller_side.write(self._call.request, self._response, data, patience)
            self._written_at = time.monotonic()

    def _note_ending(self) -> None:
        """Also on a hang-up: SDKs leave at the last event, without waiting for the body's end."""
        call, editor = self._call, self._editor
        self._model.usage, self._model.output_bytes = editor.usage, editor.output_bytes
        if editor.failed:
            call.outcome, call.verdict = "failed", Verdict.of_status(editor.failed.status)
        elif editor.closed:
            call.outcome, call.verdict = "ok", Verdict.SUCCESS

"""Passes a model's stream on, through translation and the guards.

While another model could take over, only keep-alives are sent before the first content.
"""

import asyncio
import math
import time
from collections.abc import Iterable
from functools import partial

from aiohttp import web
from multidict import CIMultiDict

from adapters.content_coding import Decoder
from adapters.errors import Malformed, TooLarge, Unreadable
from adapters.formats.contract import View
from adapters.formats.stream_editor import StreamEditor
from adapters.framing import sse
from adapters.translation.neutral import ResponseReader
from proxy.call import Call, ModelExchange
from proxy.call.model import StreamPosition
from proxy.errors import ProxyError
from proxy.features.breakers.breaker import CallResult
from proxy.http import downstream, headers
from proxy.stages import ownership, refuse
from proxy.stages.answer_guard import Guard
from proxy.stages.data import editors
from proxy.stages.data.rehearsal import HeldStream
from proxy.stages.relay import open_stream, send_headers
from proxy.threads.offload import PacedEvents, run_in_thread
from proxy.upstream.client import Exchange, UpstreamError

FLUSH_AFTER = 0.5
"""How long text may wait in or behind a held event before it is sent ahead on its own."""
KEEP_ALIVE_AFTER = 2.0
"""While a long call is held, the caller must not take our silence for a dead stream."""
FIRST_KEEP_ALIVE_AFTER = 15.0
"""While another model could take over it is later, since it sends headers that cannot name the model."""
MAX_PREAMBLE_BYTES = 1024**2
_WORTH_A_WRITE = 64 * 1024
_USAGE_AFTER_THE_FINISH = ("openai.chat", "openai.completions")


async def relay(
    call: Call, model: ModelExchange, answer: Exchange, outgoing: CIMultiDict[str]
) -> web.StreamResponse:
    await _EventRelay(call, model, answer, outgoing).run()
    assert call.stream is not None
    return call.stream


class _EventRelay:
    def __init__(
        self, call: Call, model: ModelExchange, answer: Exchange, outgoing: CIMultiDict[str]
    ) -> None:
        self._call = call
        self._model = model
        self._answer = answer
        self._outgoing = outgoing
        self._bounds = call.runtime.config.bounds
        self._decoder = Decoder(outgoing.get("Content-Encoding", ""), self._bounds.body)
        headers.forget_old_body(outgoing)
        if model.translator:
            outgoing["Content-Type"] = "text/event-stream"
        self._framer = sse.Framer(self._bounds.event)
        view = View(model.asked_for_usage, model.request.resumes_after)
        self._editor = model.format.stream_editor(Guard(call, model, self._while_held), view)
        self._held = HeldStream(call, model.format) if editors.needs_analyzer(call, "to_caller") else None
        self._take_event = PacedEvents(self._held.take if self._held else self._editor.take).take
        self._written_at = time.monotonic()
        self._hurry_at: float | None = None
        self._preamble = bytearray()
        self._heard_at = self._written_at
        self._has_upstream_stopped = self._has_terminator = False
        self._first_byte = model.plan.failover.first_byte if model.plan else None

    async def run(self) -> None:
        editor = self._editor
        try:
            if not self._model.has_fallback:
                await open_stream(self._call, self._answer, self._outgoing)
            while (chunk := await self._answer.read(self._patience())) != b"":
                if chunk is None:
                    self._check_silence()
                await self._take(chunk or b"")
            self._has_upstream_stopped = True
            await self._end()
        except (UpstreamError, Unreadable, ProxyError) as error:
            self._has_upstream_stopped |= isinstance(error, UpstreamError)
            if not self._call.is_committed:
                raise
            await self._write(editor.give_up())
            if not editor.closed and not editor.failed:  # Else the caller has had its ending.
                raise
        finally:
            self._note_ending()
            del editor.guard  # It refers to this relay, and the cycle would keep the call in memory.

    @property
    def _source(self) -> ResponseReader | StreamEditor:
        """Whichever reads the upstream's own events."""
        if self._model.translator:
            return self._model.translator.reader
        return self._held.editor if self._held else self._editor

    def _patience(self) -> float | None:
        due = self._hurry_at
        if self._is_holding():
            due = min(due or math.inf, self._keep_alive_at())
        return None if due is None else max(0.0, due - time.monotonic())

    def _is_holding(self) -> bool:
        """Returns whether the caller needs keep-alives even while the upstream is silent."""
        editor = self._editor
        if editor.closed:
            return False
        if not self._call.is_committed:
            return self._source.is_working or self._first_byte is None
        if self._held or (editor.holdback.size and editor.holds_a_call()):
            return True
        translator = self._model.translator
        return translator is not None and translator.reader.output_bytes > editor.output_bytes

    def _keep_alive_at(self) -> float:
        wait = KEEP_ALIVE_AFTER if self._call.stream is not None else FIRST_KEEP_ALIVE_AFTER
        return self._written_at + min(wait, self._first_byte or math.inf)

    def _check_silence(self) -> None:
        """A read that was cut short for a keep-alive does not end the upstream's silence."""
        silence = time.monotonic() - self._heard_at
        if self._answer.has_started and silence >= self._call.upstream.settings.timeouts.idle:
            raise UpstreamError("fell silent (timeouts.idle)", timed_out=True)

    async def _pass(self, event: sse.Event) -> None:
        translator = self._model.translator
        self._has_terminator |= event.data.startswith(b"[DONE]")
        if translator is None:
            await self._take_event(event)
            return
        await self._pass_all(translator.events(event))
        if error := translator.error:
            mask = partial(self._editor.guard.for_errors().mask_data, error.message, ())
            message = await run_in_thread(len(error.message), mask)
            raise refuse.ProviderFailure(error._replace(message=message))
        if translator.reader.output_bytes > self._bounds.body:
            raise TooLarge(f"it is over {self._bounds.body} bytes (bounds.body)")

    async def _pass_all(self, events: Iterable[sse.Event]) -> None:
        for event in events:
            await self._take_event(event)
            if self._editor.holdback.size > _WORTH_A_WRITE:  # One event may bring all of the answer's calls.
                await self._write_backlog()

    async def _take(self, chunk: bytes) -> None:
        editor, model, is_committed = self._editor, self._model, self._call.is_committed
        for event in self._framer.feed(self._decoder.feed(chunk)):
            await self._pass(event)
            if editor.holdback.backlog:
                await self._write_backlog()
        ready, now, source = editor.release(), time.monotonic(), self._source
        if source.is_working or ((editor.started or self._held) and is_committed):
            self._answer.mark_started()
            if chunk:
                self._heard_at = now
                model.heard_at = math.inf if source.is_reasoning else now
        if editor.holdback.size > self._bounds.body:
            await self._write(ready)
            raise TooLarge(f"its tool calls are over {self._bounds.body} bytes (bounds.body)")
        if not editor.has_waiting_text():
            self._hurry_at = None
        elif ready or self._hurry_at is None:
            self._hurry_at = now + FLUSH_AFTER
        elif now >= self._hurry_at:
            ready, self._hurry_at = editor.flush(), None
        await self._write(ready)
        if not (ready and is_committed) and now >= self._keep_alive_at():
            is_withheld = chunk and is_committed and (editor.holdback.size or model.translator)
            if (is_withheld and not editor.closed) or self._is_holding():
                await self._keep_alive()

    async def _write_backlog(self) -> None:
        """Sends a long call that has been judged, a part at a time, so that it is never unpacked whole."""
        editor = self._editor
        while (ready := editor.release()) or editor.holdback.has_more:
            await self._write(ready)
            await asyncio.sleep(0)  # Other calls get their turn, even if the caller never makes us wait.

    async def _while_held(self) -> None:
        """A person is being asked about a call. What came before it need not wait for them."""
        await self._write(self._editor.release())
        if time.monotonic() >= self._keep_alive_at():
            await self._keep_alive()

    async def _keep_alive(self) -> None:
        """Sends an event if the caller can take one yet, and otherwise a comment."""
        call, editor, source = self._call, self._editor, self._source
        if editor.must_open_first and source.is_working and not source.is_reasoning and editor.started:
            await self._write(b"", commits=True)
        # Without a commitment to this model, the headers can name none.
        general = CIMultiDict({"Content-Type": "text/event-stream", "X-Sidegate-Request-Id": call.id})
        await send_headers(call, 200, general)
        takes_events = editor.started and (call.is_committed or not editor.must_open_first)
        await self._send((takes_events and editor.keep_alive_event()) or self._model.format.keep_alive)
        self._written_at = time.monotonic()

    async def _end(self) -> None:
        editor = self._editor
        self._decoder.finish()
        try:
            if last := self._framer.finish():
                if not editor.is_terminator(last) and not last.raw.endswith((b"\n\n", b"\r")):
                    last.raw += b"\n" if last.raw.endswith(b"\n") else b"\n\n"  # More may have to follow.
                await self._pass(last)
        except Malformed:
            raise Malformed("the stream ended in something other than a whole event") from None
        if self._model.translator:
            await self._pass_all(self._model.translator.end())
        if self._held:
            paced = PacedEvents(editor.take)
            for event in await self._held.release():
                await paced.take(event)
                if editor.holdback.backlog:
                    await self._write_backlog()
        await editor.end()
        if editor.holdback.backlog:
            await self._write_backlog()
        await self._write(editor.release())

    async def _write(self, data: bytes, *, commits: bool = False) -> None:
        call = self._call
        if self._model.unkept:
            await ownership.keep_all(call, self._model)
        if not call.is_committed:
            self._preamble += data
            if not (self._must_commit() or commits):
                return
            data, self._preamble = bytes(self._preamble), bytearray()
            await open_stream(call, self._answer, self._outgoing)
        if self._editor.failed:  # An error may quote the key that we added.
            data = call.runtime.scrubber.without_secrets(data)
        elif not self._model.first_token_at and self._editor.holdback.has_released_content:
            self._model.first_token_at = time.monotonic()
        await self._send(data)

    async def _send(self, data: bytes) -> None:
        call = self._call
        if data and call.stream is not None:
            await downstream.write(call.request, call.stream, data, call.upstream.settings.timeouts.idle)
            self._written_at = time.monotonic()

    def _must_commit(self) -> bool:
        editor = self._editor
        if editor.failed:
            raise refuse.ProviderFailure(editor.failed)
        return (
            editor.holdback.has_released_content or editor.closed or len(self._preamble) > MAX_PREAMBLE_BYTES
        )

    def _note_ending(self) -> None:
        """Also on a hang-up: SDKs leave at the last event, without waiting for the body's end."""
        call, editor = self._call, self._editor
        self._model.usage, self._model.output_bytes = self._source.usage, self._source.output_bytes
        source = self._source
        is_finished = source.is_complete() if isinstance(source, StreamEditor) else source.finish is not None
        has_usage_last = self._model.choice.format.name in _USAGE_AFTER_THE_FINISH
        is_whole = self._has_terminator or (is_finished and not has_usage_last)
        is_cut = self._has_upstream_stopped and not is_whole
        self._model.stream = StreamPosition(self._decoder, self._framer, is_finished, is_cut)
        translator = self._model.translator
        self._model.has_reported_error = bool(editor.failed or (translator and translator.error))
        self._model.next_event_number = editor.next_number() if call.is_committed else 0
        if editor.failed:
            call.outcome, call.verdict = "failed", CallResult.of_status(editor.failed.status)
        elif editor.closed:
            call.outcome, call.verdict = "ok", CallResult.SUCCESS

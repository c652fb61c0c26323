"""Reads on for a moment after a caller has left, since a provider reports usage last."""

import asyncio
import time
from contextlib import suppress

from adapters import json_text
from adapters.errors import Unreadable
from adapters.formats.anthropic_messages import response
from adapters.json_text import JsonObject, object_at
from proxy.call import Call, ModelExchange
from proxy.call.model import StreamPosition
from proxy.routing import prompt
from proxy.upstream.client import Exchange, UpstreamError

WAIT_FOR_AN_ANSWER = 3.0
WAIT_IN_A_STREAM = 1.5
"""It is shorter, because the model writes on meanwhile and is paid for that."""
MAX_READS_PER_AGENT = 32
_MAX_BYTES = 1024**2
_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete", "response.failed")


async def read(call: Call) -> None:
    """Sets the attempt's usage if it comes in time. Nothing that is read here reaches anybody."""
    model, exchange, reads = call.model, call.exchange, call.runtime.late_reads
    if not (model and exchange and _is_worthwhile(call, model, exchange)):
        return
    if reads[call.agent] >= MAX_READS_PER_AGENT:
        return
    _make_room_for_the_next_call(call)
    is_writing = model.request.stream and not (model.stream and model.stream.is_finished)
    reads[call.agent] += 1
    try:
        with suppress(TimeoutError, Unreadable):
            async with asyncio.timeout(WAIT_IN_A_STREAM if is_writing else WAIT_FOR_AN_ANSWER):
                await _read(call, model, exchange)
    except UpstreamError:
        if model.stream:
            model.stream.is_cut = True
    finally:
        reads[call.agent] -= 1


def _is_worthwhile(call: Call, model: ModelExchange, exchange: Exchange) -> bool:
    """A model that costs nothing and meets no limit is better stopped at once."""
    if call.runtime.tape or model.format.purpose != "generate" or exchange.status >= 300:
        return False
    if call.outcome != "abandoned" or model.has_reported_error or (model.usage and not model.usage.estimated):
        return False
    is_counted = bool(call.quota and call.quota.spending) or bool(model.tariff and model.tariff.plain(1, 1))
    return is_counted or bool(model.stream and model.stream.is_finished)


def _make_room_for_the_next_call(call: Call) -> None:
    if call.has_seat:
        call.runtime.bulkheads.leave(call.agent, call.id)
        call.has_seat = False
    if call.claim:
        call.runtime.meter.release_slots(call.claim)


async def _read(call: Call, model: ModelExchange, exchange: Exchange) -> None:
    if not exchange.status:
        await exchange.read_head()
    if exchange.status >= 300:
        return
    if model.request.stream and "json" not in exchange.headers.get("Content-Type", ""):
        coding = exchange.headers.get("Content-Encoding", "")
        model.stream = model.stream or StreamPosition.at_start(coding, call.runtime.config.bounds)
        await _StreamTail(model).read(exchange, model.stream)
        return
    wire = model.choice.format
    document = wire.parse_response(call.decoded(await exchange.read_all(_MAX_BYTES), exchange.headers))
    model.usage, model.has_reported_error = wire.read_usage(document), bool(document.get("error"))
    if not model.has_reported_error:
        model.output_bytes, model.is_answer_whole = prompt.text_size(document.get("output", document)), True


class _StreamTail:
    """Takes usage, and the size of the output, from the rest of a stream in the upstream's own format."""

    def __init__(self, model: ModelExchange) -> None:
        self._model = model

    async def read(self, exchange: Exchange, position: StreamPosition) -> None:
        chunk, size, position.is_silent = b"", 0, True
        while size <= _MAX_BYTES:
            for event in position.framer.feed(chunk):
                data = event.data.strip()
                if data == b"[DONE]" or (data and self._take(data, position) in _LAST_EVENTS):
                    return self._end()
            if not (received := await exchange.read()):
                position.is_cut = True
                return None
            chunk = position.decoder.feed(received)
            size += len(chunk)
        return None

    def _take(self, data: bytes, position: StreamPosition) -> object:
        """Returns the event's type."""
        model, body = self._model, json_text.parse_object(data, allow_non_finite=True)
        kind, answers = body.get("type"), body.get("choices") or body.get("candidates")
        model.has_reported_error |= bool(body.get("error"))
        written = [body.get("delta")]
        for each in answers if isinstance(answers, list) else ():
            if isinstance(each, dict):
                written += (each.get("delta"), each.get("text"), each.get("content"))
                position.is_finished |= bool(each.get("finish_reason") or each.get("finishReason"))
        position.is_finished |= kind == "message_delta"
        if size := prompt.text_size(written):
            model.output_bytes, position.is_silent = model.output_bytes + size, False
            model.first_token_at = model.first_token_at or time.monotonic()
        self._take_usage(body, is_final=position.is_finished or kind in _LAST_EVENTS)
        return kind

    def _take_usage(self, body: JsonObject, *, is_final: bool) -> None:
        model, kind = self._model, body.get("type")
        if kind == "message_delta":  # It may leave out the input, which `message_start` gave.
            usage, before = response.read_usage(body.get("usage")), model.usage
            if usage and before and usage.input < before.input:
                before.output, before.reasoning = usage.output, usage.reasoning
                usage = before
        else:
            holder = object_at(body, "message" if kind == "message_start" else "response")
            usage = model.choice.format.read_usage(holder or body)
        if usage:
            model.usage, usage.estimated = usage, not is_final

    def _end(self) -> None:
        self._model.is_answer_whole = True

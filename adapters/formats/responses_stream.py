"""OpenAI Responses, streamed. A call is held from its item's start to its item's end."""

import re
from collections.abc import Iterator
from functools import partial

from adapters import json_text, sse
from adapters.errors import Malformed, TooLarge
from adapters.formats import responses_events
from adapters.formats.contract import AnswerGuard, count_at
from adapters.formats.outbox import Frame, Piece, TextRun
from adapters.formats.responses_answer import OutputGuard, read_usage
from adapters.formats.responses_calls import ARGUMENT_EVENTS, StreamedCall
from adapters.formats.responses_tools import proposal
from adapters.formats.stream_editor import MAX_PARTS, StreamEditor, index_at
from adapters.json_text import JsonObject, object_at, text_at

_TEXTS = ("output_text", "refusal", "reasoning_text", "reasoning_summary_text", "audio.transcript")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_DATA_LINE = re.compile(rb"(?:^|[\r\n])data:")
_TextKey = tuple[int, str, int]


class ResponsesStreamEditor(StreamEditor):
    def __init__(self, guard: AnswerGuard, resumes_after: int | None) -> None:
        super().__init__(guard)
        self._output = OutputGuard(guard)
        self._calls: dict[int, StreamedCall] = {}
        self._judged: set[int] = set()
        self._texts: dict[_TextKey, TextRun] = {}
        self._openings: dict[int, Frame] = {}
        """For each item, the last frame that must be sent before more of its text can be."""
        self._has_begun = False
        self._first_number = 0
        self._sent = 0
        self._resumes_after = -1 if resumes_after is None else resumes_after
        self._is_renumbering = self._is_resumable = resumes_after is not None

    async def read(self, frame: Frame) -> None:
        body = frame.body
        kind = text_at(body, "type")
        if frame.event.name not in ("", "message", "error", kind):
            raise Malformed("an event's name contradicts its 'type'")
        if not self._has_begun:  # Some servers count from one.
            self._has_begun, self._first_number = True, count_at(body, "sequence_number")
        subject, _, stage = kind.removeprefix("response.").rpartition(".")
        index = index_at(body, "output_index")
        if subject in (*ARGUMENT_EVENTS, "output_item") and ("response" in body or "part" in body):
            raise Malformed("an event's members contradict its 'type'")
        if subject in _TEXTS:
            self._read_text(frame, (index, subject, _part_index(body)), stage)
        elif "response" in body:
            await self._read_response(frame, is_last=kind in _ENDINGS)
        elif subject == "output_item":
            await self._read_item(frame, index, is_done=stage == "done")
        elif "part" in body:
            frame.changed = self._output.mask_part(object_at(body, "part"), is_repeat=stage == "done")
            self._openings[index] = frame
        elif subject in ARGUMENT_EVENTS or (index in self._calls and "output_index" in body):
            self._read_arguments(frame, index, subject, stage)
        else:
            frame.is_content = stage == "delta"

    async def _read_response(self, frame: Frame, *, is_last: bool) -> None:
        response = object_at(frame.body, "response")
        self._is_resumable |= bool(response.get("background"))
        if is_last and not self.failed:
            await self.decide_all()
            self.closed = True
        frame.changed = await self._output.response(response, is_repeat=bool(self.output_bytes))
        self.usage = read_usage(response) or self.usage

    def _read_text(self, frame: Frame, key: _TextKey, stage: str) -> None:
        if stage != "delta":
            run = self._texts.pop(key, None)
            if run:
                run.finish()
            frame.changed = self._output.mask_part(frame.body, is_repeat=run is not None)
        elif text := text_at(frame.body, "delta"):
            if key not in self._texts:
                if len(self._texts) >= MAX_PARTS:
                    raise TooLarge(f"the answer has more than {MAX_PARTS} parts")
                self._texts[key] = TextRun(self.guard.text_filter(), partial(self._early_delta, frame.body))
            self.count_output(frame, text)
            self._texts[key].add(Piece(frame, frame.body, "delta", echo=(frame.body, "logprobs", [])))

    def _early_delta(self, like: JsonObject, text: str) -> bytes:
        self._is_renumbering = True
        return responses_events.encode(
            [like | {"delta": text} | ({"logprobs": []} if "logprobs" in like else {})]
        )

    async def _read_item(self, frame: Frame, index: int, *, is_done: bool) -> None:
        item = object_at(frame.body, "item")
        self._output.keep(item)
        self.is_working |= item.get("type") != "message"
        self.is_reasoning = item.get("type") == "reasoning" and not is_done
        if index in self._calls or proposal(item):
            if index in self._judged or (index in self._calls and not is_done):
                raise Malformed("an item's index is used twice")
            self._calls.setdefault(index, StreamedCall(item)).hold(frame)
            if is_done:
                await self._decide(index, item)
            return
        frame.is_content = item.get("type") not in ("message", "reasoning")  # The provider ran a tool.
        self._openings[index] = frame
        if is_done:
            for key in [key for key in self._texts if key[0] == index]:
                self._texts.pop(key).finish()
        frame.changed = self._output.mask_item(item, is_repeat=bool(self.output_bytes))

    def _read_arguments(self, frame: Frame, index: int, subject: str, stage: str) -> None:
        call = self._calls.get(index)
        if call is None:
            raise Malformed("a tool call's arguments belong to an item that is not open")
        self.count_output(frame, call.add(frame, subject, stage))

    async def _decide(self, index: int, item: JsonObject) -> None:
        call = self._calls.pop(index)
        self._judged.add(index)
        call.check_one_reading(item)
        replacement, is_edited = await self._output.judge(item)
        for frame in call.frames:
            frame.holds -= 1
            frame.dropped = replacement is not None
        if is_edited:
            call.spread_arguments(item)
        if replacement:  # A message takes the call's place, so every index stays as it was.
            message = responses_events.TextItem(index, replacement["id"], is_refusal=self.guard.wants_json)
            text = responses_events.text_of(replacement)
            events = [*message.opening(), message.delta(text), *message.closing(text)]
            self.outbox.replace(call.frames[0], responses_events.encode(events))
            self._is_renumbering = True

    async def decide_all(self) -> None:
        while self._texts:
            self._texts.popitem()[1].finish()
        for index, call in list(self._calls.items()):  # Cut short, as by `max_output_tokens`.
            await self._decide(index, call.so_far())

    def numbered(self, events: bytes) -> bytes:
        """Once an event has been added or dropped, those that follow are counted anew."""
        if not self._is_renumbering:
            self._sent += len(_DATA_LINE.findall(events))
            return events
        written = []
        for event in sse.Framer(len(events)).feed(events):
            if event.data.startswith(b"{"):
                number, self._sent = self._first_number + self._sent, self._sent + 1
                if number <= self._resumes_after:
                    continue
                body = json_text.parse_object(event.data, allow_non_finite=True)
                event.raw = event.with_data(json_text.dump(body | {"sequence_number": number}))
            written.append(event.raw)
        return b"".join(written)

    def next_number(self) -> int:
        return max(self._first_number + self._sent, self._resumes_after + 1)

    def is_error(self, frame: Frame) -> bool:
        return super().is_error(frame) or frame.body.get("type") in ("error", "response.failed")

    def is_terminator(self, event: sse.Event) -> bool:
        """Some servers add Chat's last event, which says nothing about this answer."""
        return (self.closed or bool(self.failed)) and event.data.strip() == b"[DONE]"

    def is_complete(self) -> bool:
        return self.closed

    def open_texts(self) -> Iterator[TextRun]:
        if self._is_resumable:  # Its numbers must come out the same each time, so none may depend on timing.
            return
        for (index, _, _), run in self._texts.items():
            if index not in self._openings or self._openings[index].sent:
                yield run


def _part_index(body: JsonObject) -> int:
    return index_at(body, "summary_index" if "summary_index" in body else "content_index")

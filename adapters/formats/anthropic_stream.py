"""Anthropic Messages, streamed. A call is held until its block stops."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from adapters import json_text, sse
from adapters.errors import Malformed
from adapters.formats import anthropic_answer as answer
from adapters.formats.contract import AnswerGuard, ProposedCall
from adapters.formats.outbox import Frame, Piece, TextRun
from adapters.formats.stream_editor import StreamEditor, index_at
from adapters.json_text import JsonObject, object_at, objects_at, text_at


@dataclass(slots=True)
class _Block:
    index: int
    start: Frame
    content: JsonObject
    text: TextRun
    text_key: str
    held: list[Frame] = field(default_factory=list)
    """The frames of a call. Empty for any other block."""
    arguments: list[str] = field(default_factory=list)


class MessagesStreamEditor(StreamEditor):
    def __init__(self, guard: AnswerGuard) -> None:
        super().__init__(guard)
        self._open: dict[int, _Block] = {}
        self._next_index = 0
        self._left_out: int | None = None
        """The index of the last block, if it stopped incomplete. A `fallback` block takes it over."""
        self._counts: JsonObject = {}
        self._calls_sent = 0
        self._objected = False
        self._has_text = False
        self._stopped = False

    async def read(self, frame: Frame) -> None:
        body = frame.body
        kind = body.get("type") or frame.event.name
        if frame.event.name not in ("", "message", "error", kind):
            raise Malformed("an event's name contradicts its 'type'")
        if kind == "content_block_delta":
            self._read_delta(self._block_of(frame), frame)
        elif kind == "content_block_start":
            self._start_block(frame)
        elif kind == "content_block_stop":
            await self._stop_block(self._block_of(frame), frame)
        elif kind == "message_start":
            await self._start_message(frame)
        elif kind == "message_delta":
            await self._stop_message(frame)
        elif kind == "message_stop":
            await self.close()

    async def _start_message(self, frame: Frame) -> None:
        message = object_at(frame.body, "message")
        frame.changed = self._objected = await answer.guard_answer(message, self.guard)
        content = objects_at(message, "content")
        self._next_index += len(content)
        self._calls_sent += answer.count_calls(content)
        self.usage = answer.updated_usage(self._counts, message, is_final=False)

    def _start_block(self, frame: Frame) -> None:
        index = index_at(frame.body)
        content = object_at(frame.body, "content_block")
        key, kind = answer.text_key(content), content.get("type")
        takes_over = kind == "fallback" and index == self._left_out == self._next_index - 1
        if index < self._next_index and not takes_over:  # Its deltas would join a block already judged.
            raise Malformed("a content block's index is used twice")
        self._next_index, self._left_out = index + 1, None
        text = TextRun(self.guard.text_filter(), partial(_text_event, index, key=key))
        block = self._open[index] = _Block(index, frame, content, text, key)
        self.is_working |= kind != "text"
        self.is_reasoning = kind in ("thinking", "redacted_thinking")
        frame.is_content = kind != "text" and not self.is_reasoning
        self._has_text |= kind == "text"
        if kind == "tool_use":
            _hold(block, frame)
        else:
            self._read_text(block, frame, content)

    def _read_delta(self, block: _Block, frame: Frame) -> None:
        if block.content.get("type") == "fallback":
            raise Malformed("a fallback block has a delta")
        delta = object_at(frame.body, "delta")
        arguments = text_at(delta, "partial_json")
        self.count_output(frame, arguments)
        if block.held:
            _hold(block, frame)
            block.arguments.append(arguments)
        else:
            self._read_text(block, frame, delta)

    def _read_text(self, block: _Block, frame: Frame, owner: JsonObject) -> None:
        if text := text_at(owner, block.text_key):
            self.count_output(frame, text)
            block.text.add(Piece(frame, owner, block.text_key))
        else:
            self.count_output(frame, text_at(owner, "thinking"))
        answer.note_signature(owner, self.guard)
        if answer.mask_quoted(owner, self.guard):
            frame.changed = True

    async def _stop_block(self, block: _Block, stop: Frame | None) -> None:
        block.text.finish()
        del self._open[block.index]
        is_left_out = stop is not None and stop.body.get("incomplete") is True
        if is_left_out:
            self._left_out = block.index
        if not block.held:
            return
        objection = await self.guard.objection(call := _proposal(block))
        for frame in block.held:
            frame.holds -= 1
            frame.dropped = objection is not None
        if objection is None:
            self._calls_sent += not is_left_out
            if call.edited is not None:
                _put_arguments(block, call.edited)
            return
        if stop:
            stop.dropped = True
        if not is_left_out:  # Else it has no place in the content, as in a whole answer.
            self._object(block, objection)

    def _object(self, block: _Block, objection: str) -> None:
        # Another block takes the call's place, so every index stays as it was.
        objection = "\n\n" * (self._has_text or self._objected) + objection
        self._objected = True
        empty = answer.objection_block("", self.guard)
        start = _event("content_block_start", index=block.index, content_block=empty)
        stopped = _event("content_block_stop", index=block.index)
        self.outbox.replace(block.start, start + _text_event(block.index, objection, empty["type"]) + stopped)

    async def _stop_message(self, frame: Frame) -> None:
        await self.decide_all()
        delta = object_at(frame.body, "delta")
        answer.keep_container(delta, self.guard)
        self._stopped |= bool(delta.get("stop_reason"))
        if self._objected and not self._calls_sent and answer.end_without_calls(delta):
            frame.changed = True
        self.usage = answer.updated_usage(self._counts, frame.body, is_final=True)

    def _block_of(self, frame: Frame) -> _Block:
        block = self._open.get(index_at(frame.body))
        if block is None:
            raise Malformed("an event belongs to a content block that is not open")
        return block

    async def decide_all(self) -> None:
        for block in list(self._open.values()):
            await self._stop_block(block, None)

    def is_complete(self) -> bool:
        return self._stopped

    def closing_event(self) -> bytes:
        return _event("message_stop")

    def open_texts(self) -> Iterator[TextRun]:
        return (block.text for block in self._open.values() if block.start.sent)


def _hold(block: _Block, frame: Frame) -> None:
    frame.holds += 1
    block.held.append(frame)


def _put_arguments(block: _Block, arguments: str | JsonObject) -> None:
    """The first delta carries them all."""
    if block.content.get("input"):
        block.content["input"] = json_text.parse(arguments) if isinstance(arguments, str) else arguments
        block.start.changed = True
    deltas = [frame for frame in block.held[1:] if text_at(object_at(frame.body, "delta"), "partial_json")]
    for frame in deltas:
        frame.body["delta"]["partial_json"] = arguments
        frame.changed, frame.dropped = True, frame is not deltas[0]


def _proposal(block: _Block) -> ProposedCall:
    at_start, streamed = block.content.get("input"), "".join(block.arguments)
    if at_start and streamed and at_start != json_text.parse(streamed):
        raise Malformed("a tool call has two different inputs")
    return ProposedCall(answer.called_tool(block.content), streamed or at_start)


def _event(kind: str, **members: object) -> bytes:
    return sse.encode(json_text.dump({"type": kind, **members}), kind)


def _text_event(index: int, text: str, key: str = "text") -> bytes:
    return _event("content_block_delta", index=index, delta={"type": f"{key}_delta", key: text})

"""OpenAI Chat Completions, streamed. Calls are held until their choice finishes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

from adapters import json_text, sse
from adapters.formats import openai_chat_answer as answer
from adapters.formats.contract import AnswerGuard
from adapters.formats.openai_chat_calls import CallAssembler
from adapters.formats.outbox import Frame, Piece, TextRun
from adapters.formats.stream_editor import StreamEditor, index_at
from adapters.json_text import JsonObject, object_at, objects_at

_ENVELOPE_KEYS = ("id", "object", "created", "model", "system_fingerprint", "service_tier")


@dataclass(slots=True)
class _Choice:
    index: int
    texts: dict[str, TextRun] = field(default_factory=dict)
    assembler: CallAssembler | None = None
    held: list[tuple[Frame, JsonObject]] = field(default_factory=list)
    """Each frame that carries a fragment of a call, with the delta that the fragment is in."""
    calls_sent: int = 0
    objected: bool = False
    finished: bool = False


class ChatStreamEditor(StreamEditor):
    def __init__(self, guard: AnswerGuard, *, hide_usage: bool) -> None:
        super().__init__(guard)
        self._hide_usage = hide_usage
        self._choices: dict[int, _Choice] = {}
        self._latest: JsonObject = {}

    async def read(self, frame: Frame) -> None:
        choices = objects_at(frame.body, "choices")
        if usage := answer.read_usage(frame.body):
            self.usage = usage
            frame.dropped = self._hide_usage and not choices and not self.failed
        for choice in choices:
            self._latest = frame.body
            index = index_at(choice)
            state = self._choices.get(index) or self._choices.setdefault(index, _Choice(index))
            if self.failed and any(object_at(choice, "delta").values()):
                choice["delta"], frame.changed = {}, True  # Nothing may hold the error back.
            self._read_delta(state, frame, choice)
            if choice.get("finish_reason") and not self.failed:
                state.finished = True
                await self._decide(state, frame, choice)

    def _read_delta(self, state: _Choice, frame: Frame, choice: JsonObject) -> None:
        if choice.get("message"):
            # A few servers repeat the answer so far, with the start of a value that is still held.
            del choice["message"]
            frame.changed = True
        delta = object_at(choice, "delta")
        frame.is_content |= "audio" in delta
        for name, owner, key in self.texts_in(choice, delta):
            if name not in state.texts:
                event_for = partial(self.text_event, state.index, name)
                state.texts[name] = TextRun(self.guard.text_filter(), event_for)
            self.count_output(frame, owner[key])
            state.texts[name].add(Piece(frame, owner, key, echo=(choice, "logprobs", None)))
        if fragments := answer.calls_in(delta):
            state.assembler = state.assembler or CallAssembler(state.calls_sent)
            listed = objects_at(delta, "tool_calls")
            state.assembler.irregular |= any(each.get("type") == answer.LEGACY for each in listed)
            frame.holds += 1
            self.is_working = True
            state.held.append((frame, delta))
            for fragment in fragments:
                self.count_output(frame, state.assembler.add(fragment))

    async def _decide(self, state: _Choice, finish: Frame | None, choice: JsonObject) -> None:
        for run in state.texts.values():
            run.finish()
        rewritten = await self._decide_calls(state)
        reason = choice.get("finish_reason")
        if state.objected and not state.calls_sent and reason in answer.CALL_FINISH_REASONS:
            reason, rewritten = "stop", True
        if finish and rewritten:  # The finish must come after what was just added.
            choice["finish_reason"] = None
            _tidy(finish)
            self.outbox.add_bytes(self._event(state.index, {}, reason))

    async def _decide_calls(self, state: _Choice) -> bool:
        """Lifts the holds. True when the fragments were replaced by whole calls."""
        assembler, state.assembler = state.assembler, None
        if assembler is None:
            return False
        kept, objections, is_edited = await answer.judge(assembler.calls(), self.guard)
        rewrite = bool(objections) or is_edited or assembler.irregular
        while state.held:
            frame, delta = state.held.pop()
            frame.holds -= 1
            if rewrite:
                answer.put_calls(delta, [])
                _tidy(frame)
        if objections:
            key = answer.objection_key(self.guard)
            gap = "\n\n" if key in state.texts or state.objected else ""
            self.outbox.add_bytes(self.text_event(state.index, key, gap + objections))
            state.objected = True
        for call in kept:
            if rewrite:
                whole: JsonObject = {}
                answer.put_calls(whole, [{"index": state.calls_sent, **call}])
                self.outbox.add_bytes(self._event(state.index, whole))
            state.calls_sent += 1
        return rewrite

    async def decide_all(self) -> None:
        for state in self._choices.values():
            await self._decide(state, None, {})

    def is_terminator(self, event: sse.Event) -> bool:
        return event.data.strip() == b"[DONE]"

    def is_complete(self) -> bool:
        return bool(self._choices) and all(state.finished for state in self._choices.values())

    def closing_event(self) -> bytes:
        return sse.encode(b"[DONE]")

    def open_texts(self) -> Iterator[TextRun]:
        for state in self._choices.values():
            yield from state.texts.values()

    def texts_in(self, choice: JsonObject, delta: JsonObject) -> Iterable[tuple[str, JsonObject, str]]:
        return answer.texts_in(delta)

    def text_event(self, index: int, name: str, text: str) -> bytes:
        if (key := name.removeprefix("details.")) != name:
            return self._event(index, {"reasoning_details": [{"type": f"reasoning.{key}", key: text}]})
        return self._event(index, {name: {"transcript": text} if name == "audio" else text})

    def _event(self, index: int, delta: JsonObject, finish_reason: object = None) -> bytes:
        return self.chunk({"index": index, "delta": delta, "finish_reason": finish_reason})

    def chunk(self, choice: JsonObject) -> bytes:
        envelope = {key: self._latest[key] for key in _ENVELOPE_KEYS if key in self._latest}
        return sse.encode(json_text.dump(envelope | {"choices": [choice]}))


def _tidy(frame: Frame) -> None:
    """Marks an edited frame, and drops it if nothing is left in it."""
    frame.changed = True
    frame.dropped = not frame.body.get("usage") and not any(
        choice.get("finish_reason") or any(object_at(choice, "delta").values())
        for choice in frame.body["choices"]
    )

"""Filters Gemini responses. Each event of a stream has the shape of a whole one, and calls come whole."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from adapters import json_text
from adapters.errors import Malformed
from adapters.formats.contract import ProposedToolCall, ResponseFilter, Usage, count_at, mask_at
from adapters.formats.gemini_generate import fields
from adapters.formats.holdback import Frame, Piece, TextRun
from adapters.formats.other_text import mask_rest, members_of
from adapters.formats.stream_editor import StreamEditor, index_at
from adapters.framing import sse
from adapters.json_text import JsonObject, object_at, objects_at, text_at

_TRANSCRIPT = "audioTranscription"
_OF_THE_BODY = frozenset({"candidates", "usageMetadata", "modelVersion", "responseId", "createTime"})
_OF_A_CANDIDATE = frozenset({"content", "index", "finishReason"})
_OF_ITS_CONTENT = frozenset({"role", "parts"})
_OF_A_PART = frozenset({"text", "thought", "thoughtSignature", "functionCall", "function_call", _TRANSCRIPT})
_OF_A_TRANSCRIPT = frozenset({"text", "words"})
_MODALITIES = {"image": ("IMAGE", 2), "audio": ("AUDIO", 4)}
"""Each modality's name and number. Vertex AI gives the number to a client that asks for numbers."""


@dataclass(slots=True)
class _Candidate:
    """The state of one candidate across the events of a stream."""

    index: int
    texts: dict[str, TextRun] = field(default_factory=dict)
    """The candidate's text, its thoughts and its transcript."""
    speaker: str = ""
    has_text: bool = False
    unused_signature: str = ""
    """The signature of a removed call. Only the first parallel call is signed, so the next inherits it."""
    finished: bool = False

    def finish_texts(self) -> None:
        for run in self.texts.values():
            run.finish()


class GeminiStreamEditor(StreamEditor):
    def __init__(self, guard: ResponseFilter) -> None:
        super().__init__(guard)
        self._candidates: dict[int, _Candidate] = {}
        self._is_blocked = False

    async def read(self, frame: Frame) -> None:
        self._is_blocked |= bool(object_at(frame.body, "promptFeedback").get("blockReason"))
        frame.changed |= mask_rest(frame.body, self.guard, _OF_THE_BODY)
        for position, candidate in enumerate(objects_at(frame.body, "candidates")):
            index = index_at({"index": position} | candidate)
            state = self._candidates.setdefault(index, _Candidate(index))
            if self.failed:
                # Nothing may hold the error back.
                frame.changed |= candidate.pop("content", None) is not None
            parts = objects_at(object_at(candidate, "content"), "parts")
            for number, part in enumerate(parts):
                parts[number] = await self._read_part(state, frame, candidate, part)
            frame.changed |= _mask_beside_the_parts(candidate, self.guard)
            if candidate.get("finishReason"):
                state.finished = True
                state.finish_texts()
        self.usage = read_usage(frame.body) or self.usage
        if self.usage:
            self.usage.estimated = not self.is_complete()

    async def _read_part(
        self, state: _Candidate, frame: Frame, candidate: JsonObject, part: JsonObject
    ) -> JsonObject:
        if signature := text_at(part, "thoughtSignature"):
            self.guard.signed(signature)
        if text := text_at(part, "text"):
            is_thought = bool(part.get("thought"))
            state.has_text |= not is_thought
            self.count_output(frame, text)
            piece = Piece(frame, part, "text", echo=(candidate, "logprobsResult", None))
            self._run(state, "thought" if is_thought else "text").add(piece)
        if part.keys() <= {"text", "thought", "thoughtSignature"}:
            return part
        frame.is_content = True
        frame.changed |= mask_rest(part, self.guard, _OF_A_PART)
        if transcript := object_at(part, _TRANSCRIPT):
            self._read_transcript(state, frame, transcript)
        return await self._read_call(state, frame, part)

    def _run(self, state: _Candidate, kind: str) -> TextRun:
        if kind not in state.texts:
            state.texts[kind] = TextRun(self.guard.text_filter(), partial(_text_event, state.index, kind))
        return state.texts[kind]

    def _read_transcript(self, state: _Candidate, frame: Frame, transcript: JsonObject) -> None:
        """Masks a piece of a transcript. One text goes on until its speaker changes or its segment ends."""
        run, speaker = self._run(state, _TRANSCRIPT), text_at(transcript, "speakerLabel") or state.speaker
        if speaker != state.speaker:
            state.speaker = speaker
            run.finish()
        frame.changed |= mask_rest(transcript, self.guard, _OF_A_TRANSCRIPT)
        if _spells_a_value(objects_at(transcript, "words"), "word", " ", self.guard):
            transcript["words"], frame.changed = [], True
        if text_at(transcript, "text"):
            run.add(Piece(frame, transcript, "text", echo=(transcript, "words", [])))
        if transcript.get("finished") or transcript.get("endOffset"):
            run.finish()

    async def _read_call(self, state: _Candidate, frame: Frame, part: JsonObject) -> JsonObject:
        call = fields.object_at(part, "functionCall")
        if not any(call.values()):
            return part
        if call.get("partialArgs") or call.get("willContinue"):
            raise Malformed("a tool call comes in pieces")
        state.finish_texts()
        proposed = ProposedToolCall(text_at(call, "name"), call.get("args"))
        if denial := await self.guard.check_tool_call(proposed):
            state.unused_signature = state.unused_signature or text_at(part, "thoughtSignature")
            gap, state.has_text, frame.changed = "\n\n" * state.has_text, True, True
            return {"text": gap + denial}
        if proposed.edited is not None:
            call["args"], frame.changed = proposed.edited, True
        if state.unused_signature:
            part.setdefault("thoughtSignature", state.unused_signature)
            state.unused_signature, frame.changed = "", True
        return part

    async def decide_all(self) -> None:
        for state in self._candidates.values():
            state.finish_texts()

    def is_complete(self) -> bool:
        states = self._candidates.values()
        return self._is_blocked or (bool(states) and all(state.finished for state in states))

    def open_texts(self) -> Iterator[TextRun]:
        for state in self._candidates.values():
            yield from state.texts.values()


async def filter_response(body: JsonObject, guard: ResponseFilter) -> bool:
    """Applies the guard to a whole response as to a stream of one event, and returns whether it changed."""
    editor, frame = GeminiStreamEditor(guard), Frame(sse.Event(b""), body)
    await editor.read(frame)
    await editor.decide_all()
    return frame.changed


def _mask_beside_the_parts(candidate: JsonObject, guard: ResponseFilter) -> bool:
    masked = [mask_rest(object_at(candidate, "content"), guard, _OF_ITS_CONTENT)]
    for member in members_of(candidate, _OF_A_CANDIDATE):
        is_repeat = member.key == "text" and member.path[-2:-1] == ("segment",)  # It quotes the text.
        masked.append(
            mask_at(member.owner, "text", guard, is_repeat=True) if is_repeat else member.mask(guard)
        )
    # These may come in a later event than the text that they spell.
    tokens = objects_at(object_at(candidate, "logprobsResult"), "chosenCandidates")
    if _spells_a_value(tokens, "token", "", guard):
        candidate["logprobsResult"] = None
        return True
    return any(masked)


def _spells_a_value(entries: list[JsonObject], key: str, gap: str, guard: ResponseFilter) -> bool:
    spelled = gap.join(text_at(each, key) for each in entries)
    return guard.mask(spelled, is_repeat=True) != spelled


def _text_event(index: int, kind: str, text: str) -> bytes:
    part: JsonObject = {_TRANSCRIPT: {"text": text}} if kind == _TRANSCRIPT else {"text": text}
    if kind == "thought":
        part["thought"] = True
    return sse.encode(
        json_text.dump({"candidates": [{"index": index, "content": {"role": "model", "parts": [part]}}]})
    )


def read_usage(body: JsonObject) -> Usage | None:
    usage = body.get("usageMetadata")
    if not isinstance(usage, dict) or "promptTokenCount" not in usage:
        return None
    thoughts = count_at(usage, "thoughtsTokenCount")
    tokens_in = count_at(usage, "promptTokenCount") + count_at(usage, "toolUsePromptTokenCount")
    written = count_at(usage, "candidatesTokenCount") + thoughts
    return Usage(
        input=tokens_in,
        output=max(written, count_at(usage, "totalTokenCount") - tokens_in),
        cached=count_at(usage, "cachedContentTokenCount"),
        reasoning=thoughts,
        image_input=_uncached(usage, "image"),
        image_output=_of_modality(usage, "candidatesTokensDetails", "image"),
        audio_input=_uncached(usage, "audio"),
        audio_output=_of_modality(usage, "candidatesTokensDetails", "audio"),
    )


def _uncached(usage: JsonObject, modality: str) -> int:
    cached = _of_modality(usage, "cacheTokensDetails", modality)
    return max(0, _of_modality(usage, "promptTokensDetails", modality) - cached)


def _of_modality(usage: JsonObject, key: str, modality: str) -> int:
    details = usage[key] if isinstance(usage.get(key), list) else []
    names = _MODALITIES[modality]
    return sum(
        count_at(each, "tokenCount")
        for each in details
        if isinstance(each, dict) and each.get("modality") in names
    )

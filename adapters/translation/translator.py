"""One call, from the caller's format to the target's and back. Guards see only the caller's side."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from adapters import json_text
from adapters.errors import Malformed, TooLarge
from adapters.formats.contract import Usage
from adapters.formats.provider_errors import ProviderError, read_error
from adapters.formats.stream_editor import MAX_PARTS
from adapters.framing import sse
from adapters.json_text import JsonObject
from adapters.translation import (
    chat_answers,
    chat_requests,
    gemini_answers,
    gemini_requests,
    history,
    messages_answers,
    messages_requests,
    responses_answers,
    responses_requests,
)
from adapters.translation.neutral import (
    Conversation,
    Finish,
    Piece,
    ResponseReader,
    ResponseWriter,
    ToolCall,
    TranslationTarget,
)

CALLERS: dict[str, tuple[Callable[[JsonObject, Conversation], None], type[ResponseWriter]]] = {
    "openai.chat": (chat_requests.read, chat_answers.Writer),
    "anthropic.messages": (messages_requests.read, messages_answers.Writer),
    "openai.responses": (responses_requests.read, responses_answers.Writer),
}
TARGETS: dict[str, tuple[Callable[[Conversation, TranslationTarget], JsonObject], type[ResponseReader]]] = {
    "openai.chat": (chat_requests.write, chat_answers.Reader),
    "anthropic.messages": (messages_requests.write, messages_answers.Reader),
    "gemini.generate": (gemini_requests.write, gemini_answers.Reader),
}


class Translator:
    def __init__(
        self,
        caller: str,
        target: str,
        request: JsonObject,
        aim: TranslationTarget,
        *,
        remember: Callable[[list[ToolCall], Any], None],
        estimate: Callable[[Usage | None, int], Usage],
    ) -> None:
        """`aim.recall` gives back what `remember` takes. `estimate` is given the output's size."""
        self._read_request, writer = CALLERS[caller]
        self._write_request, reader = TARGETS[target]
        self._writer, self.reader = writer(request, aim), reader()
        self._remember = remember
        self._estimate = estimate
        self._calls: list[ToolCall] = []
        self._has_started = self._has_ended = False
        self.error: ProviderError | None = None

    def request(self, cap: int | None, dropped: set[str]) -> JsonObject:
        """Raises Untranslatable."""
        return self.write_request(self.read_request(cap, dropped))

    def read_request(self, cap: int | None, dropped: set[str]) -> Conversation:
        conversation = Conversation(dropped)
        self._read_request(self._writer.request, conversation)
        conversation.turns = history.tidy(conversation.turns)
        conversation.max_tokens = min(filter(None, (conversation.max_tokens, cap)), default=None)
        return conversation

    def write_request(self, conversation: Conversation) -> JsonObject:
        return self._write_request(conversation, self._writer.aim)

    def whole(self, answer: JsonObject) -> JsonObject:
        pieces: list[Piece] = []
        for piece in self._noted([*self.reader.whole(answer), *self.reader.rest()]):
            last = pieces[-1] if pieces else None
            if last and not isinstance(piece, ToolCall) and isinstance(last, type(piece)):
                piece = piece._replace(text=pieces.pop()[0] + piece.text)  # A value may span the two.
            pieces.append(piece)
        return self._writer.whole(pieces, *self._ending())

    def events(self, event: sse.Event) -> Iterator[sse.Event]:
        """After an error of the upstream's own, `error` is set and nothing more comes."""
        data = event.data.strip()
        if not data or self._has_ended or self.error:
            return
        if data == b"[DONE]":
            self.reader.is_closed = True
        else:
            body = json_text.parse_object(data, allow_non_finite=True)
            if event.name == "error" or body.get("error"):
                self.error = read_error(body)
                return
            yield from self._written(self.reader.event(body))
        if self.reader.is_closed:
            yield from self.end()

    def end(self) -> Iterator[sse.Event]:
        if self._has_ended or self.error:
            return
        if self.reader.finish is None and not self.reader.is_closed:
            raise Malformed("the stream ended before the answer was complete")
        self._has_ended = True
        yield from self._written(self.reader.rest())
        yield from self._writer.end(*self._ending())

    def _written(self, pieces: Iterable[Piece]) -> Iterator[sse.Event]:
        if not self._has_started:
            self._has_started = True
            yield from self._writer.start()
        for piece in self._noted(pieces):
            yield from self._writer.piece(piece)

    def _noted(self, pieces: Iterable[Piece]) -> Iterator[Piece]:
        for piece in pieces:
            if isinstance(piece, ToolCall):
                self._calls.append(piece)
                if len(self._calls) > MAX_PARTS:
                    raise TooLarge(f"the answer has more than {MAX_PARTS} tool calls")
            yield piece

    def _ending(self) -> tuple[Finish, Usage]:
        reader = self.reader
        self._remember(self._calls, reader.sealed)
        finish = reader.finish or "stop"
        usage = self._estimate(reader.usage and replace(reader.usage), reader.output_bytes)
        return "calls" if finish == "stop" and self._calls else finish, usage

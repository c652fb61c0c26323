"""Applies an answer guard to a stream: events in, bytes for the caller out."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sized
from typing import ClassVar

from adapters import json_text
from adapters.errors import Malformed, TooLarge
from adapters.formats.contract import ResponseFilter, Usage
from adapters.formats.holdback import Frame, HoldbackBuffer, TextRun
from adapters.formats.other_text import mask_error
from adapters.formats.provider_errors import ProviderError, read_error
from adapters.framing.sse import Event
from adapters.json_text import JsonObject, object_at

MAX_PARTS = 1024
"""Choices, content blocks or tool calls in one answer."""
_A_BACKLOG = 1024


class StreamEditor(ABC):
    must_open_first: ClassVar[bool] = False
    """Its clients take no event, not even a keep-alive, before the one that opens the answer."""

    def __init__(self, guard: ResponseFilter) -> None:
        self.guard = guard
        self.holdback = HoldbackBuffer()
        self.usage: Usage | None = None
        self.output_bytes = 0
        """Text and arguments seen, from which usage is estimated when none is reported."""
        self.started = False
        self.is_working = False
        """The model has shown more than a preamble, if perhaps nothing that can be sent yet."""
        self.is_reasoning = False
        """It has begun to reason, which it may do in silence."""
        self.closed = False
        """The format's last event has come."""
        self.failed: ProviderError | None = None
        """The upstream reported this error of its own."""

    async def take(self, event: Event) -> None:
        if not event.data.strip():
            self.holdback.add(Frame(event, {}))
            return
        self.started = True
        if self.is_terminator(event):
            if not self.failed:
                await self.close()
            self.holdback.add(Frame(event, {}))
            return
        frame = Frame(event, json_text.parse_object(event.data, allow_non_finite=True))
        if self.failed:
            return
        if self.is_error(frame):
            # First, since its message may be passed on in another error. It may quote the model.
            for holder in (frame.body, object_at(frame.body, "response")):
                frame.changed |= mask_error(holder, self.guard)
            self.holdback.add_bytes(self._salvage())
            self.failed = read_error(frame.body)
        frame.holds += 1  # Until it has been read to the end: reading may raise.
        self.holdback.add(frame)
        await self.read(frame)
        frame.holds -= 1

    async def end(self) -> None:
        """The upstream's body ended cleanly, which is no proof that the answer did."""
        if self.closed or self.failed:
            return
        if not self.is_complete():
            raise Malformed("the stream ended before the answer was complete")
        await self.close()
        self.holdback.add_bytes(self.closing_event())

    async def close(self) -> None:
        await self.decide_all()
        self.closed = True

    def has_waiting_text(self) -> bool:
        return bool(self.holdback.size) and any(run.is_waiting() for run in self.open_texts())

    def release(self) -> bytes:
        """Returns what may be sent now. While `outbox.has_more` is set, another call returns more."""
        released = self.holdback.release()
        if len(released) > _A_BACKLOG:  # Parsed, it would take five times that until the next event.
            for run in self.open_texts():
                run.forget_sent()
        return self.numbered(released)

    def flush(self) -> bytes:
        """What can be released, then the decided text that was waiting, in events of its own."""
        return self.numbered(self._ready_and_waiting())

    def give_up(self) -> bytes:
        """The last that is safe to send of a broken stream: no unjudged call, no half of a value."""
        return self.numbered(self._salvage())

    def holds_a_call(self) -> bool:
        return False

    def keep_alive_event(self) -> bytes:
        """Returns an event that adds nothing to the answer. Some clients' idle timers ignore comments."""
        return b""

    def _ready_and_waiting(self) -> bytes:
        released = self.holdback.release_all()
        early = b"".join(run.take_early() for run in self.open_texts())
        self.holdback.has_released_content |= bool(early)
        return released + early

    def _salvage(self) -> bytes:
        last = self._ready_and_waiting()
        self.holdback.discard()
        return last

    def numbered(self, events: bytes) -> bytes:
        """For a format whose events count themselves."""
        return events

    def next_number(self) -> int:
        return 0

    def count_output(self, frame: Frame, text: str) -> None:
        if text:
            size = size_of(text)
            self.output_bytes += size
            frame.output_bytes += size
            self.is_working = frame.is_content = True

    def is_error(self, frame: Frame) -> bool:
        return frame.event.name == "error" or bool(frame.body.get("error"))

    def is_terminator(self, event: Event) -> bool:
        """Whether this is a last event that holds no JSON."""
        return False

    @abstractmethod
    async def read(self, frame: Frame) -> None:
        """Finds the text, calls and usage in a frame that is already in the outbox."""

    @abstractmethod
    async def decide_all(self) -> None:
        """No more text or arguments will come: lifts every hold."""

    @abstractmethod
    def is_complete(self) -> bool:
        """Whether the model has said why it stopped."""

    def closing_event(self) -> bytes:
        """The format's last event, for a complete answer that lacks it."""
        return b""

    @abstractmethod
    def open_texts(self) -> Iterable[TextRun]:
        """The texts to which an event could be added right now."""


def require_room(texts: Sized) -> None:
    """Raises if an answer with these open texts may not begin another."""
    if len(texts) >= MAX_PARTS:
        raise TooLarge(f"the answer has more than {MAX_PARTS} parts")


def size_of(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def index_at(parent: JsonObject, key: str = "index") -> int:
    index = parent.get(key)
    if index is None:
        return 0
    if type(index) is not int or not 0 <= index < MAX_PARTS:
        raise Malformed(f"{key!r} must be a whole number below {MAX_PARTS}")
    return index

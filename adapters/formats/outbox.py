"""Events on their way to the caller, kept in order while something about them is undecided.

Whole events wait, not parts of them, so a stream in which no rule fires leaves as the bytes
that came.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from io import StringIO

from adapters import json_text
from adapters.errors import TooLarge
from adapters.formats.contract import Stretch, TextFilter
from adapters.json_text import JsonObject
from adapters.sse import Event

MAX_RECORDED_LENGTH = 8 * 1024**2


@dataclass(slots=True, eq=False)
class Frame:
    event: Event
    body: JsonObject
    holds: int = 0
    """How many undecided texts and calls it carries."""
    changed: bool = False
    dropped: bool = False
    sent: bool = False
    is_content: bool = False
    """Once the caller has it, no other model can take over."""

    def encode(self) -> bytes:
        if self.dropped:
            return b""
        return self.event.with_data(json_text.dump(self.body)) if self.changed else self.event.raw


class Outbox:
    def __init__(self) -> None:
        self._frames: deque[Frame] = deque()
        self.size = 0
        self.has_released_content = False

    def add(self, frame: Frame) -> None:
        self._frames.append(frame)
        self.size += len(frame.event.raw)

    def add_bytes(self, raw: bytes) -> None:
        self.add(Frame(Event(raw), {}))

    def replace(self, frame: Frame, raw: bytes) -> None:
        """Puts other events in the place of a frame that has not been sent."""
        self.size += len(raw) - len(frame.event.raw)
        frame.event, frame.changed, frame.dropped = Event(raw), False, False

    def release(self) -> bytes:
        """Everything in front of the first frame that is held."""
        released = []
        while self._frames and not self._frames[0].holds:
            frame = self._frames.popleft()
            frame.sent = True
            self.has_released_content |= frame.is_content
            self.size -= len(frame.event.raw)
            released.append(frame.encode())
        return b"".join(released)

    def discard(self) -> None:
        self._frames.clear()
        self.size = 0


@dataclass(slots=True)
class Piece:
    """Where one event keeps its part of a text."""

    frame: Frame
    owner: JsonObject
    key: str
    echo: tuple[JsonObject, str, object] | None = None
    """A member that spells the text out again, and what it becomes if the text is masked."""

    def replace(self, text: str, *, masked: bool) -> None:
        self.owner[self.key] = text
        self.frame.changed = True
        if masked and self.echo and self.echo[0].get(self.echo[1]):
            self.echo[0][self.echo[1]] = self.echo[2]


class TextRun:
    """One text that is spread over many events, and masked as a whole."""

    def __init__(self, text_filter: TextFilter, event_for: Callable[[str], bytes] | None = None) -> None:
        """`event_for` makes an event of text that is sent ahead. Without it, text stays in its own events."""
        self.is_edited = False
        self._filter = text_filter
        self._event_for = event_for
        self._decided: deque[Piece] = deque()
        self._undecided: deque[Piece] = deque()
        self._taken = 0  # How much of the first undecided piece is decided,
        self._ready = ""  # and what that has become.

    def add(self, piece: Piece) -> None:
        self.forget_sent()
        text = piece.owner[piece.key]
        piece.frame.holds += 1  # First, since the filter may raise.
        self._undecided.append(piece)
        stretches = self._filter.feed(text)
        if len(self._undecided) == 1 and stretches == [(len(text), text)]:  # All of it, as it came.
            piece.frame.holds -= 1
            self._decided.append(self._undecided.pop())
        else:
            self._deal(stretches)

    def finish(self) -> None:
        self._deal(self._filter.finish())

    @property
    def is_undecided(self) -> bool:
        return bool(self._undecided)

    def is_waiting(self) -> bool:
        """Whether text that could be shown is stuck in or behind a held frame."""
        self.forget_sent()
        return self._event_for is not None and bool(self._decided or self._ready.strip())

    def take_early(self) -> bytes:
        """Moves the waiting text out of its frames, into an event of its own."""
        if not self.is_waiting() or self._event_for is None:
            return b""
        text = "".join(piece.owner[piece.key] for piece in self._decided) + self._ready
        while self._decided:
            self._decided.pop().replace("", masked=False)
        if self._ready:
            piece = self._undecided[0]
            original = piece.owner[piece.key]
            is_masked = original[: self._taken] != self._ready
            piece.replace(original[self._taken :], masked=is_masked)
            self.is_edited |= is_masked
            self._taken, self._ready = 0, ""
        return self._event_for(text)

    def _deal(self, stretches: list[Stretch]) -> None:
        """A stretch that changes its length goes whole into the piece where it starts."""
        for length, text in stretches:
            while length:
                piece = self._undecided[0]
                original = piece.owner[piece.key]
                taken = min(length, len(original) - self._taken)
                cut = taken if len(text) == length else len(text)
                self._ready, text = self._ready + text[:cut], text[cut:]
                self._taken, length = self._taken + taken, length - taken
                if self._taken == len(original):
                    if self._ready != original:
                        piece.replace(self._ready, masked=True)
                        self.is_edited = True
                    piece.frame.holds -= 1
                    self._decided.append(self._undecided.popleft())
                    self._taken, self._ready = 0, ""

    def forget_sent(self) -> None:
        while self._decided and self._decided[0].frame.sent:
            self._decided.popleft()


class RecordedTextRun(TextRun):
    """A text whose original is kept, because the provider must get it back unchanged if it is masked."""

    def __init__(self, text_filter: TextFilter, event_for: Callable[[str], bytes] | None = None) -> None:
        super().__init__(text_filter, event_for)
        self._original = StringIO(newline="")

    @property
    def original(self) -> str:
        return self._original.getvalue()

    def add(self, piece: Piece) -> None:
        self._original.write(piece.owner[piece.key])
        if self._original.tell() > MAX_RECORDED_LENGTH:
            raise TooLarge(f"one of its texts is over {MAX_RECORDED_LENGTH} characters")
        super().add(piece)

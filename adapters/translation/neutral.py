"""The neutral form: a request and a response in no format's own terms."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar

from adapters import json_text
from adapters.errors import Malformed
from adapters.formats.contract import OWN_MARK, Usage
from adapters.formats.stream_editor import size_of
from adapters.framing import sse
from adapters.json_text import JsonObject
from adapters.profiles.profile import ModelProfile


class Untranslatable(Exception):
    """A request holds something that the target format cannot carry. The message names it."""


class Text(NamedTuple):
    text: str


class Media(NamedTuple):
    """An image or a PDF: base64 `data` with its type, or a `url`."""

    media_type: str = ""
    data: str = ""
    url: str = ""
    is_document: bool = False

    @classmethod
    def at(cls, url: str, *, is_document: bool = False) -> "Media":
        """Returns the file at this URL, which is taken inline if it is a data URL."""
        if not url.startswith("data:"):
            return cls(url=url, is_document=is_document)
        head, _, data = url.removeprefix("data:").partition(",")
        if not head.endswith(";base64"):
            raise Untranslatable("a data URL that is not in base64")
        return cls(head.partition(";")[0], data, is_document=is_document)

    def as_url(self) -> str:
        return self.url or f"data:{self.media_type};base64,{self.data}"


class Reasoning(NamedTuple):
    """The model's thinking, as text."""

    text: str
    origin: str = ""
    """The upstream that wrote the text, if that is known."""


class ToolCall(NamedTuple):
    """A whole tool call, with its arguments as JSON text."""

    id: str
    name: str
    arguments: str

    def parsed(self) -> JsonObject:
        try:
            return json_text.parse_object(self.arguments.strip() or "{}")
        except Malformed:
            raise Untranslatable("a tool call whose arguments are not a JSON object") from None


class ToolResult(NamedTuple):
    call_id: str
    content: list[Text | Media]
    is_error: bool = False

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.content if isinstance(part, Text))


Part = Text | Media | Reasoning | ToolCall | ToolResult
"""Anything that a turn of a request can hold."""
Piece = Text | Reasoning | ToolCall
"""A part of a response. Text comes as it is written, and a call comes whole."""
Finish = Literal["stop", "calls", "length", "filter"]
_Kind = TypeVar("_Kind")


@dataclass(slots=True)
class Turn:
    """One message of a conversation."""

    role: str
    """The author: `system`, `user` or `assistant`. Tool results count as the user's."""
    parts: list[Part]

    def every(self, kind: type[_Kind]) -> list[_Kind]:
        """Returns the turn's parts of this type."""
        return [part for part in self.parts if isinstance(part, kind)]


class Tool(NamedTuple):
    name: str
    description: str
    schema: JsonObject
    is_strict: bool


class Output(NamedTuple):
    """A demand for output in JSON, of this schema if there is one."""

    schema: JsonObject | None = None
    name: str = ""
    is_strict: bool = False


@dataclass(slots=True)
class Conversation:
    """A whole request in the neutral form."""

    dropped: set[str]
    """The names of the hints that translation left behind."""
    turns: list[Turn] = field(default_factory=list)
    tools: list[Tool] = field(default_factory=list)
    tool_mode: str = ""
    """The tool choice: `auto`, `none` or `required`, or empty for the default."""
    forced_tool: str = ""
    one_call_only: bool = False
    output: Output | None = None
    max_tokens: int | None = None
    stop: list[str] = field(default_factory=list)
    sampling: JsonObject = field(default_factory=dict)
    effort: str = ""
    """The reasoning effort in OpenAI's words, or empty for the default."""
    user: str = ""

    def stops(self, *, most: int) -> list[str]:
        """Returns the stop sequences. Raises Untranslatable if the target takes fewer."""
        if len(self.stop) > most:
            raise Untranslatable(f"more than {most} stop sequences")
        return self.stop

    def sampling_as(self, keys: dict[str, str]) -> JsonObject:
        """Returns the sampling settings under the target's keys. Raises Untranslatable if one has no key."""
        for name in self.sampling.keys() - keys.keys():
            raise Untranslatable(repr(name))
        return {keys[name]: value for name, value in self.sampling.items()}


class TranslationTarget(NamedTuple):
    """The model and the upstream to which a translated request goes."""

    model: str
    upstream: str
    stream: bool
    profile: ModelProfile
    recall: Callable[[list[ToolCall]], Any]
    """Returns the `ResponseReader.provider_reasoning` with which this upstream made these calls, or None."""


class ResponseReader(ABC):
    """Reads one response in the upstream's format as neutral pieces."""

    def __init__(self) -> None:
        self.finish: Finish | None = None
        """The reason why the model stopped, once it has given one."""
        self.usage: Usage | None = None
        self.is_closed = False
        """Whether the stream's last event has come."""
        self.provider_reasoning: Any = None
        """The reasoning, as its provider wants it back in the next turn of a tool loop."""
        self.output_bytes = 0
        self.is_working = False
        """Whether the model has shown more than a preamble, if perhaps no piece yet."""
        self.is_reasoning = False

    def counted(self, text: str) -> str:
        """Counts this text as the model's output, and returns it."""
        self.is_working |= bool(text)
        self.output_bytes += size_of(text)
        return text

    @abstractmethod
    def whole(self, body: JsonObject) -> Iterator[Piece]:
        """Yields the pieces of a response that was not streamed."""

    @abstractmethod
    def event(self, body: JsonObject) -> Iterator[Piece]:
        """Yields the pieces that one event of a stream completes."""

    def rest(self) -> Iterator[Piece]:
        """Yields the pieces that were still being put together when the response ended."""
        yield from ()


class ResponseWriter(ABC):
    """Writes neutral pieces as one response in the caller's format. `request` is the caller's own."""

    def __init__(self, request: JsonObject, target: TranslationTarget) -> None:
        self.request = request
        self.target = target

    @abstractmethod
    def whole(self, pieces: list[Piece], finish: Finish, usage: Usage) -> JsonObject:
        """Returns a response that is not streamed."""

    @abstractmethod
    def start(self) -> list[sse.Event]:
        """Returns the events that open a stream."""

    @abstractmethod
    def piece(self, piece: Piece) -> list[sse.Event]:
        """Returns the events that carry one piece."""

    @abstractmethod
    def end(self, finish: Finish, usage: Usage) -> list[sse.Event]:
        """Returns the events that close a stream."""


class SourceCodec(NamedTuple):
    """The half of a translation that belongs to the caller's format."""

    read_request: Callable[[JsonObject, Conversation], None]
    response_writer: type[ResponseWriter]


class TargetCodec(NamedTuple):
    """The half of a translation that belongs to the upstream's format."""

    write_request: Callable[[Conversation, TranslationTarget], JsonObject]
    response_reader: type[ResponseReader]


def new_id(kind: str) -> str:
    """Returns a random id that is marked as Sidegate's own."""
    return f"{kind}{OWN_MARK}{os.urandom(12).hex()}"


def event_of(body: JsonObject) -> sse.Event:
    """Returns an event with this body, named after the body's `type` if it has one."""
    data, name = json_text.dump(body), body.get("type", "")
    return sse.Event(sse.encode(data, name), name, data)

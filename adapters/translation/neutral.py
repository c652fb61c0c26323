"""A request and an answer, in no format's own terms."""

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


class Untranslatable(Exception):
    """The message names what the target cannot carry."""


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
        if not url.startswith("data:"):
            return cls(url=url, is_document=is_document)
        head, _, data = url.removeprefix("data:").partition(",")
        if not head.endswith(";base64"):
            raise Untranslatable("a data URL that is not in base64")
        return cls(head.partition(";")[0], data, is_document=is_document)

    def as_url(self) -> str:
        return self.url or f"data:{self.media_type};base64,{self.data}"


class Reasoning(NamedTuple):
    text: str
    origin: str = ""
    """The upstream that wrote it, if that is known."""


class ToolCall(NamedTuple):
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
Piece = Text | Reasoning | ToolCall
"""Of an answer. Text comes as it is written, and a call whole."""
Finish = Literal["stop", "calls", "length", "filter"]
_Kind = TypeVar("_Kind")


@dataclass(slots=True)
class Turn:
    role: str
    """`system`, `user` or `assistant`. Results are the user's."""
    parts: list[Part]

    def every(self, kind: type[_Kind]) -> list[_Kind]:
        return [part for part in self.parts if isinstance(part, kind)]


class Tool(NamedTuple):
    name: str
    description: str
    schema: JsonObject
    is_strict: bool


class Output(NamedTuple):
    """An answer in JSON, of this schema if there is one."""

    schema: JsonObject | None = None
    name: str = ""
    is_strict: bool = False


@dataclass(slots=True)
class Conversation:
    dropped: set[str]
    """Names of hints that were left behind."""
    turns: list[Turn] = field(default_factory=list)
    tools: list[Tool] = field(default_factory=list)
    tool_mode: str = ""
    """`auto`, `none` or `required`; empty for the default."""
    forced_tool: str = ""
    one_call_only: bool = False
    output: Output | None = None
    max_tokens: int | None = None
    stop: list[str] = field(default_factory=list)
    sampling: JsonObject = field(default_factory=dict)
    effort: str = ""
    user: str = ""

    def stops(self, *, most: int) -> list[str]:
        if len(self.stop) > most:
            raise Untranslatable(f"more than {most} stop sequences")
        return self.stop

    def sampling_as(self, keys: dict[str, str]) -> JsonObject:
        for name in self.sampling.keys() - keys.keys():
            raise Untranslatable(repr(name))
        return {keys[name]: value for name, value in self.sampling.items()}


class TranslationTarget(NamedTuple):
    """Where a translated request goes."""

    model: str
    upstream: str
    stream: bool
    chat_cap_key: str
    asks_for_usage: bool
    recall: Callable[[list[ToolCall]], Any]
    """What `AnswerReader.sealed` held when this upstream made these calls, or None."""


class ResponseReader(ABC):
    def __init__(self) -> None:
        self.finish: Finish | None = None
        self.usage: Usage | None = None
        self.is_closed = False
        self.sealed: Any = None
        """The reasoning, as its provider wants it back in the next turn of a tool loop."""
        self.output_bytes = 0
        self.is_working = False
        """The model has shown more than a preamble, if perhaps no piece yet."""
        self.is_reasoning = False

    def counted(self, text: str) -> str:
        self.is_working |= bool(text)
        self.output_bytes += size_of(text)
        return text

    @abstractmethod
    def whole(self, body: JsonObject) -> Iterator[Piece]: ...

    @abstractmethod
    def event(self, body: JsonObject) -> Iterator[Piece]: ...

    def rest(self) -> Iterator[Piece]:
        """What was still being put together when the stream ended."""
        yield from ()


class ResponseWriter(ABC):
    def __init__(self, request: JsonObject, aim: TranslationTarget) -> None:
        self.request = request
        self.aim = aim

    @abstractmethod
    def whole(self, pieces: list[Piece], finish: Finish, usage: Usage) -> JsonObject: ...

    @abstractmethod
    def start(self) -> list[sse.Event]: ...

    @abstractmethod
    def piece(self, piece: Piece) -> list[sse.Event]: ...

    @abstractmethod
    def end(self, finish: Finish, usage: Usage) -> list[sse.Event]: ...


def new_id(kind: str) -> str:
    return f"{kind}{OWN_MARK}{os.urandom(12).hex()}"


def event_of(body: JsonObject) -> sse.Event:
    data, name = json_text.dump(body), body.get("type", "")
    return sse.Event(sse.encode(data, name), name, data)

"""A wire format says where models, tools, text, calls and usage live, and how to refuse."""

from abc import ABC, abstractmethod
from collections.abc import Container
from typing import ClassVar

from adapters.dialect import Problem
from adapters.errors import Malformed
from adapters.formats.contract import AnswerGuard, ModelRequest, Usage
from adapters.formats.stream_editor import StreamEditor
from adapters.json_text import JsonObject


class WireFormat(ABC):
    name: ClassVar[str]
    paths: ClassVar[tuple[str, ...]]
    """Where it is posted, below a base URL with or without the API version."""

    @abstractmethod
    def read_request(self, body: JsonObject) -> ModelRequest: ...

    @abstractmethod
    def hide_tools(self, body: JsonObject, names: Container[str]) -> None:
        """Removes the tools, and leaves the request valid."""

    def usage_options(self, body: JsonObject) -> JsonObject:
        """Top-level members to set so that a stream reports its usage. Empty if it already will."""
        return {}

    @abstractmethod
    async def guard_answer(self, body: JsonObject, guard: AnswerGuard) -> bool:
        """Applies the guard to a whole answer, in place. True when that changed it."""

    @abstractmethod
    def read_usage(self, body: JsonObject) -> Usage | None: ...

    @abstractmethod
    def stream_editor(self, guard: AnswerGuard, *, hide_usage: bool) -> StreamEditor: ...

    @abstractmethod
    def error_body(self, problem: Problem, request_id: str) -> JsonObject: ...

    @abstractmethod
    def error_event(self, problem: Problem, request_id: str) -> bytes: ...


def wants_stream(body: JsonObject) -> bool:
    stream = body.get("stream")
    if stream is not None and not isinstance(stream, bool):
        raise Malformed("'stream' must be true or false")
    return bool(stream)

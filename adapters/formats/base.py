"""A wire format says where models, tools, text, calls and usage live, and how to refuse."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable
from functools import cached_property
from typing import ClassVar, Literal

from adapters import json_text
from adapters.error_formats import Problem
from adapters.errors import Malformed
from adapters.formats.contract import (
    Output,
    PathParams,
    RequestSummary,
    ResponseFilter,
    UrlLayout,
    Usage,
    View,
    allowed_at,
    count_at,
)
from adapters.formats.places import Shape, ToolResult, protocol
from adapters.formats.stream_editor import StreamEditor
from adapters.framing import sse
from adapters.json_text import JsonObject

Purpose = Literal["generate", "count", "embed", "fetch", "conversation", "list", "describe"]
"""`fetch` reads, cancels or deletes a stored answer. `list` and `describe` are about models."""


class WireFormat(ABC):
    name: ClassVar[str]
    purpose: ClassVar[Purpose] = "generate"
    methods: ClassVar[tuple[str, ...]] = ("POST",)
    pattern: ClassVar[str]
    """Its paths, with the groups `prefix`, `endpoint`, and perhaps `deployment`, `model` or `stored_id`."""
    shape: ClassVar[Shape] = protocol()
    returns_vectors: ClassVar[bool] = False
    """Its answers hold no text, so they are read only for their usage."""
    keep_alive: ClassVar[bytes] = sse.KEEP_ALIVE
    """The comment that keeps a stream open where no event can be sent."""

    @cached_property
    def has_body(self) -> bool:
        return self.purpose in ("generate", "count", "embed", "conversation")

    # The request

    @abstractmethod
    def read_request(self, body: JsonObject, place: PathParams) -> RequestSummary: ...

    def run_by_product(self, body: JsonObject) -> list[str]:
        """Those of the offered tools whose calls come back in the answer. The provider runs the others."""
        return []

    def results_in(self, body: JsonObject) -> Iterable[ToolResult]:
        return ()

    def has_token_ids(self, body: JsonObject) -> bool:
        """Its text is in the model's own tokens, which no detector can read."""
        return False

    def output(self, body: JsonObject) -> Output:
        return Output(allowed_at(body, "max_tokens"))

    def hide_tools(self, body: JsonObject, names: Container[str]) -> None:
        """Removes the tools, and leaves the request valid."""
        raise NotImplementedError

    def usage_options(self, body: JsonObject) -> JsonObject:
        """Top-level members to set so that a stream reports its usage. Empty if it already will."""
        return {}

    # The request, for a model that routing chose. Each edit returns whether it changed anything.

    def set_model(self, body: JsonObject, model: str) -> bool:
        before, body["model"] = body.get("model"), model
        return before != model

    def cap_output(self, body: JsonObject, cap: int, chat_key: str, dropped: set[str]) -> bool:
        """`chat_key` is the one of Chat Completions' two spellings that the server knows."""
        return False

    def respell_cap(self, body: JsonObject, chat_key: str) -> bool:
        """Moves the request's own maximum to the key that the server reads."""
        return False

    def unseal(
        self, body: JsonObject, decrypted: Callable[[str], JsonObject | None], dropped: set[str]
    ) -> bool:
        """Puts back the originals of the signed texts that were masked in earlier answers."""
        return False

    def restore_inputs(self, body: JsonObject, original_of: Callable[[str], JsonObject | None]) -> bool:
        """Puts back the inputs of hosted calls that were masked. `original_of` takes a call's id."""
        return False

    def adopt(self, body: JsonObject, is_foreign: Callable[[str], bool], dropped: set[str]) -> bool:
        """Mends a history in which other upstreams answered. `is_foreign` takes a signature."""
        return False

    def add_pending_items(self, body: JsonObject, owed: list[JsonObject]) -> bool:
        """Adds what `AnswerGuard.keep` was told that the stored conversation needs."""
        return False

    def endpoint(self, *, stream: bool) -> str:
        """For a request that was translated into this format."""
        raise NotImplementedError

    def path(self, site: UrlLayout, model: str, endpoint: str) -> str:
        return site.prefix + endpoint

    def query(self, site: UrlLayout, *, stream: bool) -> str:
        return site.query

    # The answer

    def parse_response(self, body: bytes) -> JsonObject:
        return json_text.parse_object(body, allow_non_finite=True)

    async def filter_response(self, body: JsonObject, guard: ResponseFilter) -> bool:
        """Applies the guard to a whole answer, in place. True when that changed it."""
        return False

    def read_usage(self, body: JsonObject) -> Usage | None:
        return None

    def stream_editor(self, guard: ResponseFilter, view: View) -> StreamEditor:
        raise NotImplementedError

    @abstractmethod
    def error_body(self, problem: Problem, request_id: str) -> JsonObject: ...

    def error_event(self, problem: Problem, request_id: str, number: int) -> bytes:
        """`number` is its place in the stream, for a format whose events count themselves."""
        return sse.encode(json_text.dump(self.error_body(problem, request_id)))


def wants_stream(body: JsonObject) -> bool:
    stream = body.get("stream")
    if stream is not None and not isinstance(stream, bool):
        raise Malformed("'stream' must be true or false")
    return bool(stream)


def lower(parent: JsonObject, key: str, cap: int) -> bool:
    """Some servers take 0 and -1 for "no limit", so only a count within the cap stays."""
    if 0 < count_at(parent, key) <= cap:
        return False
    parent[key] = cap
    return True

"""OpenAI's APIs without tools: legacy completions and embeddings."""

import json
from collections.abc import Iterable
from contextlib import suppress

from adapters.errors import Malformed
from adapters.formats import shapes
from adapters.formats.base import lower, wants_stream
from adapters.formats.contract import (
    Output,
    PathParams,
    RequestSummary,
    ResponseFilter,
    Usage,
    View,
    allowed_at,
)
from adapters.formats.openai_base import DEPLOYMENT, OpenAIFormat, end_user, models_in
from adapters.formats.openai_chat import response
from adapters.formats.openai_chat.request import OpenAIChat
from adapters.formats.openai_chat.stream import ChatStreamEditor
from adapters.json_text import JsonObject, reject_case_variants, text_at

_REQUEST_KEYS = frozenset({"model", "models", "stream", "stream_options", "user", "max_tokens", "tools"})


def _read(body: JsonObject, place: PathParams) -> RequestSummary:
    reject_case_variants(body, _REQUEST_KEYS)
    if body.get("tools"):
        raise Malformed("this API takes no 'tools'")
    return RequestSummary(models_in(body, place), end_user=end_user(body))


def _are_token_ids(given: object) -> bool:
    return isinstance(given, list) and any(isinstance(each, int | list) for each in given)


class Completions(OpenAIChat):
    name = "openai.completions"
    pattern = f"{DEPLOYMENT}(?P<endpoint>/completions)"

    def read_request(self, body: JsonObject, place: PathParams) -> RequestSummary:
        request = _read(body, place)
        request.stream = wants_stream(body)
        return request

    def has_token_ids(self, body: JsonObject) -> bool:
        return _are_token_ids(body.get("prompt"))

    def output(self, body: JsonObject) -> Output:
        prompt = body.get("prompt")
        prompts = len(prompt) if isinstance(prompt, list) and prompt and type(prompt[0]) is not int else 1
        return Output(
            allowed_at(body, "max_tokens"),
            max(1, allowed_at(body, "n"), allowed_at(body, "best_of")) * prompts,
        )

    def cap_output(self, body: JsonObject, cap: int, chat_key: str, dropped: set[str]) -> bool:
        return lower(body, "max_tokens", cap)

    def respell_cap(self, body: JsonObject, chat_key: str) -> bool:
        return False

    def stream_editor(self, guard: ResponseFilter, view: View) -> ChatStreamEditor:
        return _CompletionsEditor(guard, hide_usage=view.hides_usage)


class _CompletionsEditor(ChatStreamEditor):
    of_a_choice = ChatStreamEditor.of_a_choice | {"text"}

    def texts_in(self, choice: JsonObject, delta: JsonObject) -> Iterable[tuple[str, JsonObject, str]]:
        own = [("text", choice, "text")] if text_at(choice, "text") else []
        return [*own, *super().texts_in(choice, delta)]

    def text_event(self, index: int, name: str, text: str) -> bytes:
        return self.chunk({"index": index, "text": text, "finish_reason": None})

    def keep_alive_event(self) -> bytes:
        return b""


class Embeddings(OpenAIFormat):
    name = "openai.embeddings"
    purpose = "embed"
    returns_vectors = True
    pattern = f"{DEPLOYMENT}(?P<endpoint>/embeddings)"
    shape = shapes.CHAT

    def read_request(self, body: JsonObject, place: PathParams) -> RequestSummary:
        return _read(body, place)

    def has_token_ids(self, body: JsonObject) -> bool:
        return _are_token_ids(body.get("input"))

    def parse_response(self, body: bytes) -> JsonObject:
        return member_only(body, "usage")

    def read_usage(self, body: JsonObject) -> Usage | None:
        return response.read_usage(body)


def member_only(body: bytes, key: str) -> JsonObject:
    """One small member of an answer whose millions of numbers need no guard."""
    _, found, rest = body.rpartition(b'"%b"' % key.encode())
    with suppress(ValueError, RecursionError):
        text = rest[:4096].decode(errors="replace").lstrip(": \t\r\n")
        return {key: json.JSONDecoder().raw_decode(text)[0]} if found else {}
    return {}

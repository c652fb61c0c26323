"""OpenAI's legacy completions API, which has a prompt in place of messages, and no tools."""

from collections.abc import Iterable

from adapters.formats.base import lower, wants_stream
from adapters.formats.contract import (
    Output,
    PathParams,
    RequestSummary,
    ResponseFilter,
    View,
    allowed_at,
)
from adapters.formats.openai_chat.request import BaseChat
from adapters.formats.openai_chat.stream import ChatStreamEditor
from adapters.formats.openai_common.base import are_token_ids, read_plain_request
from adapters.json_text import JsonObject, text_at
from adapters.profiles.profile import ModelProfile


class Completions(BaseChat):
    name = "openai.completions"
    generate_operation = "text_completion"

    def read_request(self, body: JsonObject, params: PathParams) -> RequestSummary:
        request = read_plain_request(body, params)
        request.stream = wants_stream(body)
        return request

    def has_token_ids(self, body: JsonObject) -> bool:
        return are_token_ids(body.get("prompt"))

    def output(self, body: JsonObject) -> Output:
        prompt = body.get("prompt")
        prompts = len(prompt) if isinstance(prompt, list) and prompt and type(prompt[0]) is not int else 1
        return Output(
            allowed_at(body, "max_tokens"),
            max(1, allowed_at(body, "n"), allowed_at(body, "best_of")) * prompts,
        )

    def cap_output(self, body: JsonObject, cap: int, profile: ModelProfile, dropped: set[str]) -> bool:
        return lower(body, "max_tokens", cap)

    def respell_cap(self, body: JsonObject, profile: ModelProfile) -> bool:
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

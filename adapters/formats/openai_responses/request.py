"""OpenAI Responses: requests, and the endpoints around stored responses."""

import re
from collections.abc import Callable, Container, Iterator
from urllib.parse import parse_qsl, urlencode

from adapters import json_text
from adapters.error_formats import Problem
from adapters.errors import Malformed
from adapters.formats import shapes, signed_text
from adapters.formats.base import lower, wants_stream
from adapters.formats.contract import (
    OWN_MARK,
    Output,
    PathParams,
    RequestSummary,
    ResponseFilter,
    UrlLayout,
    Usage,
    View,
    allowed_at,
    reads_as_failure,
)
from adapters.formats.openai_base import PREFIX, OpenAIFormat, end_user, models_in
from adapters.formats.openai_responses import tool_names
from adapters.formats.openai_responses.events import text_of
from adapters.formats.openai_responses.response import OutputGuard, read_usage
from adapters.formats.openai_responses.stream import ResponsesStreamEditor
from adapters.formats.places import ToolResult
from adapters.framing import sse
from adapters.json_text import JsonObject, object_at, reject_case_variants, text_at

_REQUEST_KEYS = frozenset(
    {"model", "models", "moderation", "input", "stream", "user", "safety_identifier", "max_output_tokens"}
    | {"tools", "tool_choice", "prompt", "previous_response_id", "conversation", "multi_agent"}
    | {"prompt_cache_options"}
)
_ITEM_KEYS = frozenset({"type", "id", "tools", "encrypted_content"})
_CURSOR = "starting_after"
_MULTI_AGENT = "multi_agent"
"""Subagents are calls that the provider runs, so they are granted like a hosted tool."""
_STORED_PROMPT = "stored_prompt"
"""It may hold tools that cannot be seen from here, so it is granted like one."""


class Responses(OpenAIFormat):
    name = "openai.responses"
    pattern = f"{PREFIX}(?P<endpoint>/responses)"
    shape = shapes.RESPONSES

    def read_request(self, body: JsonObject, place: PathParams) -> RequestSummary:
        reject_case_variants(body, _REQUEST_KEYS)
        if body.get("model") is None:
            raise Malformed("it needs a 'model' to authorize, even if a stored prompt or response names one")
        text_format = object_at(object_at(body, "text"), "format")
        request = RequestSummary(
            models=models_in(body, place),
            stream=wants_stream(body),
            end_user=end_user(body),
            pinned_tools=[_STORED_PROMPT] if body.get("prompt") else [],
            wants_json=text_format.get("type") in ("json_object", "json_schema"),
            compared=text_at(object_at(body, "prompt_cache_options"), "comparison_response_id"),
            leaves_state=True,
        )
        read_input(body, request)
        if body.get(_MULTI_AGENT) is not None and object_at(body, _MULTI_AGENT).get("enabled") is not False:
            request.tools.append(_MULTI_AGENT)
        if previous := text_at(body, "previous_response_id"):
            request.stored.append(previous)
        if conversation := body.get("conversation"):
            owner, key = (conversation, "id") if isinstance(conversation, dict) else (body, "conversation")
            request.stored.append(text_at(owner, key))
        request.is_bound |= bool(request.stored or body.get("prompt"))
        return request

    def run_by_product(self, body: JsonObject) -> list[str]:
        return [name for name, tool in tool_names.declared(body) if tool_names.is_run_by_product(tool)]

    def results_in(self, body: JsonObject) -> Iterator[ToolResult]:
        return tool_names.results_in(tool_names.items_in(body))

    def output(self, body: JsonObject) -> Output:
        return Output(allowed_at(body, "max_output_tokens"))

    def hide_tools(self, body: JsonObject, names: Container[str]) -> None:
        if _MULTI_AGENT in names:
            body.pop(_MULTI_AGENT, None)
        tool_names.hide(body, names)

    def cap_output(self, body: JsonObject, cap: int, chat_key: str, dropped: set[str]) -> bool:
        return lower(body, "max_output_tokens", cap)

    def unseal(
        self, body: JsonObject, decrypted: Callable[[str], JsonObject | None], dropped: set[str]
    ) -> bool:
        return signed_text.unseal([tool_names.items_in(body)], decrypted, dropped)

    def adopt(self, body: JsonObject, is_foreign: Callable[[str], bool], dropped: set[str]) -> bool:
        """A provider looks items up by their ids, and would not find those that we made."""
        items = tool_names.items_in(body)
        ours = [item for item in items if OWN_MARK in text_at(item, "id")]
        for item in ours:
            del item["id"]
            if item.get("type") == "reasoning":
                items.remove(item)
                dropped.add("reasoning")
            elif item.get("type") == "message":  # Without an id, it is valid only in the short form.
                item["content"] = text_of(item)
                item.pop("status", None)
        return bool(ours)

    def add_pending_items(self, body: JsonObject, owed: list[JsonObject]) -> bool:
        given = body.get("input")
        items = [{"role": "user", "content": given}] if isinstance(given, str) else tool_names.items_in(body)
        answered = [item.get("call_id") for item in items]
        body["input"] = [each for each in owed if each["call_id"] not in answered] + items
        return True

    async def filter_response(self, body: JsonObject, guard: ResponseFilter) -> bool:
        return await OutputGuard(guard).response(body)

    def read_usage(self, body: JsonObject) -> Usage | None:
        return read_usage(body)

    def stream_editor(self, guard: ResponseFilter, view: View) -> ResponsesStreamEditor:
        return ResponsesStreamEditor(guard, view.resumes_after)

    def error_event(self, problem: Problem, request_id: str, number: int) -> bytes:
        """The API's own event is flat, but its SDK raises only for a nested `error`."""
        flat: JsonObject = {"type": "error", "code": problem.code, "message": problem.message, "param": None}
        flat["sequence_number"] = number
        return sse.encode(json_text.dump(flat | self.error_body(problem, request_id)), "error")


def read_input(body: JsonObject, request: RequestSummary) -> None:
    """The items, and the tools that are declared beside or inside them."""
    _read_items(tool_names.items_in(body), request)
    for name, tool in tool_names.declared(body):
        request.tools.append(name)
        request.models += tool_names.models_of(tool)
        request.mentioned += tool_names.containers_in(tool)


def _read_items(items: list[JsonObject], request: RequestSummary) -> None:
    history, was_call, was_model = request.history, False, False
    for item in items:
        reject_case_variants(item, _ITEM_KEYS)
        kind, item_id = text_at(item, "type"), text_at(item, "id")
        if kind == "item_reference" or (item_id and not kind and "role" not in item):
            request.stored.append(item_id)
        elif OWN_MARK in item_id:
            request.has_our_ids = True
        elif item_id:
            request.mentioned.append(item_id)
            request.is_bound |= kind == "reasoning"
        request.is_bound |= bool(item.get("encrypted_content"))
        request.mentioned += tool_names.containers_in(item)
        call = tool_names.proposal(item)
        is_model = call is not None or kind == "reasoning" or item.get("role") == "assistant"
        history.note_author(is_model=is_model)
        if call:
            if not was_call:
                history.begin_step()
            history.note_call(call.name, item.get("call_id"), call.arguments)
        history.turns += is_model and not was_model
        was_call, was_model = call is not None, is_model
        if item.get("status") == "failed" or reads_as_failure(item.get("output")):
            history.note_failure(item.get("call_id") or kind, item.get("error") or item.get("output"))


class ResponsesCompaction(Responses):
    name = "openai.compact"
    pattern = f"{PREFIX}(?P<endpoint>/responses/compact)"

    def cap_output(self, body: JsonObject, cap: int, chat_key: str, dropped: set[str]) -> bool:
        return False


class ResponsesTokenCount(Responses):
    name = "openai.input_tokens"
    purpose = "count"
    pattern = f"{PREFIX}(?P<endpoint>/responses/input_tokens)"


class StoredResponse(Responses):
    name = "openai.stored_response"
    purpose = "fetch"
    methods = ("GET", "POST", "DELETE")
    pattern = rf"{PREFIX}(?P<endpoint>/responses/(?P<stored_id>[\w=-]+)(?:/cancel|/input_items)?)"

    def read_request(self, body: JsonObject, place: PathParams) -> RequestSummary:
        stream, after = (
            [value.lower() for name, value in parse_qsl(place.site.query) if name.lower() == wanted]
            for wanted in ("stream", _CURSOR)
        )
        if stream not in ([], ["true"], ["false"]):
            raise Malformed("'stream' must be true or false")
        if after and (len(after) > 1 or not re.fullmatch("[0-9]{1,12}", after[0])):
            raise Malformed(f"{_CURSOR!r} must be one whole number")
        return RequestSummary(
            models=[],
            stream=stream == ["true"],
            stored=[place.stored_id],
            is_bound=True,
            leaves_state=True,
            resumes_after=int(after[0]) if after else None,
        )

    def query(self, site: UrlLayout, *, stream: bool) -> str:
        """The guards need a stream from its start: a value or a call may lie across the cursor."""
        pairs = parse_qsl(site.query, keep_blank_values=True)
        kept = [pair for pair in pairs if pair[0].lower() != _CURSOR]
        return site.query if kept == pairs else urlencode(kept)

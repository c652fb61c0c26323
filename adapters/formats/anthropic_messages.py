"""Anthropic Messages: requests and errors."""

import re
from collections.abc import Container

from adapters import json_text, sse
from adapters.dialect import Problem
from adapters.formats import anthropic_answer
from adapters.formats.anthropic_stream import MessagesStreamEditor
from adapters.formats.base import WireFormat, wants_stream
from adapters.formats.contract import AnswerGuard, History, ModelRequest, Usage, name_at
from adapters.json_text import JsonObject, object_at, objects_at, reject_case_variants, text_at

_REQUEST_KEYS = frozenset(
    {"model", "fallbacks", "system", "messages", "stream", "metadata", "tools", "tool_choice", "mcp_servers"}
)
_MESSAGE_KEYS = frozenset({"role", "content"})
_BLOCK_KEYS = frozenset({"type", "name", "is_error", "tool", "tool_changes"})
_TOOL_KEYS = frozenset({"type", "name", "model", "mcp_server_name", "definition"})
_METADATA_KEYS = frozenset({"user_id"})
_TOOLSET = re.compile(r"([a-z_]{1,64})_toolset_\d+")
_CALL_BLOCKS = ("tool_use", "server_tool_use", "mcp_tool_use")
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
}


class AnthropicMessages(WireFormat):
    name = "anthropic.messages"
    paths = ("/v1/messages", "/messages")

    def read_request(self, body: JsonObject) -> ModelRequest:
        reject_case_variants(body, _REQUEST_KEYS)
        tools = objects_at(body, "tools")
        history, pinned = _read_conversation(body)
        metadata = object_at(body, "metadata")
        reject_case_variants(metadata, _METADATA_KEYS)
        advisors = [_model(tool) for tool in (*tools, *pinned) if tool.get("model") is not None]
        return ModelRequest(
            models=[_model(body), *_fallback_models(body), *advisors],
            stream=wants_stream(body),
            end_user=text_at(metadata, "user_id"),
            tools=[*map(_tool_name, tools), *map(_server_name, objects_at(body, "mcp_servers"))],
            history=history,
            pinned_tools=[_tool_name(tool) for tool in pinned],
            wants_json=bool(object_at(body, "output_config").get("format") or body.get("output_format")),
        )

    def hide_tools(self, body: JsonObject, names: Container[str]) -> None:
        _move_cache_breakpoints(objects_at(body, "tools"), names)
        for key, name_of in (("tools", _tool_name), ("mcp_servers", _server_name)):
            if kept := [each for each in objects_at(body, key) if name_of(each) not in names]:
                body[key] = kept
            else:
                body.pop(key, None)
        choice = object_at(body, "tool_choice")
        if "tools" not in body:
            body.pop("tool_choice", None)
        elif text_at(choice, "name") in names:
            choice["type"] = "auto"
            del choice["name"]

    async def guard_answer(self, body: JsonObject, guard: AnswerGuard) -> bool:
        return await anthropic_answer.guard_answer(body, guard)

    def read_usage(self, body: JsonObject) -> Usage | None:
        return anthropic_answer.read_usage(body.get("usage"))

    def stream_editor(self, guard: AnswerGuard, *, hide_usage: bool) -> MessagesStreamEditor:
        return MessagesStreamEditor(guard)

    def error_body(self, problem: Problem, request_id: str) -> JsonObject:
        general = "api_error" if problem.status >= 500 else "invalid_request_error"
        error = {
            "type": _ERROR_TYPES.get(problem.status, general),
            "message": problem.message,
            "code": problem.code,
            "reasons": problem.reasons,
        }
        return {"type": "error", "error": error, "request_id": request_id}

    def error_event(self, problem: Problem, request_id: str) -> bytes:
        return sse.encode(json_text.dump(self.error_body(problem, request_id)), "error")


def _move_cache_breakpoints(tools: list[JsonObject], hidden: Container[str]) -> None:
    """One on a hidden tool goes to the tool before it, or the prompt would no longer be cached."""
    last_kept: JsonObject = {}
    for tool in tools:
        if _tool_name(tool) not in hidden:
            last_kept = tool
        elif tool.get("cache_control"):
            last_kept.setdefault("cache_control", tool["cache_control"])


def _model(parent: JsonObject) -> str:
    reject_case_variants(parent, _TOOL_KEYS)
    return name_at(parent, "model", "the request")


def _fallback_models(body: JsonObject) -> list[str]:
    if body.get("fallbacks") == "default":
        return ["*"]  # The provider chooses, so only a grant of every model covers it.
    return [_model(fallback) for fallback in objects_at(body, "fallbacks")]


def _server_name(server: JsonObject) -> str:
    reject_case_variants(server, _TOOL_KEYS)
    return "mcp." + name_at(server, "name", "each MCP server")


def _tool_name(tool: JsonObject) -> str:
    reject_case_variants(tool, _TOOL_KEYS)
    kind = text_at(tool, "type")
    if kind == "mcp_toolset":
        return "mcp." + name_at(tool, "mcp_server_name", "an MCP toolset")
    if toolset := _TOOLSET.fullmatch(kind):
        return toolset[1]
    return name_at(tool, "name", "each tool")


def _blocks(parent: JsonObject, key: str) -> list[JsonObject]:
    return [] if isinstance(parent.get(key), str) else objects_at(parent, key)


def _read_conversation(body: JsonObject) -> tuple[History, list[JsonObject]]:
    """The history, and the tools that are defined inside it."""
    history = History()
    blocks = list(_blocks(body, "system"))
    for message in objects_at(body, "messages"):
        reject_case_variants(message, _MESSAGE_KEYS)
        content = _blocks(message, "content")
        used = [anthropic_answer.called_tool(block) for block in content if block.get("type") in _CALL_BLOCKS]
        history.tools_used += used
        history.steps += bool(used)
        blocks += content
    defined = []
    for block in blocks:
        history.failures += block.get("is_error") is True
        for change in (block, *objects_at(block, "tool_changes")):
            reject_case_variants(change, _BLOCK_KEYS)
            if change.get("type") == "tool_addition":
                added = object_at(change, "tool")
                reject_case_variants(added, _TOOL_KEYS)
                if definition := object_at(added, "definition"):
                    defined.append(definition)
    return history, defined

"""Finds the calls, the results and the tools inside the conversation of a Messages request."""

import hashlib
import re
from collections.abc import Iterator
from typing import NamedTuple

from adapters.formats.anthropic_messages import response
from adapters.formats.contract import History, reads_as_failure
from adapters.formats.places import Content, ToolResult, texts_at
from adapters.json_text import JsonObject, object_at, objects_at, reject_case_variants, text_at

_MESSAGE_KEYS = frozenset({"role", "content"})
_BLOCK_KEYS = frozenset({"type", "name", "is_error", "tool", "tool_changes"})
TOOL_KEYS = frozenset({"type", "name", "model", "mcp_server_name", "definition", "max_tokens"})
_NOT_IN_AN_ID = re.compile(r"[^A-Za-z0-9_-]")
_CALL_BLOCKS = ("tool_use", *response.HOSTED_CALLS)


class Turns(NamedTuple):
    """The history, the tools and the content blocks of one conversation."""

    history: History
    tools: list[JsonObject]
    """The tools that are defined inside the conversation."""
    blocks: list[JsonObject]


def blocks_at(parent: JsonObject, key: str) -> list[JsonObject]:
    """Returns the content blocks under `key`, of which a plain string has none."""
    return [] if isinstance(parent.get(key), str) else objects_at(parent, key)


def _is_failure(block: JsonObject) -> bool:
    if block.get("is_error") is not None or block.get("type") != "tool_result":
        return block.get("is_error") is True
    return block.get("status") == "failed" or reads_as_failure(block.get("content"))


def _texts_of(result: JsonObject) -> list[Content]:
    """Returns a result's own texts, and those of the search results and the documents in it."""
    texts = texts_at(result, "content")
    for block in objects_at(result, "content") if isinstance(result.get("content"), list) else ():
        if block.get("type") == "search_result":
            texts += texts_at(block, "content")
        elif block.get("type") == "document":
            source = object_at(block, "source")
            texts += texts_at(source, "data" if source.get("type") == "text" else "content")
    return texts


def read(body: JsonObject) -> Turns:
    history = History()
    blocks = list(blocks_at(body, "system"))
    for message in objects_at(body, "messages"):
        reject_case_variants(message, _MESSAGE_KEYS)
        content = blocks_at(message, "content")
        calls = [block for block in content if block.get("type") in _CALL_BLOCKS]
        history.note_author(is_model=message.get("role") == "assistant")
        if calls:
            history.begin_step()
        for block in calls:
            history.note_call(response.called_tool(block), block.get("id"), block.get("input"))
        for block in filter(_is_failure, content):
            history.note_failure(block.get("tool_use_id"), block.get("content"))
        history.turns += message.get("role") == "assistant"
        blocks += content
    defined = []
    for block in blocks:
        for change in (block, *objects_at(block, "tool_changes")):
            reject_case_variants(change, _BLOCK_KEYS)
            if change.get("type") == "tool_addition":
                added = object_at(change, "tool")
                reject_case_variants(added, TOOL_KEYS)
                if definition := object_at(added, "definition"):
                    defined.append(definition)
    return Turns(history, defined, blocks)


def results_in(body: JsonObject) -> Iterator[ToolResult]:
    names: dict[str, str] = {}
    for block in read(body).blocks:
        if block.get("type") in _CALL_BLOCKS:
            names[str(block.get("id"))] = response.called_tool(block)
            if block["type"] == "mcp_tool_use":  # It is granted by its server.
                yield ToolResult(f"mcp.{text_at(block, 'server_name')}", [])
        elif block.get("type") == "tool_result":
            yield ToolResult(names.get(str(block.get("tool_use_id")), ""), _texts_of(block))


def acceptable_id(call_id: str) -> str:
    """Returns a call's id in a form that Anthropic takes. Other servers put dots and colons in one."""
    plain = _NOT_IN_AN_ID.sub("_", call_id)
    if plain == call_id:
        return call_id
    return f"{plain}_{hashlib.sha256(call_id.encode(errors='surrogatepass')).hexdigest()[:16]}"

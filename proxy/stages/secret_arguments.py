"""Keeps a tool's secrets out of what is written down about a call: its arguments, its result and messages."""

from collections.abc import Iterator
from typing import Any

from adapters import json_text
from adapters.formats.contract import MAX_NAME_LENGTH
from adapters.json_text import JsonObject
from proxy.call import Call, ModelExchange, ToolUse
from proxy.detection import sensitive
from proxy.detection.scrubber import REDACTED
from proxy.errors import ProxyError
from proxy.policy.inputs import Action
from proxy.tools import secret_members
from proxy.tools.catalog import Tool
from proxy.tools.secret_members import Marks

_MAX_SEARCHED = 128 * 1024
"""Bytes of arguments. Searching more for what a message quotes of them would hold up other calls."""
_NOT_RECORDED = "The message is not recorded, since it may quote the arguments."
_NAMING_ARGUMENTS = ("INVALID_ARGUMENTS", "BAD_REQUEST")
_SCHEMA_KEYS = ("parameters", "input_schema", "parametersJsonSchema", "parameters_json_schema")


def marks_of(call: Call, tool: Tool) -> Marks:
    """Returns the secret names by the descriptor, an MCP server's listing, and what a model was offered."""
    marks = call.runtime.catalog.marks_of(tool)
    return marks.with_secret(_offered_marks(call, call.model).get(tool.key, [])) if call.model else marks


def marks_with_result(call: Call, tool: Tool) -> Marks:
    """Returns the names that are secret in the tool's arguments or in its result."""
    own, result = marks_of(call, tool), tool.result_marks
    return Marks(own.secret | result.secret, own.harmless | result.harmless)


def recorded_result(call: Call, use: ToolUse, data: Any) -> Any:
    """Returns the result without its own secrets and those of the arguments that it repeats."""
    if _is_too_large(use.arguments):
        return REDACTED
    return sensitive.for_record(data, *marks_with_result(call, use.tool), arguments=use.arguments)


def recorded_message(call: Call, message: str, code: str, action: Action | None) -> str:
    """Returns a refusal's or a rule's message without what it may not repeat of the action's arguments."""
    if action is None or action.tool is None:
        return sensitive.without_query_secrets(message)
    is_minimal, given = action.tool.settings.audit == "minimal", (action.details or {}).get("arguments")
    if (is_minimal and code in _NAMING_ARGUMENTS) or (given and _is_too_large(given)):
        return _NOT_RECORDED
    if is_minimal:
        unknown = (name for name in _names_in(given) if name not in action.tool.properties)
        return sensitive.without_texts(message, {*sensitive.texts_in(given), *unknown})
    return sensitive.unquote(message, given, *marks_of(call, action.tool)) if given else message


def recorded_refusal(call: Call, refusal: ProxyError) -> str:
    """Returns the message with which the call ended, as it may be recorded."""
    if use := call.use:
        action = Action.of_tool(use.tool, "execute", use.arguments if call.judged else None)
        return recorded_message(call, refusal.own_words, refusal.code, action)
    # A body that cannot be read may be refused for one of its names before its tool is known.
    is_to_a_tool = call.mcp is not None or call.own_door in ("tools", "resume")
    quotes_a_name = is_to_a_tool and refusal.code in _NAMING_ARGUMENTS and " key " in refusal.own_words
    if quotes_a_name and any(each.settings.audit == "minimal" for each in call.runtime.catalog.declared):
        return _NOT_RECORDED
    return recorded_message(
        call, refusal.own_words, refusal.code, call.judged.action if call.judged else None
    )


def _is_too_large(arguments: JsonObject) -> bool:
    return len(json_text.dump_plain(arguments)) > _MAX_SEARCHED


def _names_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _names_in(each)


def _offered_marks(call: Call, model: ModelExchange) -> dict[str, list[str]]:
    """A tool that the product runs itself may have no schema but the one in the model's request."""
    if model.secret_names is None:
        model.secret_names = {}
        if model.request.tools and secret_members.may_have_marks(model.source):
            for name, schema in _definitions_in(json_text.parse_object(model.source).get("tools")):
                key = call.runtime.catalog.named(name[:MAX_NAME_LENGTH]).key
                model.secret_names.setdefault(key, []).extend(secret_members.marks_in(schema, {}).secret)
    return model.secret_names


def _definitions_in(tools: Any) -> Iterator[tuple[str, JsonObject]]:
    """Yields each tool's name and schema. Every API puts the two side by side, at some depth."""
    if isinstance(tools, dict):
        schemas = [each for key in _SCHEMA_KEYS if isinstance(each := tools.get(key), dict)]
        if schemas and isinstance(name := tools.get("name"), str):
            yield name, schemas[0]
            return
    for each in tools.values() if isinstance(tools, dict) else tools if isinstance(tools, list) else ():
        yield from _definitions_in(each)

"""Keeps a tool's secrets out of the arguments, the result and the messages that are recorded for a call."""

from collections.abc import Iterable, Iterator
from typing import Any

from adapters import json_text
from adapters.formats.contract import MAX_NAME_LENGTH
from adapters.json_text import JsonObject
from proxy.core.flow import Flow
from proxy.core.ingress import ToolIngress
from proxy.core.request import ModelRequest, ToolRequest
from proxy.detection import sensitive
from proxy.detection.fields import FieldRule, Fields
from proxy.detection.scrubber import REDACTED
from proxy.errors import ProxyError
from proxy.policy.inputs import Action
from proxy.tools import secret_members
from proxy.tools.catalog import Tool
from proxy.tools.secret_members import Marks

_MAX_SEARCHED = 128 * 1024
"""The most bytes of arguments that are searched for a message's quotes. More would delay other requests."""
_NOT_RECORDED = "The message is not recorded, since it may quote the arguments."
_NAMING_ARGUMENTS = ("INVALID_ARGUMENTS", "BAD_REQUEST")


def marks_of(flow: Flow, tool: Tool) -> Marks:
    """Returns the names that the tool's descriptor, MCP listing or offered schema marks as secret."""
    marks, request = flow.plan.catalog.marks_of(tool), flow.request
    if not isinstance(request, ModelRequest):
        return marks
    return marks.with_secret(_offered_secrets(flow, request).get(tool.key, []))


def marks_with_result(flow: Flow, tool: Tool) -> Marks:
    """Returns the names that are secret in the tool's arguments or in its result."""
    own, result = marks_of(flow, tool), tool.result_marks
    return Marks(own.secret | result.secret, own.harmless | result.harmless)


def recorded_result(flow: Flow, request: ToolRequest, data: Any) -> Any:
    """Returns the result without its own secrets and those of the arguments that it repeats."""
    if _is_too_large(request.arguments):
        return REDACTED
    return sensitive.for_record(data, *marks_with_result(flow, request.tool), arguments=request.arguments)


def recorded_history(flow: Flow, history: Iterable[JsonObject]) -> list[JsonObject]:
    """Returns a history in which each remembered value is hidden as it is in its own call's record."""
    return [
        _recorded_call(flow, each) if "arguments" in each or "result" in each else each for each in history
    ]


def masked_members(
    flow: Flow, tool: Tool, remembered: JsonObject, whole: list[Any], fields: Iterable[FieldRule] = ()
) -> JsonObject:
    """Returns those of a call's remembered members that hold a secret, as a record may show them.

    A later record cannot work this out, since it has neither the `whole` call nor that call's decision.
    """
    marks, searched = marks_with_result(flow, tool), [each for each in whole if not _is_too_large(each)]
    shown = {name: remembered[name] for name in ("arguments", "result") if name in remembered}
    if "result" in shown:
        # A hidden field is masked, so that a replay sees that it was there.
        rules = [FieldRule(each.path, "mask") for each in fields]
        shown["result"] = without_fields(tool, shown["result"], rules)
    shown = {name: sensitive.for_record(each, *marks, arguments=searched) for name, each in shown.items()}
    return {name: each for name, each in shown.items() if each != remembered[name]}


def _recorded_call(flow: Flow, call: JsonObject) -> JsonObject:
    versions = flow.plan.catalog.versions_of(call["tool"])
    # The descriptor is the only thing that says what is secret, so nothing is recorded once it has gone.
    if not versions or any(each.settings.audit == "minimal" for each in versions):
        return call | {member: REDACTED for member in ("arguments", "result") if member in call}
    for tool in versions:  # A history does not say which version was called.
        call = _without_secrets_of(flow, tool, call)
    return call


def _without_secrets_of(flow: Flow, tool: Tool, call: JsonObject) -> JsonObject:
    shown, given, marks = dict(call), call.get("arguments"), marks_with_result(flow, tool)
    if given is not None:
        shown["arguments"] = sensitive.for_record(given, *marks)
    if "result" in call:
        shown["result"] = sensitive.for_record(without_fields(tool, call["result"]), *marks, arguments=given)
    return shown


def without_fields(tool: Tool, data: Any, more: Iterable[FieldRule] = ()) -> Any:
    """Returns a result's data without its protected fields, whose paths begin outside the envelope."""
    if not (rules := [*(FieldRule(path, "mask") for path in tool.settings.result_fields), *more]):
        return data
    envelope = tool.shape.data.split(".") if tool.shape and tool.shape.data else []
    for name in reversed(envelope):
        data = {name: data}
    data = Fields(rules, set()).without(data)
    for name in envelope:
        data = data.get(name) if isinstance(data, dict) else data
    return data


def without_remembered_secrets(flow: Flow, message: str) -> str:
    """Returns a rule's message without the values of the history that a record would hide."""
    hidden: set[str] = set()
    for call, masked in zip(flow.facts.history, flow.facts.masked_history, strict=True):
        values = [call.get("arguments"), call.get("result")]
        if quoted := {each for each in sensitive.texts_in(values) if _may_quote(message, each)}:
            hidden |= quoted.difference(sensitive.texts_in(_recorded_call(flow, masked)))
    return sensitive.without_texts(message, hidden) if hidden else message


def _may_quote(message: str, text: str) -> bool:
    return text in message or json_text.dump_plain(text)[1:-1].decode() in message


def recorded_message(flow: Flow, message: str, code: str, action: Action | None) -> str:
    """Returns an error's or a rule's message without the secrets of this call and of earlier ones."""
    message = without_remembered_secrets(flow, message)
    if action is None or action.tool is None:
        return sensitive.without_query_secrets(message)
    is_minimal, given = action.tool.settings.audit == "minimal", (action.details or {}).get("arguments")
    if (is_minimal and code in _NAMING_ARGUMENTS) or (given and _is_too_large(given)):
        return _NOT_RECORDED
    if is_minimal:
        if given and (named := (action.details or {}).get("memory")):  # The record has these anyway.
            given = {name: each for name, each in given.items() if name not in named}
        unknown = (name for name in _names_in(given) if name not in action.tool.properties)
        return sensitive.without_texts(message, {*sensitive.texts_in(given), *unknown})
    return sensitive.unquote(message, given, *marks_of(flow, action.tool)) if given else message


def recorded_error(flow: Flow, error: ProxyError) -> str:
    """Returns the message with which the request ended, as it may be recorded."""
    evaluation, request, route = flow.decisions.evaluation, flow.request, flow.route
    if tool := flow.tool:
        given = request.arguments if evaluation and isinstance(request, ToolRequest) else None
        return recorded_message(flow, error.own_words, error.code, Action.of_tool(tool, "execute", given))
    # A body that cannot be read may be refused for one of its names before its tool is known.
    is_to_a_tool = route.mcp is not None or (route.endpoint and isinstance(flow.ingress, ToolIngress))
    quotes_a_name = is_to_a_tool and error.code in _NAMING_ARGUMENTS and " key " in error.own_words
    if quotes_a_name and any(each.settings.audit == "minimal" for each in flow.plan.catalog.declared):
        return _NOT_RECORDED
    return recorded_message(flow, error.own_words, error.code, evaluation.action if evaluation else None)


def _is_too_large(arguments: JsonObject) -> bool:
    return len(json_text.dump_plain(arguments)) > _MAX_SEARCHED


def _names_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _names_in(each)


class _OfferedSecrets(dict[str, list[str]]):
    """For each tool, the arguments that its schema in a model request marks as secret."""


def _offered_secrets(flow: Flow, request: ModelRequest) -> _OfferedSecrets:
    """Returns the secrets marked in the request's schemas. A product's own tool may have no other."""
    if (found := flow.state.get(_OfferedSecrets)) is None:
        found = flow.state[_OfferedSecrets]
        if request.summary.tools and secret_members.may_have_marks(request.source):
            for name, definition in request.format.tool_schemas(json_text.parse_object(request.source)):
                key = flow.plan.catalog.named(name[:MAX_NAME_LENGTH]).key
                found.setdefault(key, []).extend(secret_members.marks_in(definition, {}).secret)
    return found

"""Edits a tool's arguments: placeholders are restored before they are authorized, and values hidden after."""

from dataclasses import replace
from functools import partial
from typing import Any

from multidict import CIMultiDict

from adapters import json_text
from adapters.errors import Malformed
from adapters.json_text import JsonObject
from adapters.mcp.messages import Message
from adapters.tools import form_fields, http_arguments
from adapters.tools.http_requests import HttpRequest
from proxy.core.attempt import Attempt, ToolAttempt
from proxy.core.flow import Flow
from proxy.core.ports import ToolCallProposal
from proxy.core.request import ToolRequest
from proxy.detection.editor import ActionsByKind, Editor
from proxy.detection.values import edit_value
from proxy.errors import ProxyError
from proxy.features.redaction.editors import Editors
from proxy.features.redaction.scanning import kinds_in
from proxy.forwarding.mcp.actions import rewritten
from proxy.forwarding.tools.requests import as_it_came, build_http_request
from proxy.reporting.scrubbing import known_value_detectors
from proxy.threads.offload import run_in_thread
from proxy.tools import arguments
from proxy.tools.catalog import Tool

_OF_THE_OLD_BODY = ("content-", "digest", "repr-digest")


def with_original_types(tool: Tool, proposed: Any, restored: Any) -> Any:
    """Returns restored arguments in the tool's types, since even a number's placeholder is text."""
    if restored == proposed or not tool.settings.parameters:
        return restored
    given = arguments.from_model(restored)
    typed = _typed(arguments.from_model(proposed), given, tool.parameters)
    return restored if typed == given else _spelt_like(proposed, typed)


def _typed(before: Any, after: Any, expected: Any) -> Any:
    if before == after or not isinstance(expected, dict):
        return after
    if isinstance(after, list):
        return [_typed(*pair, expected.get("items")) for pair in zip(before, after, strict=True)]
    if isinstance(after, dict):
        properties = expected.get("properties") or {}
        return {
            name: _typed(before.get(name, each), each, properties.get(name)) for name, each in after.items()
        }
    return form_fields.typed(after, expected)


def _spelt_like(proposed: Any, given: JsonObject) -> Any:
    return json_text.dump(given).decode() if isinstance(proposed, str) else given


async def _editor_for(editors: Editors, actions: ActionsByKind) -> Editor:
    editor, values = await editors.outgoing("tool_arguments", actions), editors.flow.facts.known_values
    editor.known = await run_in_thread(sum(map(len, values)), partial(known_value_detectors, values, actions))
    return editor


async def _redacted(editor: Editor, tool: Tool, given: JsonObject) -> JsonObject:
    """Returns the redacted arguments, or the same object. Bound ones identify the caller, so they stay."""
    bound = tool.settings.bind
    free = {name: each for name, each in given.items() if name not in bound}
    edited = await run_in_thread(len(json_text.dump(free)), lambda: edit_value(free, editor))
    return given if edited == free else {name: given[name] for name in bound if name in given} | edited


async def arguments_for_product(editors: Editors, call: ToolCallProposal) -> Any:
    """Redacts the arguments of a tool that the product runs itself, since that call passes no endpoint."""
    actions = call.evaluation.decision.redaction_actions.get("tool_arguments")
    if call.tool.server or not actions:
        return call.as_written
    redacted = await _redacted(await _editor_for(editors, actions), call.tool, call.arguments)
    return call.as_written if redacted is call.arguments else _spelt_like(call.as_written, redacted)


async def recall_placeholders(editors: Editors, request: ToolRequest) -> None:
    actions = editors.attempt.permit.redaction_actions.get("tool_arguments", {})
    if replaced := {kind: each for kind, each in actions.items() if each == "replace"}:
        await _redacted((await _editor_for(editors, replaced)).uncounted(), request.tool, request.arguments)


async def protect_arguments(editors: Editors) -> None:
    """Rebuilds the request for a tool or an MCP server, if values in it must be hidden."""
    flow, attempt, _ = editors
    call = attempt if isinstance(attempt, ToolAttempt) else None
    proxied = flow.route.mcp if flow.route.upstream else None
    if not ((actions := attempt.permit.redaction_actions.get("tool_arguments")) and (call or proxied)):
        return
    if call:
        await _require_nothing_barred_in_bound(editors, call)
    editor = await _editor_for(editors, actions)
    if call:
        call.arguments = await _redacted(editor, call.request.tool, call.arguments)
        if call.arguments is not call.request.arguments and call.request.tool.settings.request:
            call.http = _http_request(flow, call.request, call.arguments)
    if proxied:
        await run_in_thread(
            len(json_text.dump(proxied.message.body)),
            partial(_edit_message, flow, attempt, proxied.message, editor),
        )


async def _require_nothing_barred_in_bound(editors: Editors, call: ToolAttempt) -> None:
    """Refuses a barred value in a bound argument, since policy assumed that all such values are hidden."""
    barred = call.server.settings.barred
    bound = {name: each for name, each in call.arguments.items() if name in call.request.tool.settings.bind}
    for kind in await kinds_in(editors.flow, editors.detectors, bound) if barred and bound else ():
        if kind in barred:
            message = (
                f"A bound parameter holds a value of the kind '{kind}', which its upstream is barred from."
            )
            raise ProxyError.denied("action", "BARRED_CONTENT", message)


def _http_request(flow: Flow, request: ToolRequest, sent: JsonObject) -> HttpRequest:
    """Returns the tool's HTTP request with other arguments, each where the caller had put it."""
    tool, before = request.tool, request.http or as_it_came(flow, request)
    content_type = next((value for name, value in before.headers if name.lower() == "content-type"), "")
    is_form = http_arguments.is_form(before.body, content_type) if before.body else tool.layout.is_form
    in_query = [*tool.layout.query, *http_arguments.read_form(before.query, tool.properties)]
    try:
        built = build_http_request(request, tool.layout._replace(is_form=is_form, query=in_query), sent)
    except Malformed as error:
        raise arguments.invalid(tool, error) from None
    replaced = {name.lower().replace("_", "-") for name in tool.settings.headers}
    kept = [
        (name, value)
        for name, value in before.headers
        if name.lower().replace("_", "-") not in replaced and not name.lower().startswith(_OF_THE_OLD_BODY)
    ]
    return built._replace(method=before.method, headers=kept + built.headers)


def _edit_message(flow: Flow, attempt: Attempt, original: Message, editor: Editor) -> None:
    """Edits a copy of the message, since the message as it came says which calls are the same."""
    message = replace(original, body=json_text.parse_object(json_text.dump(original.body)))
    for each in message.contents(with_arguments=flow.tool is None):
        each.owner[each.key] = edit_value(each.value, editor)
    if isinstance(attempt, ToolAttempt) and attempt.arguments is not attempt.request.arguments:
        message.params["arguments"] = attempt.arguments
    if message.body != original.body:
        kept = CIMultiDict(
            (name, value)
            for name, value in attempt.headers.items()
            if not name.lower().startswith("mcp-param-")
        )
        attempt.body, attempt.headers = rewritten(flow, message, kept, flow.tool)

"""Edits a tool's arguments: restored before they are authorized, and treated after."""

from dataclasses import replace
from functools import partial
from typing import Any

from adapters import http_arguments, http_requests, json_text
from adapters.errors import Malformed
from adapters.json_text import JsonObject
from proxy.call import Call, McpExchange, ToolUse
from proxy.detection.editor import Editor, Treatments
from proxy.detection.values import edit_value
from proxy.errors import ProxyError
from proxy.stages.data import editors, screen
from proxy.stages.tools import prepare, stored
from proxy.threads.offload import run_in_thread
from proxy.tools import arguments
from proxy.tools.catalog import Tool

_OF_THE_OLD_BODY = ("content-", "digest", "repr-digest")


def restored(call: Call, tool: Tool, proposed: Any) -> Any:
    """JSON text stays as the model spelt it."""
    edited = editors.restored(call, proposed)
    if edited == proposed or not tool.settings.parameters:
        return edited
    given = arguments.from_model(edited)
    typed = _typed(arguments.from_model(proposed), given, tool.parameters)
    return edited if typed == given else as_proposed(proposed, typed)


def _typed(before: Any, after: Any, schema: Any) -> Any:
    """A placeholder is text, though the tool may want the number."""
    if before == after or not isinstance(schema, dict):
        return after
    if isinstance(after, list):
        return [_typed(*pair, schema.get("items")) for pair in zip(before, after, strict=True)]
    if isinstance(after, dict):
        properties = schema.get("properties") or {}
        return {
            name: _typed(before.get(name, each), each, properties.get(name)) for name, each in after.items()
        }
    return http_arguments.typed(after, schema)


def as_proposed(proposed: Any, given: JsonObject) -> Any:
    return json_text.dump(given).decode() if isinstance(proposed, str) else given


async def editor_for(call: Call, treatments: Treatments) -> Editor:
    editor = await editors.outgoing(call, "tool_arguments", treatments)
    values = call.known_values
    known = await run_in_thread(sum(map(len, values)), partial(editors.known, values, treatments))
    return replace(editor, known=known)


async def treated(editor: Editor, use: ToolUse) -> JsonObject:
    """Those that are bound say whose call it is, so they stay."""
    bound = use.tool.settings.bind
    free = {name: each for name, each in use.arguments.items() if name not in bound}
    edited = await run_in_thread(len(json_text.dump(free)), lambda: edit_value(free, editor))
    return (
        use.arguments
        if edited == free
        else {name: use.arguments[name] for name in bound if name in use.arguments} | edited
    )


async def recall_placeholders(call: Call, use: ToolUse) -> None:
    """For a result that was stored, and so has the placeholders of an earlier attempt."""
    treatments = call.treatments.get("tool_arguments", {})
    if replaced := {kind: each for kind, each in treatments.items() if each == "replace"}:
        await treated((await editor_for(call, replaced)).uncounted(), use)


async def _require_nothing_barred_in_bound(call: Call, use: ToolUse) -> None:
    """Policy has counted on every value of a treated kind being taken out."""
    barred = call.upstream.settings.barred
    bound = {name: each for name, each in use.arguments.items() if name in use.tool.settings.bind}
    for kind in await screen.kinds_in(call, bound) if barred and bound else ():
        if kind in barred:
            message = (
                f"A bound parameter holds a value of the kind '{kind}', which its upstream is barred from."
            )
            raise ProxyError.denied("action", "BARRED_CONTENT", message)


async def protect(call: Call) -> None:
    """Makes the request for the tool anew, if its arguments must change."""
    treatments, use, mcp = call.treatments.get("tool_arguments"), call.use, call.mcp
    if not treatments or (use is None and not call.is_proxied_mcp):
        return
    if use:
        await _require_nothing_barred_in_bound(call, use)
    editor = await editor_for(call, treatments)
    if use and (sent := await treated(editor, use)) is not use.arguments:
        use.sent_arguments = sent
        if use.tool.settings.request:
            use.request = _request(call, use, sent)
    if mcp and call.is_proxied_mcp:
        await run_in_thread(len(json_text.dump(mcp.message.body)), partial(_edit_message, call, mcp, editor))


def _request(call: Call, use: ToolUse, sent: JsonObject) -> http_requests.HttpRequest:
    before = use.request or stored.as_it_came(call)
    content_type = next((value for name, value in before.headers if name.lower() == "content-type"), "")
    is_form = http_arguments.is_form(before.body, content_type) if before.body else use.tool.layout.is_form
    in_query = [*use.tool.layout.query, *http_arguments.read_form(before.query, use.tool.properties)]
    try:
        built = prepare.built(call, use.tool, use.tool.layout._replace(is_form=is_form, query=in_query), sent)
    except Malformed as error:
        raise arguments.invalid(use.tool, error) from None
    replaced = {name.lower().replace("_", "-") for name in use.tool.settings.headers}
    kept = [
        (name, value)
        for name, value in before.headers
        if name.lower().replace("_", "-") not in replaced and not name.lower().startswith(_OF_THE_OLD_BODY)
    ]
    return built._replace(method=before.method, headers=kept + built.headers)


def _edit_message(call: Call, mcp: McpExchange, editor: Editor) -> None:
    """A copy, since the message as it came says which calls are the same."""
    message, use = (
        replace(mcp.message, body=json_text.parse_object(json_text.dump(mcp.message.body))),
        call.use,
    )
    for each in message.contents(with_arguments=use is None):
        each.owner[each.key] = edit_value(each.value, editor)
    if use and use.sent_arguments is not None:
        message.params["arguments"] = use.sent_arguments
    if message.body != mcp.message.body:
        headers = call.headers.end_to_end
        for name in [name for name in headers if name.lower().startswith("mcp-param-")]:
            headers.popall(name, None)
        prepare.send_instead(call, mcp, message)

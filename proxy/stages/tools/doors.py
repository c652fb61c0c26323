"""Reads a call to a tool at a transparent mount, and the requests of the tool API."""

import re

from adapters import http_arguments, json_text
from adapters.errors import Malformed
from adapters.formats.contract import name_at
from adapters.json_text import JsonObject
from proxy.call import Call, ToolUse
from proxy.config.tool_checks import PAGE_ARGUMENT
from proxy.errors import ProxyError
from proxy.policy.inputs import Action
from proxy.tools import arguments
from proxy.tools.catalog import Tool

DISCOVERY = {"permission": "read_only", "discovery": True}
_KEY = re.compile(r"[ -~]{1,255}")
_ROUTES = {("GET", "tools", False), ("POST", "tools", True), ("GET", "approvals", True)}
_ROUTES |= {("GET", "resume", True), ("POST", "resume", True)}


def at_mount(call: Call, tool: Tool, path_values: dict[str, str], body: bytes) -> None:
    headers, texts = call.headers.end_to_end, path_values
    for header, name in tool.settings.headers.items():
        # CGI and its heirs read X_Tenant as X-Tenant.
        spelling = header.lower().replace("_", "-")
        for value in [value for key, value in headers.items() if key.lower().replace("_", "-") == spelling]:
            if texts.setdefault(name, value) != value:
                raise Malformed(f"the request has two values for the argument {json_text.quote(name)}")
    call.use = use = ToolUse(tool, {})  # Already, so that a refusal's record does not show the path.
    use.arguments = http_arguments.gather(
        texts,
        call.target.query,
        body,
        headers.get("Content-Type", ""),
        tool.properties,
        tool.settings.body,
        tool.parameters.get("$defs"),
        # Few clients give a DELETE a body. Stripe's SDKs use the query, where its document says form.
        form_may_be_in_query=call.method == "DELETE" and tool.settings.encoding == "form",
    )
    begin(call, use)


def at_tool_api(call: Call, body: bytes) -> None:
    name = call.target.decoded_path[1:]
    if (call.method, call.own_door, bool(name)) not in _ROUTES:
        routes = "GET /tools, POST /tools/<name>, GET /approvals/<id>, and GET or POST /resume/<id>"
        raise ProxyError("NOT_FOUND", f"The tool API has {routes}.")
    if call.method == "POST" and call.target.query:
        raise Malformed("a tool's arguments go in the JSON body, not in the query")
    call.action = own_action(call)
    if call.method == "POST" and call.own_door == "tools":
        by_name(call, name_at({"name": name}, "name", "a call"), given_in(body))
    else:
        call.body = body


def given_in(body: bytes) -> JsonObject:
    return json_text.parse_object(body) if body.strip() else {}


def by_name(call: Call, name: str, given: JsonObject) -> None:
    use = ToolUse(call.tool_named(name), given)
    use.page_token = given.pop(PAGE_ARGUMENT, None)
    use.called_as = name if call.runtime.catalog.may_list(name) else None
    begin(call, use)


def begin(call: Call, use: ToolUse) -> None:
    call.use = use
    arguments.require_one_reading(use.tool, use.arguments, call.runtime.engine.argument_paths)
    use.key = key_of(call)
    aim(call, use)


def key_of(call: Call) -> str | None:
    keys = call.headers.end_to_end.getall("Idempotency-Key", None)
    if keys and (len(set(keys)) > 1 or not _KEY.fullmatch(keys[0])):
        raise Malformed("send one Idempotency-Key, of 1 to 255 ASCII characters")
    return keys[0] if keys else None


def aim(call: Call, use: ToolUse) -> None:
    call.action = Action.of_tool(use.tool, "execute", use.arguments, use.findings)
    if name := use.tool.settings.upstream:
        call.upstream, call.upstream_name = call.runtime.upstreams[name], name


def own_action(call: Call) -> Action:
    """For what Sidegate answers itself. Whatever it shows of a tool is judged on its own."""
    details = {"upstream_kind": "sidegate", "method": call.method, "descriptor": DISCOVERY}
    return Action("request", f"sidegate.{call.own_door}", None, details)

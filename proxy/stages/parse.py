"""Reads the request as the action that it is. The route decides how, never the Content-Type."""

from urllib.parse import parse_qsl

from adapters import content_coding, http_arguments, json_text
from adapters.errors import Malformed
from adapters.formats.base import WireFormat
from proxy.call import Call, ModelExchange
from proxy.policy.inputs import Action
from proxy.refusals import Refusal
from proxy.tools import arguments
from proxy.tools.catalog import Tool
from proxy.transport import caller_side


async def parse(call: Call) -> None:
    upstream, method, path = call.upstream, call.request.method, call.target.decoded_path
    if method == "POST" and (wire_format := upstream.formats.get(path)):
        _parse_model_call(call, wire_format, await _inspectable_body(call))
    elif match := upstream.routes.match(method, path):
        call.tool = match[0]
        _parse_tool_call(call, *match, await _inspectable_body(call))
    else:
        call.action = _passthrough(call, method, path)
        call.body = await caller_side.read_body(call.request, call.runtime.config.bounds.body)
    call.is_parsed = True


async def _inspectable_body(call: Call) -> bytes:
    limit = call.runtime.config.bounds.body
    call.body = await caller_side.read_body(call.request, limit)
    return content_coding.decode(call.body, call.request.headers.get("Content-Encoding", ""), limit)


def _parse_model_call(call: Call, wire_format: WireFormat, body: bytes) -> None:
    if call.target.query and any(name.lower() == "model" for name, _ in parse_qsl(call.target.query)):
        raise Malformed("the model belongs in the body, not in the query")
    document = json_text.parse_object(body)
    call.model = ModelExchange(wire_format, document, wire_format.read_request(document))
    call.action = Action("model", call.model.request.models[0], call.upstream.name)


def _parse_tool_call(call: Call, tool: Tool, path_values: dict[str, str], body: bytes) -> None:
    schema = tool.settings.parameters
    content_type = call.request.headers.get("Content-Type", "")
    given = http_arguments.gather(
        path_values, call.target.query, body, content_type, schema.get("properties", {})
    )
    arguments.check_spelling(given, schema, call.runtime.engine.argument_paths)
    call.action = Action.of_tool(tool, "execute", given)


def _passthrough(call: Call, method: str, path: str) -> Action:
    upstream = call.upstream
    if method == "POST" and path.lower().rstrip("/") in upstream.formats:
        raise Malformed(
            f"the provider might read this path as {path.lower().rstrip('/')}; write it exactly so"
        )
    if "websocket" in call.request.headers.get("Upgrade", "").lower():
        raise Refusal("DENIED", "WebSockets cannot be inspected, and `passthrough` does not relay them.")
    if not any(_covers(pattern, path) for pattern in upstream.settings.passthrough):
        what = "Sidegate cannot inspect" if upstream.formats else "No tool's `request` matches"
        raise Refusal(
            "DENIED",
            f"{what} {method} {json_text.quote(path)} on the upstream '{upstream.name}'. "
            "An operator can open the path, uninspected, in that upstream's `passthrough` list.",
            reasons=[{"part": "action", "code": "UNMATCHED_REQUEST", "message": f"{what} this request."}],
        )
    details = {
        "upstream_kind": upstream.settings.kind,
        "method": method,
        "path": path,
        "descriptor": {"permission": "read_only" if method in ("GET", "HEAD", "OPTIONS") else "execution"},
    }
    return Action("request", f"{upstream.name}.passthrough", upstream.name, details)


def _covers(pattern: str, path: str) -> bool:
    return path.startswith(pattern[:-1]) if pattern.endswith("*") else path == pattern

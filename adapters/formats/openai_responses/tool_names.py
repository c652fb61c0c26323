"""Finds the names of tools in Responses, wherever they are declared, chosen or called."""

from collections.abc import Container, Iterator

from adapters.errors import Malformed
from adapters.formats.contract import ProposedToolCall, name_at
from adapters.formats.places import ToolResult, texts_at
from adapters.json_text import JsonObject, object_at, objects_at, reject_case_variants, text_at

_KEYS = frozenset(
    {"type", "name", "namespace", "server_label", "model", "tools", "definition", "reference"}
    | {"add", "replace", "function", "svg", "environment", "execution"}
)
_FAMILIES = ("web_search", "computer")
_CLIENT_CALLS = {
    "computer_call": "computer",
    "shell_call": "shell",
    "local_shell_call": "local_shell",
    "apply_patch_call": "apply_patch",
    "tool_search_call": "tool_search",
    "video_read_call": "video_read",
    "video_metadata_call": "video_read",
}
_ALWAYS_RUN_BY_PRODUCT = (
    None,
    "function",
    "custom",
    "computer",
    "computer_use_preview",
    "local_shell",
    "apply_patch",
)
_NOT_ARGUMENTS = ("id", "call_id", "type", "status")


def items_in(body: JsonObject) -> list[JsonObject]:
    """Returns the request's input items, of which a plain string has none."""
    return [] if isinstance(body.get("input"), str) else objects_at(body, "input")


def _lists(body: JsonObject) -> Iterator[tuple[JsonObject, str]]:
    """Yields each list of tools, as its owner and its key there."""
    yield body, "tools"
    for item in items_in(body):
        if isinstance(update := item.get("tools"), dict):
            reject_case_variants(update, _KEYS)
            yield from ((update, key) for key in ("add", "replace", "remove"))
        elif update and item.get("type") != "mcp_list_tools":
            yield item, "tools"


def _unwrapped(entry: JsonObject) -> JsonObject:
    reject_case_variants(entry, _KEYS)
    inner = [object_at(entry, key) for key in ("definition", "reference") if entry.get(key)]
    tool = inner[0] if inner else entry
    reject_case_variants(tool, _KEYS)
    if len(inner) > 1 or (inner and "name" in entry) or "function" in tool:
        raise Malformed("each tool needs exactly one name, beside its 'type'")
    return tool


def _name(tool: JsonObject, namespace: str = "") -> str:
    """Returns a tool's name. A hosted tool goes by its type, without the date or `_preview` of a version."""
    if tool.get("type") in (None, "function", "custom"):
        return ".".join(
            filter(None, (namespace or text_at(tool, "namespace"), name_at(tool, "name", "each tool")))
        )
    kind = name_at(tool, "type", "each tool")
    if kind in ("mcp", "mcp_list_tools"):
        return "mcp." + name_at(tool, "server_label", "each MCP server")
    return next((family for family in _FAMILIES if kind.startswith(family)), kind)


def declared(body: JsonObject) -> Iterator[tuple[str, JsonObject]]:
    """Yields each tool that the request declares, after the name under which it is granted."""
    for owner, key in _lists(body):
        for tool in map(_unwrapped, objects_at(owner, key)):
            if tool.get("type") == "namespace":
                namespace = name_at(tool, "name", "a namespace")
                yield from (
                    (_name(each, namespace), each) for each in map(_unwrapped, objects_at(tool, "tools"))
                )
            else:
                yield _name(tool), tool
    yield from ((_name(item), item) for item in items_in(body) if item.get("type") == "mcp_list_tools")


def is_run_by_product(tool: JsonObject) -> bool:
    kind = tool.get("type")
    if kind == "shell":
        return object_at(tool, "environment").get("type") == "local"
    if kind in ("tool_search", "video_read"):
        return tool.get("execution") == "client"
    return kind in _ALWAYS_RUN_BY_PRODUCT


def models_of(tool: JsonObject) -> list[str]:
    """Returns the models that a tool names. An image tool names one to draw, and may name one for SVG."""
    reject_case_variants(svg := object_at(tool, "svg"), _KEYS)
    return [name_at(each, "model", "a tool") for each in (tool, svg) if each.get("model") is not None]


def containers_in(tool_or_item: JsonObject) -> list[str]:
    """Returns the ids of the provider's containers that a tool or an item names."""
    environment = tool_or_item.get("environment")
    given = [tool_or_item.get("container"), tool_or_item.get("container_id")]
    given.append(environment.get("container_id") if isinstance(environment, dict) else None)
    return [each for each in given if each and isinstance(each, str)]


def _stays(entry: JsonObject, hidden: Container[str]) -> bool:
    """Returns whether a tool is still offered, after taking the hidden members out of a namespace."""
    tool = _unwrapped(entry)
    if tool.get("type") != "namespace":
        return _name(tool) not in hidden
    if members := objects_at(tool, "tools"):
        namespace = text_at(tool, "name")
        tool["tools"] = [each for each in members if _name(_unwrapped(each), namespace) not in hidden]
        return bool(tool["tools"])
    return True


def hide(body: JsonObject, hidden: Container[str]) -> None:
    """Removes the hidden tools wherever they are declared or chosen, and leaves the request valid."""
    for owner, key in _lists(body):
        if entries := objects_at(owner, key):
            owner[key] = [entry for entry in entries if _stays(entry, hidden)]
    if items := items_in(body):
        body["input"] = [item for item in items if not _is_emptied(item, hidden)]

    choice = body.get("tool_choice")
    if not any(declared(body)):
        body.pop("tools", None)
        body.pop("tool_choice", None)
    elif isinstance(choice, dict) and choice.get("type") == "allowed_tools":
        choice["tools"] = [entry for entry in objects_at(choice, "tools") if _stays(entry, hidden)]
        body["tool_choice"] = choice if choice["tools"] else "none"
    elif isinstance(choice, dict) and not _stays(choice, hidden):
        body["tool_choice"] = "auto"


def _is_emptied(item: JsonObject, hidden: Container[str]) -> bool:
    if item.get("type") == "mcp_list_tools":
        return _name(item) in hidden
    return item.get("type") == "additional_tools" and not item.get("tools")


def proposal(item: JsonObject) -> ProposedToolCall | None:
    """Returns the call that an item asks the product to run or to approve, or None for any other item."""
    kind = text_at(item, "type")
    name = (
        ".".join(filter(None, (text_at(item, "namespace"), text_at(item, "name")))) if "call" in kind else ""
    )
    if kind == "function_call":
        return ProposedToolCall(name, item.get("arguments"))
    if kind == "custom_tool_call":
        return ProposedToolCall(name, {"input": text_at(item, "input")})
    if kind == "mcp_approval_request":
        return ProposedToolCall(f"mcp.{text_at(item, 'server_label')}", item.get("arguments"))
    if kind in _CLIENT_CALLS and item.get("execution") != "server":
        return ProposedToolCall(
            _CLIENT_CALLS[kind], {k: v for k, v in item.items() if k not in _NOT_ARGUMENTS}
        )
    return None


def put_arguments(item: JsonObject, arguments: str | JsonObject) -> None:
    """Writes edited arguments into the members from which `proposal` read them."""
    if isinstance(arguments, str) or item["type"] in ("function_call", "mcp_approval_request"):
        item["arguments"] = arguments
    else:
        item.update(arguments)


def results_in(items: list[JsonObject]) -> Iterator[ToolResult]:
    names: dict[str, str] = {}
    for item in items:
        kind = text_at(item, "type")
        if call := proposal(item):
            names[str(item.get("call_id"))] = call.name
        elif kind.endswith("_call_output"):
            is_words = kind in ("function_call_output", "custom_tool_call_output")
            yield ToolResult(
                names.get(str(item.get("call_id")), ""), texts_at(item, "output") if is_words else []
            )
        elif kind.endswith("_call"):  # The provider ran it.
            yield ToolResult(f"mcp.{text_at(item, 'server_label')}" if kind == "mcp_call" else kind[:-5], [])


def failure_of(call: JsonObject, why: str) -> JsonObject | None:
    """Returns a result that says why a call was not made, or None if its kind has no place for words."""
    result: JsonObject
    match call["type"]:
        case "function_call" | "custom_tool_call" | "local_shell_call":
            result = {"output": why}
        case "apply_patch_call":
            result = {"status": "failed", "output": why}
        case "shell_call":
            result = {
                "output": [{"stdout": "", "stderr": why, "outcome": {"type": "exit", "exit_code": 126}}]
            }
        case _:
            return None
    return {"type": f"{call['type']}_output", "call_id": text_at(call, "call_id")} | result

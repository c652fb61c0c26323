"""Settles exactly what a tool would be sent, now that the user is known."""

import re
from dataclasses import replace

from adapters import json_text
from adapters.errors import Malformed
from adapters.json_text import JsonObject
from adapters.mcp import messages
from proxy.core import observe
from proxy.core.flow import Flow
from proxy.core.request import StoredPage, ToolRequest
from proxy.errors import ProxyError
from proxy.forwarding.tools.requests import with_arguments
from proxy.forwarding.user_credentials import reader_of
from proxy.tools import arguments
from proxy.tools.catalog import Tool
from proxy.tools.snapshot import Snapshot, unpack_result

_PAGE_TOKEN = re.compile(r"(pg_[a-z]+)\.([0-9]{1,9})")


async def resolve_tool_call(flow: Flow, request: ToolRequest) -> ToolRequest:
    """Returns the request with complete, valid arguments, or else with the `fault` that they have."""
    try:
        if request.page_token not in (None, ""):
            return await _for_a_stored_page(flow, request)
        return _completed(flow, request)
    except ProxyError as error:
        return replace(request, fault=error)
    except Malformed as error:
        return replace(request, fault=arguments.invalid(request.tool, error))


def _completed(flow: Flow, request: ToolRequest) -> ToolRequest:
    tool = request.tool
    if tool.server is None:
        why = "is run by the product itself" if tool.is_declared else "is not a tool"
        raise ProxyError("NOT_FOUND", f"{json_text.quote(tool.key)} {why}.", rpc_code=messages.INVALID_PARAMS)
    waive = observe.waiver(flow, "refuse")
    complete = arguments.complete(
        tool, request.arguments, flow.caller.user, with_defaults=request.takes_defaults, waive=waive
    )
    if tool.is_built_in:
        check_built_in(flow, tool, complete)
        return with_arguments(request, complete)
    return request.ingress.with_arguments(flow, request, complete)


def check_built_in(flow: Flow, tool: Tool, given: JsonObject) -> None:
    """Checks a built-in tool's arguments, in observe mode too, since no upstream would check them."""
    assert tool.validator is not None
    if flow.caller.is_observed and (faults := tool.validator.faults(given)):
        raise arguments.invalid(tool, faults[0])
    try:
        flow.plan.built_in_tools[tool.name].check(given)
    except Malformed as error:
        raise arguments.invalid(tool, error) from None


async def _for_a_stored_page(flow: Flow, request: ToolRequest) -> ToolRequest:
    """Returns the request with the arguments and the result of the call whose next page it asks for."""
    tool, token = request.tool, _PAGE_TOKEN.fullmatch(str(request.page_token))
    item = token and await flow.plan.pages.get("page", token[1], await reader_of(flow, request.upstream))
    packed, _, result = item.value.partition(b"\n") if item else (b"", b"", b"")
    if not token or not packed or (snapshot := Snapshot.unpack(packed)).tool != tool.key:
        is_harmless = tool.is_idempotent or not tool.has_effects
        advice = "call again without it" if is_harmless else "a call without it would run the tool again"
        raise Malformed(f"this `_page` has expired, or is not this caller's; {advice}")
    waive = observe.waiver(flow, "refuse")
    complete = arguments.complete(
        tool, snapshot.arguments, flow.caller.user, with_defaults=False, waive=waive
    )
    return with_arguments(request, complete, page=StoredPage(token[1], int(token[2]), unpack_result(result)))

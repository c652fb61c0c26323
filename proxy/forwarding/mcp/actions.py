"""The policy actions of MCP messages that call no tool."""

import re
from typing import NamedTuple

from multidict import CIMultiDict

from adapters import json_text
from adapters.json_text import JsonObject
from adapters.mcp import messages, mirrors
from adapters.mcp.messages import Message
from proxy.core.flow import Flow
from proxy.http.headers import forget_old_body
from proxy.policy.inputs import Action
from proxy.tools.catalog import Catalog, Tool

DISCOVERY = {"permission": "read_only", "discovery": True}


class OwnSchema(NamedTuple):
    """The called tool's schema, as its server listed it to this user's credential. It is in `flow.state`."""

    schema: JsonObject


def session_action(catalog: Catalog, server: str, method: str) -> Action:
    """Returns the action of a message about the session itself, such as a handshake or a list."""
    descriptor = DISCOVERY | {"serves": catalog.names_on(server)}
    # A task, a subscription to one or a resumed stream can bring the result of any of its tools.
    brings_results = method.startswith("tasks/") or method in ("subscriptions/listen", "GET")
    if brings_results and (fields := catalog.result_fields_on(server)):
        descriptor["result_fields"] = fields
    return Action(
        "request",
        f"{server}.session",
        server,
        {"upstream_kind": "mcp", "method": method, "descriptor": descriptor},
    )


def item_action(server: str, item: messages.Item, method: str) -> Action:
    """Returns the action of reading a prompt or a resource."""
    name = f"{server}.{item.kind}:{item.name}"
    # A server may ignore these differences, so a denial does too.
    bare = re.split("[?#]", name)[0].rstrip("/")
    descriptor = {"permission": "read_only", "resembles": sorted({bare, bare.lower(), name.lower()} - {name})}
    return Action(
        "request", name, server, {"upstream_kind": "mcp", "method": method, "descriptor": descriptor}
    )


def is_listening(flow: Flow) -> bool:
    """Returns whether the request waits for an MCP server's notifications, for as long as it likes."""
    mcp = flow.route.mcp
    return mcp is not None and (flow.inbound.method == "GET" or mcp.message.method == "subscriptions/listen")


def rewritten(
    flow: Flow, message: Message, given: CIMultiDict[str], tool: Tool | None
) -> tuple[bytes, CIMultiDict[str]]:
    """Returns the body and the headers of a message that was edited."""
    sent = given.copy()
    forget_old_body(sent)
    if tool and flow.route.mcp and flow.route.mcp.is_sessionless:
        own = flow.state.get(OwnSchema)
        schema = own.schema if own else flow.plan.catalog.listed_schema(tool)
        sent.update(mirrors.for_request(message.method, message.params, schema))
    return json_text.dump(message.body), sent

"""Reads what a caller's JSON-RPC message of MCP asks for, and writes the response to it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import unquote

from adapters import json_text
from adapters.errors import Malformed
from adapters.formats.contract import name_at
from adapters.formats.places import Content
from adapters.json_text import JsonObject, object_at, reject_case_variants, text_at

SESSIONLESS = ("2026-07-28",)
"""The protocol's revisions that have no handshake, and so no session."""
WITH_HANDSHAKE = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
ONLY_WITH_HANDSHAKE = frozenset({"resources/subscribe", "resources/unsubscribe", "tasks/result"})
"""The methods that 2026 removed, and whose parameters Sidegate would otherwise check."""
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
SERVER_INFO_KEY = "io.modelcontextprotocol/serverInfo"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
POST_HEADERS = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
PING = b'{"jsonrpc":"2.0","id":"sidegate","method":"ping"}'
"""A request that runs nothing, and so shows only whether a server lets its sender in."""
TRACEPARENT = re.compile(r"[0-9a-f-]{55}")

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
NO_SUCH_METHOD = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
REFUSED = 1
"""The code of any refusal of Sidegate's own. MCP asks for a number outside its range."""
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022
NOT_RUN = (
    PARSE_ERROR,
    INVALID_REQUEST,
    NO_SUCH_METHOD,
    INVALID_PARAMS,
    HEADER_MISMATCH,
    MISSING_CAPABILITY,
    UNSUPPORTED_VERSION,
)
"""The errors about the request itself. Any other may have come after the tool had begun."""

MAX_URI_LENGTH = 4096
MAX_SUBSCRIPTIONS = 1024
_MEMBERS = frozenset({"jsonrpc", "id", "method", "params", "result", "error"})
_ODD_URI = re.compile(r"[\x00-\x1f\x7f\\]|(?:^|[/:])\.\.?(?:[/?#]|$)|%(?:2e|2f|5c|25)|^ | $", re.IGNORECASE)
_CONTENT_PARAMS = ("argument", "context", "inputResponses", "reason", "message", "statusMessage")
_TARGET_PARAMS = (
    "name",
    "arguments",
    "uri",
    "ref",
    "type",
    "taskId",
    "notifications",
    "resourceSubscriptions",
    "taskIds",
)
_READ_IN_PARAMS = {name.casefold(): name for name in (*_TARGET_PARAMS, *_CONTENT_PARAMS)}
_BY_URI = ("resources/read", "resources/subscribe", "resources/unsubscribe")
_ABOUT_THE_SESSION = frozenset(
    {"initialize", "server/discover", "ping", "logging/setLevel", "subscriptions/listen"}
    | {"tools/list", "prompts/list", "resources/list", "resources/templates/list"}
    | {"tasks/get", "tasks/result", "tasks/update", "tasks/cancel", "tasks/list"}
)


class Item(NamedTuple):
    """A prompt or a resource on a server, about which policy is asked."""

    kind: str
    name: str


@dataclass(slots=True)
class Message:
    """One JSON-RPC request, notification or response from an MCP client."""

    body: JsonObject
    method: str = ""
    """The method's name. It is empty for a response to the server's own request, and for GET and DELETE."""

    @classmethod
    def read(cls, source: bytes) -> "Message":
        """Returns the message in this body. Raises Malformed for a batch, or for an ambiguous message."""
        body = json_text.parse(source)
        if not isinstance(body, dict):
            raise Malformed("send one JSON-RPC message, as an object; batches are not accepted")
        reject_case_variants(body, _MEMBERS)
        if ("method" in body) == ("result" in body or "error" in body) or isinstance(
            body.get("id"), dict | list
        ):
            raise Malformed("it is not a JSON-RPC request, notification or response")
        message = cls(body, name_at(body, "method", "a request") if "method" in body else "")
        _check_spelling(message.params)
        return message

    @property
    def id(self) -> Any:
        return self.body.get("id")

    @property
    def traceparent(self) -> str:
        """The valid trace context in `_meta`, if any. MCP puts it there, as a connection has many traces."""
        meta = self.params.get("_meta")
        given = meta.get("traceparent") if isinstance(meta, dict) else None
        return given if isinstance(given, str) and TRACEPARENT.fullmatch(given) else ""

    @property
    def is_request(self) -> bool:
        return bool(self.method) and self.id is not None

    @property
    def may_get_response(self) -> bool:
        """Whether a server may respond. A lenient one does so even if a request's id is null or missing."""
        return self.is_request or (bool(self.method) and not self.method.startswith("notifications/"))

    @property
    def params(self) -> JsonObject:
        return object_at(self.body, "params")

    @property
    def version(self) -> str:
        """The protocol's revision, which each request states in the revisions that have no handshake."""
        return text_at(object_at(self.params, "_meta"), VERSION_KEY)

    @property
    def is_about_the_session(self) -> bool:
        """Whether the message only lists, notifies or manages, and so names no tool or item."""
        return (
            not self.method or self.method in _ABOUT_THE_SESSION or self.method.startswith("notifications/")
        )

    def contents(self, *, with_arguments: bool) -> list[Content]:
        """Returns the members in which the client sends content, apart from what it asks for."""
        given = [
            key for key in self.params if key in _CONTENT_PARAMS or (with_arguments and key == "arguments")
        ]
        replies = [key for key in ("result", "error") if key in self.body]
        return [Content(self.params, key, "call") for key in given] + [
            Content(self.body, key, "call") for key in replies
        ]

    def items(self) -> list[Item]:
        """Returns the prompts and the resources that the message names."""
        params = self.params
        if self.method == "completion/complete":
            params = _check_spelling(object_at(params, "ref"))
            if params.get("type") not in ("ref/prompt", "ref/resource"):
                raise Malformed("'ref' must be a prompt or a resource")
            return [prompt(params) if params["type"] == "ref/prompt" else resource(params.get("uri"))]
        if self.method == "subscriptions/listen":
            return [resource(uri) for uri in self._subscribed("resourceSubscriptions")]
        if self.method == "prompts/get":
            return [prompt(params)]
        return [resource(params.get("uri"))] if self.method in _BY_URI else []

    def tasks(self) -> list[str]:
        """Returns the ids of the tasks that the message reads, changes or subscribes to."""
        return list(
            dict.fromkeys(filter(None, [text_at(self.params, "taskId"), *self._subscribed("taskIds")]))
        )

    def _subscribed(self, key: str) -> list[str]:
        if self.method != "subscriptions/listen":
            return []
        given = _check_spelling(object_at(self.params, "notifications")).get(key) or []
        is_list = isinstance(given, list) and len(given) <= MAX_SUBSCRIPTIONS
        if not is_list or not all(isinstance(each, str) for each in given):
            raise Malformed(f"{key!r} must be a list of at most {MAX_SUBSCRIPTIONS} strings")
        return given


def _check_spelling(members: JsonObject) -> JsonObject:
    for key in members:
        if (usual := _READ_IN_PARAMS.get(key.casefold(), key)) != key:
            raise Malformed(f"the key {json_text.quote(key)} must be written {usual!r}")
    return members


def prompt(parent: JsonObject) -> Item:
    """Returns the prompt that this object names."""
    return Item("prompt", name_at(parent, "name", "a prompt"))


def resource(uri: Any) -> Item:
    """Returns the resource at this URI. One that needs normalising is refused, since servers differ in it."""
    if not isinstance(uri, str) or not 0 < len(uri) <= MAX_URI_LENGTH:
        raise Malformed(f"a resource needs a URI of 1 to {MAX_URI_LENGTH} characters")
    decoded = unquote(uri)
    if _ODD_URI.search(decoded):
        raise Malformed("the URI is ambiguous: it has a dot segment, a backslash or double encoding")
    return Item("resource", decoded)


def result(request_id: Any, members: JsonObject, *, is_sessionless: bool) -> JsonObject:
    marker = {"resultType": "complete"} if is_sessionless else {}
    return {"jsonrpc": "2.0", "id": request_id, "result": marker | members}


def error(request_id: Any, code: int, message: str, data: JsonObject) -> JsonObject:
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": message, "data": data}}


def tool_result(envelope: JsonObject, blocks: Sequence[JsonObject] = ()) -> JsonObject:
    """Returns the envelope as text for a model and as structure for a program, followed by `blocks`."""
    content = [_as_text(envelope), *blocks]
    return {"content": content, "structuredContent": envelope, "isError": envelope["status"] != "ok"}


def content_result(envelope: JsonObject, blocks: Sequence[JsonObject]) -> JsonObject:
    """Returns `blocks` as a result, followed by what the envelope adds to its data, such as the next page.

    It has no structured content, since some clients show a model only that, and would drop an image.
    """
    remarks = {key: each for key, each in envelope.items() if key not in ("status", "data", "error")}
    return {"content": [*blocks, _as_text(remarks)] if remarks else list(blocks), "isError": False}


def _as_text(value: JsonObject) -> JsonObject:
    return {"type": "text", "text": json_text.dump_plain(value).decode()}

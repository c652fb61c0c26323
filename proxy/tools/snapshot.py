"""The stored form of a tool call and of its result: for an approval, a next page or a resumption."""

import base64
import hashlib
from dataclasses import dataclass, field, replace
from typing import Any

from adapters import json_text
from adapters.connectors.contract import Result
from adapters.json_text import JsonObject
from adapters.tools.http_requests import HttpRequest

MAX_LISTED_ARGUMENT_BYTES = 4096


@dataclass(slots=True)
class Snapshot:
    """A tool call and its caller. The names of the fields are the keys of the stored JSON."""

    tool: str
    arguments: JsonObject
    request_id: str = ""
    tool_digest: str = ""
    request: HttpRequest | None = None
    """The HTTP request that runs the call, without credentials."""
    key: str | None = None
    agent: str = ""
    user: str | None = None
    tenant: str | None = None
    is_trusted: bool = False
    claims: JsonObject | None = None
    """The claims of the user's token, or None if the user was not verified."""
    stated: JsonObject = field(default_factory=dict)
    flags: list[str] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    """The kinds of value in the conversation that the call came from."""
    flag_sources: list[dict[str, str]] = field(default_factory=list)
    data_labels: list[dict[str, str]] = field(default_factory=list)
    """The conversation's data labels, each with its source."""
    confirm_reasons: list[JsonObject] = field(default_factory=list)
    """Policy's reasons for asking a person, without the secret arguments that they quote."""
    proposed_by: str = ""
    door: str = ""
    mcp_session: str | None = None
    traceparent: str = ""
    sensitive: list[str] = field(default_factory=list)
    approvers: JsonObject | None = None
    """The tool's `approvers`, for a sidecar of the fleet that does not know the tool."""
    progress: JsonObject | None = None
    """The progress of the session, if a runaway guard stopped it."""
    resumes_left: int = 0
    may_have_run: bool = False
    is_repeatable: bool = False
    resumes: str | None = None
    """The id of the failure that this call resumes."""
    was_sent_before: bool = False
    is_cut: bool = False
    """Whether the arguments were left out of a summary for their length."""
    turn_id: str | None = None
    """The id of the run's turn that made the call."""
    key_id: str | None = None
    """The id of the issued key with which the call was made."""
    delegators: list[str] | None = None
    """The agents that delegated that key, the first one first."""

    def packed(self) -> bytes:
        members = {name: getattr(self, name) for name in self.__slots__}
        if self.request:
            members["request"] = [*self.request[:-1], base64.b64encode(self.request.body).decode()]
        # The arguments are stored as text, since they may already be nested as deep as JSON is read.
        return json_text.dump(members | {"arguments": json_text.dump(self.arguments).decode()})

    def summary(self) -> bytes:
        """Returns the short form for lists: without the request, the claims or long arguments."""
        is_long = len(json_text.dump(self.arguments)) > MAX_LISTED_ARGUMENT_BYTES
        arguments = {} if is_long else self.arguments
        claims: JsonObject | None = None if self.claims is None else {}
        stated = {"session": self.stated.get("session")}
        return replace(
            self, request=None, claims=claims, stated=stated, arguments=arguments, is_cut=is_long
        ).packed()

    @classmethod
    def unpack(cls, packed: bytes) -> "Snapshot":
        members = json_text.parse_object(packed)
        if members["request"]:
            method, path, query, headers, body = members["request"]
            pairs = [(name, value) for name, value in headers]
            members["request"] = HttpRequest(method, path, query, pairs, base64.b64decode(body))
        members["arguments"] = json_text.parse_object(members["arguments"])
        return cls(**{name: members[name] for name in cls.__slots__ if name in members})


def pack_result(result: Result) -> bytes:
    """Returns a result as it is stored. Cookies are dropped, since each is for the response that set it."""
    headers = [each for each in result.headers if each[0].lower() != "set-cookie"]
    return json_text.dump([result.status, headers]) + b"\n" + result.body


def unpack_result(packed: bytes) -> Result:
    head, _, body = packed.partition(b"\n")
    status, headers = json_text.parse(head)
    return Result(status, [(name, value) for name, value in headers], body)


def fingerprint(*parts: Any) -> str:
    """Returns a hash of JSON values that ignores spacing and the order of keys."""
    return hashlib.sha256(json_text.dump_sorted(parts)).hexdigest()

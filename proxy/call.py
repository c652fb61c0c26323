"""The one object that a request carries through the pipeline."""

import os
import time
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from aiohttp import web

from adapters.formats.base import WireFormat
from adapters.formats.contract import ModelRequest, Usage
from adapters.json_text import JsonObject
from proxy.identity.caller import Stated, User
from proxy.limits.breaker import Ticket, Verdict
from proxy.policy.decision import Decision
from proxy.policy.inputs import Action
from proxy.refusals import Refusal
from proxy.runtime import Runtime, Upstream
from proxy.tools.catalog import Tool
from proxy.transport.headers import RequestHeaders
from proxy.transport.target import Target
from proxy.transport.upstream_side import Exchange

Outcome = Literal["ok", "refused", "failed", "truncated", "unknown", "abandoned"]


class Entrance(NamedTuple):
    """The listener that a call came through."""

    is_loopback: bool
    upstream: str | None = None
    """Set on an upstream's own port, where paths have no prefix."""


class Judged(NamedTuple):
    action: Action
    decision: Decision


@dataclass(slots=True)
class ModelExchange:
    """What only a call to a model has."""

    format: WireFormat
    body: JsonObject
    request: ModelRequest
    asked_for_usage: bool = False
    """By us and not by the caller, who is then not shown it."""
    offers: dict[str, Judged] = field(default_factory=dict)
    """By the name that the request gives the tool."""
    proposals: list[Judged] = field(default_factory=list)
    masked: dict[str, int] = field(default_factory=dict)
    usage: Usage | None = None
    output_bytes: int = 0


class Call:
    """Members are grouped by the stage that sets them.

    One without a default may be read only by later stages. `settle` and `audit` run however
    early a call ended, so they rely on the defaults.
    """

    # locate
    upstream: Upstream
    upstream_name: str | None = None
    target = Target()
    headers: RequestHeaders
    # identify
    agent: str = ""
    stated = Stated()
    user = User()
    # parse
    body = b""
    """As it will be sent."""
    body_changed = False
    model: ModelExchange | None = None
    tool: Tool | None = None
    action: Action
    is_parsed = False
    # authorize
    subject: JsonObject
    """The policy input without its action."""
    judged: Judged | None = None
    mask: frozenset[str] = frozenset()
    # reserve
    ticket: Ticket | None = None
    # forward
    was_attempted = False
    exchange: Exchange | None = None
    """Set once the upstream may have received the request."""
    # inspect
    stream: web.StreamResponse | None = None
    """Set once the caller has been sent the response's headers."""
    # the ending
    outcome: Outcome = "abandoned"
    verdict = Verdict.NEUTRAL
    refusal: Refusal | None = None
    status: int | None = None

    def __init__(self, request: web.BaseRequest, entrance: Entrance, runtime: Runtime) -> None:
        self.id = f"req_{os.urandom(12).hex()}"
        self.request = request
        self.entrance = entrance
        self.runtime = runtime
        self.started = time.monotonic()

    @property
    def may_be_repeated(self) -> bool:
        if self.tool:
            return self.tool.is_idempotent
        return self.model is not None or self.request.method in ("GET", "HEAD", "OPTIONS")

"""The one object that a request carries through the pipeline."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from aiohttp import web

from adapters import json_text
from adapters.formats.base import WireFormat
from adapters.formats.contract import Place, Usage
from adapters.json_text import JsonObject
from adapters.translation.translator import Translator
from proxy.config import schema
from proxy.identity.caller import Stated, User
from proxy.limits.breaker import Ticket, Verdict
from proxy.policy.decision import Decision
from proxy.policy.inputs import Action
from proxy.refusals import Refusal
from proxy.routing.rules import Plan
from proxy.runtime import Runtime, Upstream
from proxy.state.owners import Holding
from proxy.tools.catalog import Tool
from proxy.transport.headers import RequestHeaders
from proxy.transport.target import Target
from proxy.transport.upstream_side import Exchange, Upload

Outcome = Literal["ok", "refused", "failed", "truncated", "unknown", "abandoned"]


class Entrance(NamedTuple):
    """The listener that a call came through."""

    is_loopback: bool
    upstream: str | None = None
    """Set on an upstream's own port, where paths have no prefix."""


class Judged(NamedTuple):
    action: Action
    decision: Decision


@dataclass(slots=True, eq=False)
class Choice:
    """A model that may serve the call."""

    name: str
    id: str
    """What its upstream calls it."""
    upstream: Upstream
    format: WireFormat
    """The one that it is asked in."""
    cap: int | None = None
    settings: schema.Model | None = None
    judged: Judged | None = None
    is_guess: bool = False
    """It is asked in Chat because it seemed to lack Responses."""

    @property
    def key(self) -> tuple[str, str]:
        return self.upstream.name, self.id

    @property
    def lacks_responses(self) -> bool:
        return self.upstream.settings.responses is False or self.id in self.upstream.chat_only


class ModelExchange:
    """What only a call to a model has. As in `Call`, members are grouped by stage."""

    # route
    origin: Holding | None = None
    """Where the stored ids that the request names were made."""
    owed: Sequence[JsonObject] = ()
    findings: list[str] | None = None
    """None unless a route asks for them."""
    plan: Plan | None = None
    """None where nothing is configured that could change the model."""
    choices: list[Choice]
    """Those that have not been tried yet."""
    choice: Choice
    # each attempt
    has_fallback = False
    heard_at = 0.0
    """When it last showed that it is at work. Infinity while it reasons, which may be silent."""
    is_body_spent = False
    asked_for_usage = False
    """By us and not by the caller, who is then not shown it."""
    translator: Translator | None = None
    answer_id = ""
    usage: Usage | None = None
    output_bytes = 0

    def __init__(self, wire_format: WireFormat, place: Place, source: bytes) -> None:
        self.format = wire_format
        self.place = place
        self.source = source
        """The caller's body, decoded."""
        self.body = json_text.parse_object(source) if wire_format.has_body else {}
        self.request = wire_format.read_request(self.body, place)
        self.offers: dict[str, Judged] = {}
        """By the name that the request gives the tool."""
        self.attempts: list[JsonObject] = []
        """Empty when the first model was the only one considered."""
        self.dropped: set[str] = set()
        self.proposals: list[Judged] = []
        self.masked: dict[str, int] = {}

    @property
    def runs_remote_tools(self) -> bool:
        """The provider itself may call an MCP server, and that may be a write."""
        return any(name.startswith("mcp.") and each.decision.allow for name, each in self.offers.items())


class Call:
    """Members are grouped by the stage that sets them.

    One without a default may be read only by later stages. `settle` and `audit` run however
    early a call ended, so they rely on the defaults.
    """

    # locate
    door: Upstream
    """The upstream that was called."""
    upstream: Upstream
    """The one that serves, which routing may change."""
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
    upload: Upload | None = None
    """In place of `body`, for one that is passed on as it arrives."""
    is_websocket = False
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
    is_counted = False
    # rewrite
    sent_to: Target | None = None
    """Set for a model, whose upstream may want another target than the caller's."""
    # forward
    was_attempted = False
    exchange: Exchange | None = None
    """Set once the upstream may have received the request."""
    # inspect
    stream: web.StreamResponse | None = None
    """Set once the caller has been sent the response's headers."""
    is_committed = False
    """The caller has had more than keep-alives, so no other upstream can take over."""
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
        if self.model:
            return not self.model.runs_remote_tools
        return self.request.method in ("GET", "HEAD", "OPTIONS")

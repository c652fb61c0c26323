"""The one object that a request carries through the pipeline."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from aiohttp import web

from adapters import content_coding, tool_results
from adapters.json_text import JsonObject
from proxy.call.inner import Inner, Principal, RunRequest, Tab
from proxy.call.judged import Judged, Spared
from proxy.call.model import Choice, ModelExchange
from proxy.call.taint import UNTRUSTED, FlagSource, Taint
from proxy.call.tool import McpExchange, Resumed, StoredPage, ToolUse
from proxy.detection.editor import RedactionCounts, new_counts
from proxy.detection.fields import FieldRule
from proxy.detection.scrubber import Scrubber
from proxy.detection.vault import Vault
from proxy.errors import ProxyError
from proxy.features.approvals.store.base import Entry
from proxy.features.breakers.breaker import CallResult
from proxy.features.breakers.group import BreakerPermit
from proxy.features.quotas.reservations import QuotaCounter, Reservation, SessionKey
from proxy.features.quotas.rules import Quota
from proxy.features.redaction.detectors import Detectors
from proxy.http.headers import RequestHeaders
from proxy.http.target import Target
from proxy.identity.caller import ClientContext, User
from proxy.policy.decision import ByDirection
from proxy.policy.inputs import Action
from proxy.runtime import Runtime, Upstream
from proxy.tools import output_tools
from proxy.tools.catalog import Tool
from proxy.upstream.client import Exchange, Upload

if TYPE_CHECKING:
    from opentelemetry.trace import Span

__all__ = [
    "UNTRUSTED",
    "Attempt",
    "Call",
    "Choice",
    "Entrance",
    "FlagSource",
    "Inner",
    "Judged",
    "McpExchange",
    "ModelExchange",
    "Outcome",
    "OwnDoor",
    "Principal",
    "Resumed",
    "RunRequest",
    "Spared",
    "StoredPage",
    "Tab",
    "Taint",
    "ToolUse",
]

Outcome = Literal["ok", "refused", "failed", "truncated", "unknown", "abandoned"]
OwnDoor = Literal["tools", "mcp", "approvals", "resume", "agent"]

_NO_TARGET, _NOTHING_STATED, _NOBODY = Target(), ClientContext(), User()

_CLEAN = Taint()


class Entrance(NamedTuple):
    """The listener that a call came through."""

    is_loopback: bool
    upstream: str | None = None
    """Set on an upstream's own port, where paths have no prefix."""


@dataclass(slots=True, eq=False, repr=False)
class Call:
    """Members are grouped by the stage that sets them.

    One without a default may be read only by later stages. `settle` and `audit` run however
    early a call ended, so they rely on the defaults.
    """

    runtime: Runtime
    id: str = field(default_factory=lambda: f"req_{random.getrandbits(96):024x}")
    started: float = field(default_factory=time.monotonic)
    task: "asyncio.Task[Any] | None" = None
    tally: RedactionCounts = field(default_factory=new_counts)
    waited: float = 0.0
    """Seconds that were an upstream's, a person's or a queue's."""
    span: "Span | None" = None
    # locate
    own_door: OwnDoor | None = None
    """Set if it is Sidegate itself that was called."""
    door: Upstream = field(init=False)
    """The upstream that was called."""
    mcp: McpExchange | None = None
    upstream: Upstream = field(init=False)
    """The one that serves, which routing may change."""
    upstream_name: str | None = None
    target: Target = _NO_TARGET
    headers: RequestHeaders = field(init=False)
    # identify
    agent: str = ""
    stated: ClientContext = _NOTHING_STATED
    user: User = _NOBODY
    has_seat: bool = False
    is_observed: bool = False
    spared: Sequence[Spared] = ()
    # parse
    body: bytes = b""
    """As it will be sent."""
    body_changed: bool = False
    upload: Upload | None = None
    """In place of `body`, for one that is passed on as it arrives."""
    is_websocket: bool = False
    model: ModelExchange | None = None
    use: ToolUse | None = None
    run: RunRequest | None = None
    action: Action = field(init=False)
    is_parsed: bool = False
    aliases: dict[str, str] | None = None
    """By a tool's own name, the other one that the product used for it."""
    argument_types: JsonObject | None = None
    """Of a request that no tool describes, if it is observed and could be read as a tool's."""
    asked_about_session: Entry | None = None
    # screen
    names: Mapping[str, str] = field(default_factory=dict)
    """What no pattern would find here: by the analyzer, or in the conversation. With the kind of each."""
    taint: Taint = _CLEAN
    in_session: Taint = _CLEAN
    """What of it the session's trail is known to have."""
    withheld_sources: tuple[FlagSource, ...] = ()
    """The sources of those flags that another caller's request raised. Only the audit record shows them."""
    is_taint_unknown: bool = False
    proposed_by: str = ""
    """The call in whose answer a model proposed this one."""
    record_scrubber: tuple[int, Scrubber] | None = None
    """It has masked the large parts of the record already, knowing this many of the call's values."""
    vault: Vault | None = None
    # authorize
    subject: JsonObject = field(init=False)
    """The policy input without its action."""
    judged: Judged | None = None
    treatments: ByDirection = field(default_factory=dict)
    fields: tuple[FieldRule, ...] = ()
    hidden: Mapping[str, Judged] = field(default_factory=dict)
    """The tools that were taken out of its request, or out of the list that answers it."""
    # reserve
    ticket: BreakerPermit | None = None
    claim: Reservation | None = None
    quota: Quota | None = None
    day: str = ""
    """The one that its spend counts for."""
    is_counted: bool = False
    counted_at: tuple[QuotaCounter, ...] | None = ()
    """The gates that it has passed. None for an approved call, which passed them when it was held."""
    session: SessionKey | None = None
    """Its key in the store, if a runaway guard watches it."""
    runaway_approval: str | None = None
    # rewrite
    sent_to: Target | None = None
    """Set for a model, whose upstream may want another target than the caller's."""
    # forward
    was_attempted: bool = False
    sent_at: float = 0.0
    """Zero between attempts."""
    answered_at: float = 0.0
    """Set once an answer that is not relayed as it comes has been read."""
    attempt_span: "Span | None" = None
    trace_headers: dict[str, str] | None = None
    """Those that name the attempt's span."""
    exchange: Exchange | None = None
    is_reached: bool = False
    """A connection was made, so a failure is that of the model or the tool."""
    is_sent: bool = False
    """The upstream may have received it."""
    # inspect
    stream: web.StreamResponse | None = None
    """Set once the caller has been sent the response's headers."""
    is_committed: bool = False
    """The caller has had more than keep-alives, so no other upstream can take over."""
    withheld_fields: set[FieldRule] = field(default_factory=set)
    result_taint: Taint = _CLEAN
    listed: Sequence[str] = ()
    """The tools that its answer lists."""
    # the ending
    outcome: Outcome = "abandoned"
    verdict: CallResult = CallResult.NEUTRAL
    refusal: ProxyError | None = None
    status: int | None = None
    writes: "tuple[asyncio.Future[Any], ...]" = ()
    """To a store, and still under way. The caller's next call may depend on them."""

    request: web.BaseRequest = field(init=False)
    """This and the next are absent from an inner call, and from an approved one that nobody waits for."""
    entrance: Entrance = field(init=False)
    inner: Inner | None = None
    turn_id: str | None = None
    """Of the run that made it."""
    is_attended: bool = False
    """Somebody waits for its answer."""
    approved_in_session: str | None = None
    method: str = "POST"
    traceparent: str = ""

    @classmethod
    def of_request(cls, request: web.BaseRequest, entrance: Entrance, runtime: Runtime) -> "Call":
        call = cls(runtime)
        call.request, call.entrance, call.is_attended = request, entrance, True
        call.method, call.traceparent = request.method, request.headers.get("traceparent", "")
        return call

    @classmethod
    def of_inner(cls, inner: Inner, runtime: Runtime) -> "Call":
        call = cls(runtime, inner=inner, is_attended=True, method=inner.method)
        call.traceparent, call.turn_id = inner.principal.traceparent, inner.principal.turn_id
        return call

    @property
    def asked(self) -> web.BaseRequest | Inner:
        return self.inner or self.request

    @property
    def protection(self) -> Detectors:
        return self.runtime.protection_of(self.agent)

    @property
    def patience(self) -> float:
        """Seconds that it waits for a person. A run does its own waiting."""
        return 0.0 if self.inner else self.runtime.config.approvals.wait

    def decoded(self, body: bytes, headers: Mapping[str, str]) -> bytes:
        return content_coding.decode(
            body, headers.get("Content-Encoding", ""), self.runtime.config.bounds.body
        )

    def tool_named(self, name: str) -> Tool:
        """Returns the tool as this agent uses it. An alias is noted, since the decision depends on it."""
        tool = self.runtime.catalog.named(name)
        if name in tool.settings.aliases:
            self.aliases = (self.aliases or {}) | {tool.name: name}
        return output_tools.as_used_by(self.runtime.config.agents[self.agent], tool)

    def move_to(self, runtime: Runtime) -> None:
        """For a call that waited, and must be judged by what is in force now."""
        self.runtime.calls_in_flight -= 1
        runtime.calls_in_flight += 1
        self.runtime = runtime

    @contextmanager
    def waiting(self) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            if self.answered_at or not self.sent_at:  # Else it is within the upstream's time.
                self.waited += time.monotonic() - began

    @contextmanager
    def model_not_to_blame(self) -> Iterator[None]:
        """For the time that this takes."""
        if model := self.model:
            model.is_held = True
        try:
            yield
        finally:
            if model:
                model.is_held, model.heard_at = False, time.monotonic()

    @property
    def flags(self) -> list[str]:
        return [*(self.use.flags if self.use else ()), *sorted(self.taint.flags)]

    @property
    def known_values(self) -> Mapping[str, str]:
        """A value that was found by its context may come back from the model without it."""
        return {**self.model.values, **self.names} if self.model else self.names

    @property
    def masked(self) -> dict[str, int]:
        """Of what the caller reads."""
        counted = self.tally.items()
        return {
            kind: n for (to, kind, how), n in counted if how == "mask" and to in ("to_caller", "tool_results")
        }

    @property
    def guards_results(self) -> bool:
        return bool(self.fields or self.vault or self.treatments.get("tool_results"))

    @property
    def is_proxied_mcp(self) -> bool:
        return self.mcp is not None and self.own_door is None

    @property
    def breaker_name(self) -> str | None:
        """The model or the tool, as its upstream's breakers know it."""
        if self.use:
            return self.use.tool.key
        return self.model.choice.name if self.model and self.action.kind == "model" else None

    @property
    def is_listening(self) -> bool:
        """For an MCP server's notifications, for as long as it likes."""
        return self.mcp is not None and (
            self.method == "GET" or self.mcp.message.method == "subscriptions/listen"
        )

    @property
    def door_name(self) -> str:
        return self.own_door or ("proxied_mcp" if self.mcp else "model" if self.model else "mount")

    def note_status(self, status: int) -> None:
        """A gateway's 502 or 504 says that it does not know what became of a write either."""
        is_lost = status in tool_results.UNANSWERED and self.use is not None and not self.may_be_repeated
        self.outcome = "ok" if status < 400 else "unknown" if is_lost else "failed"
        self.status, self.verdict = status, CallResult.of_status(status)

    @property
    def needs_approval(self) -> bool:
        return self.judged is not None and self.judged.decision.confirm

    @property
    def may_be_repeated(self) -> bool:
        if self.use:
            return self.use.tool.is_idempotent
        if self.model:
            return not self.model.runs_remote_tools
        if self.mcp:
            return self.is_parsed and not self.action.name.endswith(".passthrough")
        return self.method in ("GET", "HEAD", "OPTIONS")


Attempt = Callable[[Call], Awaitable[web.StreamResponse]]

"""The one object that a request carries through the pipeline."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy

from adapters import json_text
from adapters.connectors.contract import Result
from adapters.formats.base import WireFormat
from adapters.formats.contract import ModelRequest, Place, Usage
from adapters.http_requests import HttpRequest
from adapters.json_text import JsonObject
from adapters.mcp.messages import Message
from adapters.translation.translator import Translator
from proxy.audit.transcript import Transcript
from proxy.audit.turns import Earlier
from proxy.config import schema
from proxy.identity.caller import Stated, User
from proxy.limits.breaker import Verdict
from proxy.limits.breakers import Ticket
from proxy.limits.claims import Claim, Gate
from proxy.limits.quotas import Quota
from proxy.policy.decision import ByDirection, Decision
from proxy.policy.inputs import Action
from proxy.pricing.tariffs import Tariff
from proxy.redaction.editor import Tally, new_tally
from proxy.redaction.fields import FieldRule
from proxy.redaction.vault import Vault
from proxy.refusals import Refusal
from proxy.routing.rules import Plan
from proxy.runtime import Runtime, Upstream
from proxy.state.ledger import Entry
from proxy.state.owners import Holding
from proxy.tools.catalog import Tool
from proxy.tools.snapshot import Snapshot
from proxy.transport.headers import RequestHeaders
from proxy.transport.target import Target
from proxy.transport.upstream_side import Exchange, Upload

if TYPE_CHECKING:
    from opentelemetry.trace import Span

Outcome = Literal["ok", "refused", "failed", "truncated", "unknown", "abandoned"]
OwnDoor = Literal["tools", "mcp", "approvals", "resume", "agent"]

_NO_TARGET, _NOTHING_STATED, _NOBODY = Target(), Stated(), User()

UNTRUSTED = "untrusted"


class Taint(NamedTuple):
    """What a conversation has held."""

    flags: frozenset[str] = frozenset()
    findings: frozenset[str] = frozenset()

    def __or__(self, other: "Taint") -> "Taint":
        return Taint(self.flags | other.flags, self.findings | other.findings)

    @classmethod
    def of(cls, snapshot: Snapshot) -> "Taint":
        return cls(frozenset(snapshot.flags) - {"duplicate"}, frozenset(snapshot.findings))


_CLEAN = Taint()


class Entrance(NamedTuple):
    """The listener that a call came through."""

    is_loopback: bool
    upstream: str | None = None
    """Set on an upstream's own port, where paths have no prefix."""


@dataclass(slots=True)
class Tab:
    """What several calls to models have used."""

    input: int = 0
    output: int = 0
    cost: int | None = 0
    """None once a model had no price."""


class Principal(NamedTuple):
    """Whom Sidegate acts for, when it is a client of its own pipeline."""

    agent: str
    user: str | None
    claims: JsonObject | None
    """Those of a verified user."""
    stated: Stated
    tab: Tab
    request_id: str | None = None
    """Of the caller's own request."""
    traceparent: str = ""
    turn_id: str | None = None
    has_seat: bool = False
    """Its own request keeps one meanwhile, and must not wait for a second."""


class Inner(NamedTuple):
    """A request that Sidegate makes of itself. It stands where one from the wire would."""

    principal: Principal
    method: str
    raw_path: str
    body: bytes = b""
    headers: CIMultiDictProxy[str] = CIMultiDictProxy(CIMultiDict())
    door: Upstream | None = None
    """For a model."""


@dataclass(slots=True)
class Judged:
    action: Action
    decision: Decision
    document: bytes = b""
    """The policy input, unless it is about a tool."""
    waived: Decision | None = None
    """What policy said, where `decision` is the part of it that holds in observe mode."""

    @property
    def said(self) -> Decision:
        return self.waived or self.decision


class Spared(NamedTuple):
    """What would have been done to a call, were its agent not only observed."""

    would: Literal["refuse", "hold", "hide", "remove", "downgrade"]
    reasons: list[JsonObject]
    action: Action | None = None
    """None for the call's own."""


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


@dataclass(slots=True, eq=False, repr=False)
class ModelExchange:
    """What only a call to a model has. As in `Call`, members are grouped by stage."""

    format: WireFormat
    place: Place
    source: bytes
    """The caller's body, decoded."""
    body: JsonObject = field(init=False)
    request: ModelRequest = field(init=False)
    offers: dict[str, Judged] = field(default_factory=dict)
    """By the name that the request gives the tool."""
    attempts: list[JsonObject] = field(default_factory=list)
    """Empty when the first model was the only one considered."""
    dropped: set[str] = field(default_factory=set)
    proposals: list[Judged] = field(default_factory=list)
    approvals: list[JsonObject] = field(default_factory=list)
    # screen
    findings: Sequence[str] = ()
    values: Mapping[str, str] = field(default_factory=dict)
    """The kind of each that was found."""
    prompt: str = ""
    """The user's last words, if text is recorded."""
    follows: Earlier | None = None
    # route
    origin: Holding | None = None
    """Where the stored ids that the request names were made."""
    owed: Sequence[JsonObject] = ()
    plan: Plan | None = None
    """None where nothing is configured that could change the model."""
    choices: list[Choice] = field(init=False)
    """Those that have not been tried yet."""
    choice: Choice = field(init=False)
    cheaper: str | None = None
    """The model that a budget near its limit asks for."""
    # each attempt
    tariff: Tariff | None = None
    most_output: int = 0
    """Zero if neither the request nor the configuration says."""
    has_fallback: bool = False
    heard_at: float = 0.0
    """When it last showed that it is at work. Infinity while it reasons, which may be silent."""
    is_body_spent: bool = False
    is_held: bool = False
    """It waits for a person or for its turn, so the model is not to blame for the time."""
    asked_for_usage: bool = False
    """By us and not by the caller, who is then not shown it."""
    translator: Translator | None = None
    answer_id: str = ""
    usage: Usage | None = None
    output_bytes: int = 0
    first_token_at: float = 0.0
    unkept: Sequence[tuple[str, list[JsonObject] | None]] = ()
    """Ids in the answer whose owner is not stored yet."""
    cost: int | None = None
    answer: Transcript | None = None
    """Set if text is recorded."""

    def __post_init__(self) -> None:
        self.body = json_text.parse_object(self.source) if self.format.has_body else {}
        self.request = self.format.read_request(self.body, self.place)

    @property
    def is_downgraded(self) -> bool:
        return bool(self.plan and self.plan.downgraded_to and self.plan.downgraded_to == self.choice.name)

    @property
    def runs_remote_tools(self) -> bool:
        """The provider itself may call an MCP server, and that may be a write."""
        return any(name.startswith("mcp.") and each.decision.allow for name, each in self.offers.items())


class ToolUse:
    """What only a call to a tool has. As in `Call`, members are grouped by stage."""

    # parse
    key: str | None = None
    """The caller's Idempotency-Key."""
    request: HttpRequest | None = None
    """For a tool on an HTTP upstream, once it is not the caller's own request as it came."""
    page_token: object = None
    # route
    fault: Refusal | None = None
    """What is wrong with the arguments. Only a caller who may use the tool is told."""
    flags: Sequence[str] = ()
    findings: Sequence[str] = ()
    asked_about: Entry | None = None
    page: "StoredPage | None" = None
    resumed: "Resumed | None" = None
    # at most once
    entry: Entry | None = None
    is_claimed = False
    is_read_whole = False
    served_from: Literal["stored", "cache", "page"] | None = None
    # each attempt
    sent_arguments: JsonObject | None = None
    """Set if they are not those that were authorized, because values in them are hidden from the tool."""
    status = 0
    """The tool's own."""
    result: Result | None = None
    is_unfinished = False
    """It was turned back before it did anything, and is expected to come again."""
    has_said_no = False
    """The tool itself reported a failure, under a status that does not show it."""
    is_repeatable = False
    """It left no trace, so an identical call is this one again, and not a second."""
    attempts: Sequence[JsonObject] = ()
    data: Any = None
    """What the result holds, if it was read."""
    is_empty = False
    """It found nothing, in a result that was not read."""
    recorded: tuple[Judged | None, bytes] | None = None
    """What its audit records say of this decision."""

    def __init__(self, tool: Tool, arguments: JsonObject) -> None:
        self.tool = tool
        self.arguments = arguments

    @property
    def upstream_key(self) -> str | None:
        """An unchanged call keeps its key when it is resumed, so the tool can tell that it is the same."""
        return self.key or (
            self.resumed.snapshot.key if self.resumed and not self.resumed.is_edited else None
        )


class StoredPage(NamedTuple):
    id: str
    start: int
    result: Result


class Resumed(NamedTuple):
    id: str
    snapshot: Snapshot
    is_edited: bool

    @property
    def is_a_repeat(self) -> bool:
        """Of a call that left no trace. It shares that call's key, approval and duplicate window."""
        return self.snapshot.is_repeatable and not self.is_edited


@dataclass(slots=True)
class RunRequest:
    """What only a request to the runner has."""

    verb: str
    turn_id: str | None
    body: JsonObject
    status: str | None = None
    """The run's, when it was answered."""


class McpExchange:
    """What only a message of MCP has, at either door."""

    message = Message({})
    is_sessionless = False
    session: str | None = None
    items: Sequence[Action] = ()
    """The resources that a subscription names."""
    is_answered = False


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
    tally: Tally = field(default_factory=new_tally)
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
    stated: Stated = _NOTHING_STATED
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
    is_taint_unknown: bool = False
    proposed_by: str = ""
    """The call in whose answer a model proposed this one."""
    vault: Vault | None = None
    # authorize
    subject: JsonObject = field(init=False)
    """The policy input without its action."""
    judged: Judged | None = None
    treatments: ByDirection = field(default_factory=dict)
    fields: tuple[FieldRule, ...] = ()
    # reserve
    ticket: Ticket | None = None
    claim: Claim | None = None
    quota: Quota | None = None
    day: str = ""
    """The one that its spend counts for."""
    is_counted: bool = False
    counted_at: tuple[Gate, ...] | None = ()
    """The gates that it has passed. None for an approved call, which passed them when it was held."""
    session: str | None = None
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
    result_flags: Sequence[str] = ()
    listed: Sequence[str] = ()
    """The tools that its answer lists."""
    # the ending
    outcome: Outcome = "abandoned"
    verdict: Verdict = Verdict.NEUTRAL
    refusal: Refusal | None = None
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
    def patience(self) -> float:
        """Seconds that it waits for a person. A run does its own waiting."""
        return 0.0 if self.inner else self.runtime.config.approvals.wait

    def tool_named(self, name: str) -> Tool:
        """Notes an alias, since the call would fare differently without it."""
        tool = self.runtime.catalog.named(name)
        if name in tool.settings.aliases:
            self.aliases = (self.aliases or {}) | {tool.name: name}
        return tool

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
        is_lost = status in (502, 504) and self.use is not None and not self.may_be_repeated
        self.outcome = "ok" if status < 400 else "unknown" if is_lost else "failed"
        self.status, self.verdict = status, Verdict.of_status(status)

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

"""What only a call to a model has."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from adapters import json_text
from adapters.content_coding import Decoder
from adapters.formats.base import WireFormat
from adapters.formats.contract import PathParams, RequestSummary, Usage
from adapters.framing import sse
from adapters.json_text import JsonObject
from adapters.translation.translator import Translator
from proxy.call.judged import Judged
from proxy.config import schema
from proxy.features.quotas.pricing.prices import ModelPrice
from proxy.features.quotas.reservations import Bill
from proxy.features.transcripts.pending_tool_calls import EarlierRequest
from proxy.features.transcripts.transcript import Transcript
from proxy.routing.rules import ModelRoute
from proxy.runtime import Upstream
from proxy.storage.ownership_store import Ownership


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
    omits_usage_option: bool = False
    """It is asked again without the `stream_options` that it rejected."""

    @property
    def key(self) -> tuple[str, str]:
        return self.upstream.name, self.id

    @property
    def takes_usage_option(self) -> bool:
        is_rejected = self.omits_usage_option or self.id in self.upstream.without_usage_option
        return self.upstream.settings.stream_usage and not is_rejected

    @property
    def lacks_responses(self) -> bool:
        return self.upstream.settings.responses is False or self.id in self.upstream.chat_only


@dataclass(slots=True, eq=False)
class StreamPosition:
    """How far an upstream's stream has been read, so that its usage can be read after its caller has left."""

    decoder: Decoder
    framer: sse.Framer
    is_finished: bool = False
    """The model has said why it stopped."""
    is_cut: bool = False
    """The upstream broke it off, or ended it without its last event."""
    is_silent: bool = False
    """It has shown no output since its caller left."""

    @classmethod
    def at_start(cls, coding: str, bounds: schema.Bounds) -> "StreamPosition":
        return cls(Decoder(coding, bounds.body), sse.Framer(bounds.event))


@dataclass(slots=True, eq=False, repr=False)
class ModelExchange:
    """As in `Call`, members are grouped by stage."""

    format: WireFormat
    place: PathParams
    source: bytes
    """The caller's body, decoded."""
    body: JsonObject = field(init=False)
    request: RequestSummary = field(init=False)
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
    follows: EarlierRequest | None = None
    # route
    origin: Ownership | None = None
    """Where the stored ids that the request names were made."""
    owed: Sequence[JsonObject] = ()
    plan: ModelRoute | None = None
    """None where nothing is configured that could change the model."""
    choices: list[Choice] = field(init=False)
    """Those that have not been tried yet."""
    choice: Choice = field(init=False)
    cheaper: str | None = None
    """The model that a budget near its limit asks for."""
    # each attempt
    tariff: ModelPrice | None = None
    most_output: int = 0
    """Zero if neither the request nor the configuration says."""
    answers: int = 0
    """How many it asks for."""
    text_bytes: int = 0
    """The size of the request without its inline files."""
    file_tokens: int = 0
    """A guess at the tokens of those files."""
    least_input: int | None = None
    """A low estimate of the prompt's tokens, made only when a budget is short."""
    has_fallback: bool = False
    heard_at: float = 0.0
    """When it last showed that it is at work. Infinity while it reasons, which may be silent."""
    is_body_spent: bool = False
    is_held: bool = False
    """It waits for a person or for its turn, so the model is not to blame for the time."""
    asked_for_usage: bool = False
    """By us and not by the caller, who is then not shown it."""
    is_usage_option_rejected: bool = False
    translator: Translator | None = None
    answer_id: str = ""
    usage: Usage | None = None
    output_bytes: int = 0
    stream: StreamPosition | None = None
    is_answer_whole: bool = False
    """It was read to its end after the caller had left."""
    has_reported_error: bool = False
    """The provider reported an error of its own inside a 200."""
    has_timed_out: bool = False
    first_token_at: float = 0.0
    next_event_number: int = 0
    unkept: Sequence[tuple[str, list[JsonObject] | None]] = ()
    """Ids in the answer whose owner is not stored yet."""
    estimate: Bill | None = None
    """What was charged for the stored response that this call fetches."""
    # all attempts together
    is_journaled: bool = False
    cost: int | None = None
    billed_tokens: int = 0
    secret_names: dict[str, list[str]] | None = None
    """By tool, the arguments that its schema in the request marks as secret. None until they are needed."""
    answer: Transcript | None = None
    """Set if text is recorded."""

    def __post_init__(self) -> None:
        self.body = json_text.parse_object(self.source) if self.format.has_body else {}
        self.request = self.format.read_request(self.body, self.place)

    @property
    def is_downgraded(self) -> bool:
        return bool(self.plan and self.plan.downgraded_to and self.plan.downgraded_to == self.choice.name)

    @property
    def hosted_tools(self) -> list[str]:
        """Those that the provider runs itself."""
        offered = Counter(self.request.tools + self.request.pinned_tools)
        return list(offered - Counter(self.format.run_by_product(self.body)))

    @property
    def runs_remote_tools(self) -> bool:
        """The provider itself may call an MCP server, and that may be a write."""
        return any(name.startswith("mcp.") and each.decision.allow for name, each in self.offers.items())

"""The root of the configuration, and the four sections to which features add keys.

This is the only module of the package that imports from the layers above it: each feature's and app's
`config.py`, and the types of upstream authentication. To add a section, import its class here and give it a
field.
"""

import re
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PrivateAttr, ValidationInfo, field_validator

from adapters.profiles.profile import Stated
from proxy.apps.knowledge.config import Knowledge, Search
from proxy.apps.memory.config import Memory
from proxy.apps.runner.config import Run
from proxy.config.section import Section, Tokens, beside_the_file, folder_of
from proxy.config.sections.audit import Audit
from proxy.config.sections.breaker import Breaker
from proxy.config.sections.identity import Jwt, Level, Role, User
from proxy.config.sections.pins import Pins
from proxy.config.sections.policy import Mode, Policy
from proxy.config.sections.profile import Profile
from proxy.config.sections.routing import Failover, Route, Timeouts
from proxy.config.sections.server import Admin, Bounds
from proxy.config.sections.state import State
from proxy.config.sections.tools import OUTPUT_TOOLS, Approvers, Envelope, Publish, Remember, Retry
from proxy.config.sections.totals import Total
from proxy.config.values import (
    Address,
    AddressValue,
    BaseUrl,
    Duration,
    HeaderName,
    Kind,
    Name,
    PathPattern,
    Pattern,
    RequestLineValue,
    Secret,
    Secrets,
    UpstreamName,
    VariableName,
    Version,
    Wait,
    matching,
    secrets_in_url,
    upstream_url,
)
from proxy.features.approvals.config import Approvals, Idempotency
from proxy.features.bulkheads.config import Bulkhead, Priority
from proxy.features.connections.config import Connections
from proxy.features.guardrails.config import Guardrail, GuardrailName
from proxy.features.quotas.config import Allowance, Budget, Limit, Pace, Price, Runaway, Spend
from proxy.features.redaction.config import Redaction, ResultFields, Screening
from proxy.upstream.auth.registry import AUTH_SECRET_KEYS, AUTH_TYPES, AnyAuth

SchemaName = Annotated[str, matching(r"[A-Za-z0-9_.-]{1,128}", "use ASCII letters, digits and . _ -")]

AUTH_TYPE_NAMES = tuple(AUTH_TYPES)
SECRET_KEYS = frozenset({"api_key", "key", "token", "secret", "sentinel_password"}) | AUTH_SECRET_KEYS
"""The keys whose values have the type `Secret`."""
_SECRET_VARIABLE = re.compile("KEY|TOKEN|SECRET|PASS|CREDENTIAL", re.IGNORECASE)


class Upstream(Section):
    """One entry of `upstreams`: a model provider or a tool service."""

    kind: Literal["openai", "anthropic", "gemini", "bedrock", "http", "mcp", "sql", "queue", "soap", "memory"]
    url: str = ""
    command: list[str] = []
    environment: dict[VariableName, str] = {}
    processes: int = Field(default=16, gt=0)
    wsdl: str | None = None
    api_key: Secret | None = None
    auth: AnyAuth | None = None
    env: VariableName | None = None
    listen: AddressValue | None = None
    public_url: BaseUrl | None = None
    sign_in: Literal["relay", "direct"] = "relay"
    passthrough: list[PathPattern] = []
    barred: list[Kind] = []
    refuse_labels: list[Name] = []
    stream_usage: bool = True
    responses: bool | None = None
    max_tokens_key: Literal["max_tokens", "max_completion_tokens"] | None = None
    api_version: Name | None = None
    unknown_ids: Literal["refuse", "allow"] = "refuse"
    timeouts: Timeouts = Timeouts()
    breaker: Breaker = Breaker()
    pace: Pace | None = None

    _folder: Path = PrivateAttr()

    def model_post_init(self, context: Any) -> None:
        self._folder = (context or {}).get("folder", Path.cwd())

    @property
    def folder(self) -> Path:
        """The folder of the configuration file, in which `command` runs."""
        return self._folder

    @field_validator("url")
    @classmethod
    def _fits_its_kind(cls, url: str, info: ValidationInfo) -> str:
        return upstream_url(url, info.data.get("kind", "http"), folder_of(info))

    @field_validator("wsdl")
    @classmethod
    def _is_a_url_or_a_file(cls, wsdl: str, info: ValidationInfo) -> str:
        return wsdl if "://" in wsdl else str(beside_the_file(Path(wsdl), info))

    @property
    def is_provider(self) -> bool:
        return self.kind in ("openai", "anthropic", "gemini", "bedrock")

    @property
    def is_mounted(self) -> bool:
        """Whether the upstream is served under `/<name>`, where a product speaks its protocol as before."""
        return self.kind not in ("sql", "queue", "soap", "memory")

    def passes_through(self, path: str) -> bool:
        """Returns whether `passthrough` lets this path be relayed uninspected."""
        return any(
            path.startswith(each[:-1]) if each.endswith("*") else path == each for each in self.passthrough
        )

    @property
    def takes_callers_credentials(self) -> bool:
        """Whether the caller's own credentials are forwarded, because the upstream has none configured."""
        return self.auth is None and self.kind in ("http", "mcp", "soap") and not self.command

    @cached_property
    def takes_callers_key(self) -> bool:
        """Whether a provider gets the caller's own key, by `auth: {type: caller}`."""
        return self.auth is not None and self.auth.callers_keys_from is not None

    @property
    def keys_from(self) -> list[str]:
        """The other upstreams whose callers' keys this one gets."""
        return (self.auth.callers_keys_from if self.auth else None) or []

    def secrets(self) -> list[str]:
        in_environment = (text for name, text in self.environment.items() if _SECRET_VARIABLE.search(name))
        return [*secrets_in_url(self.url), *in_environment, *super().secrets()]


class Deployment(Section):
    """One entry of a model's `deployments`: a key, a region or a server at which the model is served."""

    upstream: str
    id: Name | None = None
    weight: int = Field(default=1, ge=0, le=10**9)


class Model(Section):
    """One entry of `models`."""

    upstream: str = ""
    deployments: list[Deployment] = []
    id: Name | None = None
    fallback: list[Name] = []
    max_tokens: Tokens | None = None
    drop: list[str] = []
    profile: Profile | None = None
    price: Price | None = None
    breaker: Breaker | None = None

    @cached_property
    def stated(self) -> Stated:
        """What `profile` and `drop` change of the model's built-in profile."""
        return (self.profile or Profile()).stated(self.drop)

    @cached_property
    def served_at(self) -> tuple[Deployment, ...]:
        """The deployments, drained ones last. A model with `upstream` has one."""
        listed = self.deployments or [Deployment(upstream=self.upstream)]
        return tuple(sorted(listed, key=lambda each: not each.weight))

    @property
    def upstreams(self) -> list[str]:
        """The name of each upstream that serves the model."""
        return [each.upstream for each in self.served_at]

    def id_at(self, deployment: Deployment, name: str) -> str:
        """Returns the provider's name for the model at one deployment. `name` is its key under `models`."""
        return deployment.id or self.id or name


class Agent(Section):
    """One entry of `agents`: a product, and what it is granted."""

    key: Secrets = []
    mode: Mode | None = None
    trust_user: bool = False
    require_jwt: bool = False
    client_ids: list[str] = []
    baggage: bool = False
    models: list[Pattern] = []
    tools: list[Pattern] = []
    deny_tools: list[Pattern] = []
    delegates_to: list[Name] = []
    direct_access: list[Literal["client_secrets", "calls"]] = []
    output_tools: list[Pattern] = OUTPUT_TOOLS
    roles: list[str] = []
    level: Level = "execution"
    default_model: Name | None = None
    simple_model: Name | None = None
    simple_intents: list[str] = ["faq", "classify", "extract"]
    max_tokens: Tokens | None = None
    budget: Allowance | None = None
    bulkhead: Bulkhead = Bulkhead()
    priority: Priority = "normal"
    runaway: Runaway | None = None
    redaction: Redaction | None = None
    screening: Screening | None = None
    knowledge: Search = Search()
    run: Run | None = None

    @property
    def key_values(self) -> list[str]:
        """The agent's configured keys. The first is the one that Sidegate gives to a product."""
        return [each.get_secret_value() for each in self.key]


class Tool(Section):
    """One entry of `tools`, also called the tool's descriptor."""

    aliases: list[Name] = []
    description: str = ""
    version: Version | None = None
    enabled: bool = True
    parameters: dict[str, Any] = {}
    returns: dict[str, Any] = {}
    bind: dict[str, Literal["tenant", "user"]] = {}

    upstream: str | None = None
    request: RequestLineValue | None = None
    query: list[str] = []
    headers: dict[HeaderName, str] = {}
    body: str | None = None
    encoding: Literal["json", "form"] = "json"
    brackets: list[str] = []
    statement: str | None = None
    writes: bool = False
    publish: Publish | None = None
    operation: str | None = None
    remote_name: str | None = None
    answer: Envelope | None = None

    permission: Level = "execution"
    roles: list[str] = []
    context: list[Name] = []
    requires_confirmation: bool = False
    approvers: Approvers | None = None
    untrusted: bool = False
    outbound: bool = False
    data_labels: list[Name] = []
    refuse_labels: list[Name] = []
    result_fields: ResultFields = {}
    remember: Remember | None = None

    idempotent: bool | None = None
    timeout: Duration | None = None
    retry: Retry | None = None
    breaker: Breaker | None = None
    resumes: int = Field(default=3, ge=0)
    page_size: int | None = Field(default=None, ge=0)
    cache: Duration | None = None
    sensitive: list[str] = []
    audit: Literal["minimal", "arguments", "full"] = "arguments"


class Config(Section):
    """The whole configuration. Each field is a top-level key."""

    listen: AddressValue = Address("127.0.0.1", 7070)
    public_url: BaseUrl | None = None
    mode: Mode = "enforce"
    default_agent: str | None = None
    drain: Duration = 25.0
    drain_delay: Wait = 0.0
    admin: Admin = Admin()
    state: State = Field(default_factory=dict, validate_default=True)
    audit: Audit = Audit()
    policy: Policy = Policy()
    jwt: Jwt | None = None
    upstreams: dict[UpstreamName, Upstream] = {}
    models: dict[Name, Model] = {}
    routes: list[Route] = []
    failover: Failover = Failover()
    roles: dict[str, Role] = {}
    users: dict[str, User] = {}
    agents: dict[Name, Agent] = {}
    tools: dict[Name, Tool] = {}
    schemas: dict[SchemaName, dict[str, Any]] = {}
    pins: Pins = Pins()
    connections: Connections = Connections()
    approvals: Approvals = Approvals()
    idempotency: Idempotency = Idempotency()
    memory: Memory = Memory()
    knowledge: Knowledge = Knowledge()
    limits: list[Limit] = []
    budgets: list[Budget] = []
    totals: dict[Name, Total] = {}
    spend: Spend = Spend()
    runaway: Runaway = Runaway()
    redaction: Redaction = Redaction()
    screening: Screening = Screening()
    guardrails: dict[GuardrailName, Guardrail] = {}
    bounds: Bounds = Bounds()

    @property
    def audit_dir(self) -> Path:
        return self.audit.dir or self.state.dir / "audit"

    @property
    def knowledge_file(self) -> Path:
        return self.knowledge.file or self.state.dir / "knowledge.db"

    @property
    def audit_redis(self) -> State | None:
        """The settings of the Redis that takes the audit log's stream and heads, or None."""
        stream = self.audit.stream
        if stream and stream.redis:
            own = {"redis": stream.redis, "tls": stream.tls, "sentinel_password": stream.sentinel_password}
            return self.state.model_copy(update=own)
        return self.state if self.state.redis else None

    def mode_of(self, agent: str) -> Mode:
        """Returns the agent's own mode, or else the top-level one."""
        return self.agents[agent].mode or self.mode

    def redaction_of(self, agent: str) -> Redaction:
        """Returns the agent's own section, or else the top-level one."""
        own = self.agents[agent].redaction
        return self.redaction if own is None else own

    def screening_of(self, agent: str) -> Screening:
        """Returns the agent's own section, or else the top-level one."""
        own = self.agents[agent].screening
        return self.screening if own is None else own

    def runaway_of(self, agent: Agent) -> Runaway:
        """Returns the agent's runaway guards. The default guard is off where nobody could approve."""
        may_have_approver = self.admin.token or self.admin.audience or self.state.redis
        default = Runaway() if may_have_approver else Runaway(failures=0)
        return default.overlaid(self.runaway).overlaid(agent.runaway)

    def secrets(self) -> list[str]:
        return list(super().secrets())

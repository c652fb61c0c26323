"""Every configuration key, with those of the sections that it imports."""

import base64
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import unquote, urlsplit

from pydantic import Field, PrivateAttr, SecretStr, ValidationInfo, field_validator

from proxy.apps.knowledge.config import Knowledge, Search
from proxy.apps.memory.config import Memory
from proxy.apps.runner.config import Run
from proxy.config import redis_url
from proxy.config.audit import Audit, Stream
from proxy.config.section import FilePath, Money, Section, Tokens, beside_the_file, folder_of
from proxy.config.tls import Tls
from proxy.config.values import (
    Address,
    AddressValue,
    BaseUrl,
    Duration,
    HeaderName,
    Name,
    PathPattern,
    Pattern,
    Patterns,
    RequestLineValue,
    Secret,
    Share,
    Size,
    Texts,
    UpstreamName,
    Url,
    VariableName,
    Version,
    Wait,
    matching,
    upstream_url,
)
from proxy.features.quotas.config import Allowance, Budget, Bulkhead, Limit, Pace, Priority, Runaway, Spend
from proxy.features.redaction.config import Kind, Redaction, ResultFields, Screening

Level = Literal["read_only", "execution", "admin"]
SchemaName = Annotated[str, matching(r"[A-Za-z0-9_.-]{1,128}", "use ASCII letters, digits and . _ -")]
Mode = Literal["enforce", "observe"]
LEVELS: tuple[Level, ...] = ("read_only", "execution", "admin")

AUTO = "auto"
KEY_PREFIX = "sg-"
SECRET_KEYS = ("api_key", "key", "token", "password", "secret", "value", "sentinel_password")
"""The keys whose values have the type `Secret`."""
OUTPUT_TOOLS = [
    "final_result",  # pydantic-ai
    "final_result_*",  # pydantic-ai, for each member of a union
    "final_answer",  # smolagents
    "json",  # The Vercel AI SDK
    "json_tool_call",  # LiteLLM
    "set_model_response",  # Google's ADK
    "StructuredOutput",  # The Claude Agent SDK and opencode
    "structured_output",  # CrewAI
    "generate_response",  # AgentScope
]
_SECRET_VARIABLE = re.compile("KEY|TOKEN|SECRET|PASS|CREDENTIAL", re.IGNORECASE)


class Admin(Section):
    listen: AddressValue = Address("127.0.0.1", 7071)
    token: Secret | None = None
    audience: str | None = None


class Outage(Section):
    limits: Literal["local", "refuse"] = "local"
    budgets: Literal["refuse", "allow"] = "refuse"
    duplicates: Literal["refuse", "allow"] = "refuse"
    taint: Literal["refuse", "allow"] | None = None


class State(Section):
    dir: FilePath = Field(Path(".sidegate"), validate_default=True)
    redis: Secret | None = None
    namespace: UpstreamName = "sidegate"
    tls: Tls = Tls()
    sentinel_password: Secret | None = None
    timeout: Duration = 1.0
    lease: Duration = 30.0
    outage: Outage = Outage()

    @field_validator("redis")
    @classmethod
    def _is_an_address(cls, url: SecretStr) -> SecretStr:
        redis_url.parse(url.get_secret_value())
        return url

    @field_validator("lease")
    @classmethod
    def _outlasts_its_renewals(cls, lease: float) -> float:
        if lease < 1:
            raise ValueError("write at least 1s")
        return lease


class Policy(Section):
    dir: FilePath | None = None
    bundle: FilePath | None = None
    opa: BaseUrl | None = None
    token: Secret | None = None
    timeout: Duration = 1.0
    shadow: FilePath | None = None


class Jwt(Section):
    issuer: str
    audience: str
    jwks_url: Url | None = None
    secret: Secret | None = None
    jwks_refresh: Duration = 300.0
    user_claim: str = "sub"
    tenant_claim: str = "tenant"
    roles_claim: str = "roles"


class BearerAuth(Section):
    type: Literal["bearer"]
    token: Secret


class BasicAuth(Section):
    type: Literal["basic"]
    username: str
    password: Secret

    @property
    def encoded(self) -> str:
        return base64.b64encode(f"{self.username}:{self.password.get_secret_value()}".encode()).decode()


class HeaderAuth(Section):
    type: Literal["header"]
    name: HeaderName
    value: Secret


class HmacAuth(Section):
    type: Literal["hmac"]
    secret: Secret
    header: HeaderName = "X-Signature"
    timestamp_header: HeaderName = "X-Timestamp"


Auth = Annotated[BearerAuth | BasicAuth | HeaderAuth | HmacAuth, Field(discriminator="type")]


class Timeouts(Section):
    connect: Duration = 5.0
    first_byte: Duration = 600.0
    idle: Duration = 300.0


class Breaker(Section):
    failures: int = Field(default=5, gt=0)
    error_rate: Share = 0.5
    window: Duration = 60.0
    min_calls: int | None = Field(default=None, gt=0)
    cooldown: Duration = 30.0
    probes: int = Field(default=1, gt=0)


class Upstream(Section):
    kind: Literal["openai", "anthropic", "gemini", "http", "mcp", "sql", "queue", "soap", "memory"]
    url: str = ""
    command: list[str] = []
    environment: dict[VariableName, str] = {}
    processes: int = Field(default=16, gt=0)
    wsdl: str | None = None
    api_key: Secret | None = None
    auth: Auth | None = None
    env: VariableName | None = None
    listen: AddressValue | None = None
    passthrough: list[PathPattern] = []
    barred: list[Kind] = []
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
        """That of the configuration file, where `command` runs."""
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
        return self.kind in ("openai", "anthropic", "gemini")

    @property
    def is_mounted(self) -> bool:
        """A product can speak to it through the sidecar as it did before."""
        return self.kind not in ("sql", "queue", "soap", "memory")

    def passes_through(self, path: str) -> bool:
        return any(
            path.startswith(each[:-1]) if each.endswith("*") else path == each for each in self.passthrough
        )

    @property
    def takes_callers_credentials(self) -> bool:
        return self.auth is None and self.kind in ("http", "mcp", "soap") and not self.command


class Price(Section):
    """For a million tokens."""

    input: Money
    output: Money
    cached: Money | None = None
    cache_write: Money | None = None
    cache_write_1h: Money | None = None
    image_input: Money | None = None
    image_output: Money | None = None
    audio_input: Money | None = None
    audio_output: Money | None = None


class Model(Section):
    upstream: str
    id: Name | None = None
    fallback: list[Name] = []
    max_tokens: Tokens | None = None
    drop: list[str] = []
    price: Price | None = None
    breaker: Breaker | None = None


class Failover(Section):
    attempts: int = Field(default=3, gt=0)
    first_byte: Duration | None = None
    whole_answer: Duration | None = None
    deadline: Duration = 900.0


class When(Section):
    task: Patterns = []
    intent: Patterns = []
    agent: Patterns = []
    tenant: Patterns = []
    model: Patterns = []
    min_prompt_tokens: Tokens | None = None
    max_prompt_tokens: Tokens | None = None
    findings: list[Kind] = []
    api: Literal["generate", "embed"] = "generate"


class Route(Section):
    name: Name | None = None
    when: When = When()
    model: Name | None = None
    split: dict[Name, Annotated[int, Field(ge=0)]] = {}
    fallback: list[Name] | None = None
    max_tokens: Tokens | None = None
    failover: Failover = Failover()

    def models(self) -> list[str]:
        return [*filter(None, [self.model]), *self.split, *(self.fallback or [])]


class Role(Section):
    level: Level = "read_only"
    reveal: list[Kind] = []


class User(Section):
    tenant: str | None = None
    roles: list[str] = []


class Agent(Section):
    key: Secret | None = None
    mode: Mode | None = None
    trust_user: bool = False
    require_jwt: bool = False
    baggage: bool = False
    models: list[Pattern] = []
    tools: list[Pattern] = []
    deny_tools: list[Pattern] = []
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


class Retry(Section):
    backoff: Literal["none", "linear", "exponential"] = "exponential"
    attempts: int = Field(default=3, gt=0, le=10)
    delay: Duration = 0.2
    max_delay: Duration = 10.0


class Answer(Section):
    """Where a service's own envelope holds things, as dotted paths."""

    code: str | None = None
    ok: Texts = ["0"]
    message: str | None = None
    data: str | None = None


class Publish(Section):
    exchange: str = ""
    routing_key: str = ""
    stream: str = ""


class Approvers(Section):
    user: bool = False
    roles: list[str] = []


class Tool(Section):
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
    answer: Answer | None = None

    permission: Level = "execution"
    roles: list[str] = []
    context: list[Name] = []
    requires_confirmation: bool = False
    approvers: Approvers | None = None
    untrusted: bool = False
    outbound: bool = False
    result_fields: ResultFields = {}

    idempotent: bool | None = None
    timeout: Duration | None = None
    retry: Retry | None = None
    breaker: Breaker | None = None
    resumes: int = Field(default=3, ge=0)
    page_size: int | None = Field(default=None, ge=0)
    cache: Duration | None = None
    sensitive: list[str] = []
    audit: Literal["minimal", "arguments", "full"] = "arguments"


class Webhook(Section):
    url: Url
    secret: Secret


class Approvals(Section):
    wait: Wait = 30.0
    expires: Duration = 1800.0
    webhook: Webhook | None = None
    loopback: Literal["any", "own_agent"] = "any"


class Idempotency(Section):
    retention: Duration = 86400.0
    duplicate_window: Wait = 60.0


class Bounds(Section):
    body: Size = 32 * 1024**2
    event: Size = 32 * 1024**2
    calls: int = Field(default=4096, gt=0)


class Config(Section):
    listen: AddressValue = Address("127.0.0.1", 7070)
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
    approvals: Approvals = Approvals()
    idempotency: Idempotency = Idempotency()
    memory: Memory = Memory()
    knowledge: Knowledge = Knowledge()
    limits: list[Limit] = []
    budgets: list[Budget] = []
    spend: Spend = Spend()
    runaway: Runaway = Runaway()
    redaction: Redaction = Redaction()
    screening: Screening = Screening()
    bounds: Bounds = Bounds()

    @property
    def audit_dir(self) -> Path:
        return self.audit.dir or self.state.dir / "audit"

    @property
    def knowledge_file(self) -> Path:
        return self.knowledge.file or self.state.dir / "knowledge.db"

    @property
    def audit_redis(self) -> State | None:
        """How to reach the Redis that takes the log's stream and its heads, if there is one."""
        stream = self.audit.stream
        if stream and stream.redis:
            own = {"redis": stream.redis, "tls": stream.tls, "sentinel_password": stream.sentinel_password}
            return self.state.model_copy(update=own)
        return self.state if self.state.redis else None

    def mode_of(self, agent: str) -> Mode:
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
        """Returns the agent's guards. The default one is off where there is surely no approver."""
        may_have_approver = self.admin.token or self.admin.audience or self.state.redis
        usual = Runaway() if may_have_approver else Runaway(failures=0)
        return usual.overlaid(self.runaway).overlaid(agent.runaway)

    def secrets(self) -> list[str]:
        return list(_secrets_in(self))


def _secrets_in(value: object) -> Iterator[str]:
    if isinstance(value, BasicAuth):
        yield value.encoded
    if isinstance(value, Upstream | Knowledge) and (password := urlsplit(value.url).password):
        yield from {value.url, password, unquote(password)}
    if isinstance(value, Upstream):
        yield from (text for name, text in value.environment.items() if _SECRET_VARIABLE.search(name))
    # A URL without a password is no secret, and a product may use it too.
    if isinstance(value, State | Stream):
        url = redis_url.parse(value.redis.get_secret_value()) if value.redis else None
        yield from filter(None, {url.password, url.written_password}) if url else ()
        yield from _secrets_in(value.sentinel_password)
        if isinstance(value, Stream) and value.redis and url and url.password:
            yield value.redis.get_secret_value()
    elif isinstance(value, Audit):
        for member in (value.key, *value.previous_keys, value.stream):
            yield from _secrets_in(member)
    elif isinstance(value, SecretStr):
        yield value.get_secret_value()
    elif isinstance(value, Section | dict):
        for member in dict(value).values():
            yield from _secrets_in(member)

"""Every configuration key. `docs/configuration.md` describes them."""

import base64
import re
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import unquote, urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PrivateAttr,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)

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
    RateValue,
    RequestLineValue,
    Secret,
    Size,
    Texts,
    UpstreamName,
    Url,
    VariableName,
    Version,
    Wait,
    upstream_url,
)
from proxy.redaction.detectors import KINDS, Kind

Level = Literal["read_only", "execution", "admin"]
LEVELS: tuple[Level, ...] = ("read_only", "execution", "admin")
Dimension = Literal["agent", "user", "tenant", "model", "tool"]

Tokens = Annotated[int, Field(gt=0)]
Money = Annotated[Decimal, Field(ge=0)]

AUTO = "auto"
KEY_PREFIX = "sg-"
SECRET_KEYS = ("api_key", "key", "token", "password", "secret", "value")
"""The keys whose values have the type `Secret`."""
_SECRET_VARIABLE = re.compile("KEY|TOKEN|SECRET|PASS|CREDENTIAL", re.IGNORECASE)


def _folder(info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    return folder


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    return _folder(info) / path.expanduser()


FilePath = Annotated[Path, AfterValidator(_beside_the_file)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, hide_input_in_errors=True, coerce_numbers_to_str=True
    )

    @model_validator(mode="before")
    @classmethod
    def _blanks_take_defaults(cls, given: Any) -> Any:
        """Known keys only: YAML reads `{level:read_only}` as one unknown key without a value."""
        if not isinstance(given, dict):
            return {} if given is None else given
        return {
            key: value for key, value in given.items() if value is not None or key not in cls.model_fields
        }


class Admin(Section):
    listen: AddressValue = Address("127.0.0.1", 7071)
    token: Secret | None = None
    audience: str | None = None


class State(Section):
    dir: FilePath = Field(Path(".sidegate"), validate_default=True)


class Audit(Section):
    dir: FilePath | None = None
    retention: Duration = 180 * 86400.0
    segment_size: Size = 64 * 1024**2
    claims: list[str] = []


class Policy(Section):
    dir: FilePath | None = None
    bundle: FilePath | None = None
    opa: BaseUrl | None = None
    token: Secret | None = None
    timeout: Duration = 1.0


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
    cooldown: Duration = 30.0


class Upstream(Section):
    kind: Literal["openai", "anthropic", "gemini", "http", "mcp", "sql", "queue", "soap"]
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
    stream_usage: bool = True
    responses: bool | None = None
    max_tokens_key: Literal["max_tokens", "max_completion_tokens"] | None = None
    api_version: Name | None = None
    unknown_ids: Literal["refuse", "allow"] = "refuse"
    timeouts: Timeouts = Timeouts()
    breaker: Breaker = Breaker()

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
        return upstream_url(url, info.data.get("kind", "http"), _folder(info))

    @field_validator("wsdl")
    @classmethod
    def _is_a_url_or_a_file(cls, wsdl: str, info: ValidationInfo) -> str:
        return wsdl if "://" in wsdl else str(_beside_the_file(Path(wsdl), info))

    @property
    def is_provider(self) -> bool:
        return self.kind in ("openai", "anthropic", "gemini")

    @property
    def is_mounted(self) -> bool:
        """A product can speak to it through the sidecar as it did before."""
        return self.kind not in ("sql", "queue", "soap")

    @property
    def takes_callers_credentials(self) -> bool:
        return self.auth is None and self.kind in ("http", "mcp", "soap") and not self.command


class Price(Section):
    """For a million tokens."""

    input: Money
    output: Money
    cached: Money | None = None
    cache_write: Money | None = None


class Model(Section):
    upstream: str
    id: Name | None = None
    fallback: list[Name] = []
    max_tokens: Tokens | None = None
    drop: list[str] = []
    price: Price | None = None


class Failover(Section):
    attempts: int = Field(default=3, gt=0)
    first_byte: Duration = 30.0
    whole_answer: Duration = 300.0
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
    trust_user: bool = False
    require_jwt: bool = False
    baggage: bool = False
    models: list[Pattern] = []
    tools: list[Pattern] = []
    deny_tools: list[Pattern] = []
    roles: list[str] = []
    level: Level = "execution"
    default_model: Name | None = None
    simple_model: Name | None = None
    simple_intents: list[str] = ["faq", "classify", "extract"]
    max_tokens: Tokens | None = None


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

    idempotent: bool | None = None
    timeout: Duration | None = None
    retry: Retry | None = None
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


class Idempotency(Section):
    retention: Duration = 86400.0
    duplicate_window: Wait = 60.0


class Limit(Section):
    per: list[Dimension] = []
    requests: RateValue
    burst: int | None = Field(default=None, gt=0)


class Redaction(Section):
    to_caller: list[Kind] = list(KINDS)
    tool_results: list[Kind] = []


class Bounds(Section):
    body: Size = 32 * 1024**2
    event: Size = 8 * 1024**2
    calls: int = Field(default=4096, gt=0)


class Config(Section):
    listen: AddressValue = Address("127.0.0.1", 7070)
    mode: Literal["enforce"] = "enforce"
    default_agent: str | None = None
    drain: Duration = 25.0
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
    approvals: Approvals = Approvals()
    idempotency: Idempotency = Idempotency()
    limits: list[Limit] = []
    redaction: Redaction = Redaction()
    bounds: Bounds = Bounds()

    @property
    def audit_dir(self) -> Path:
        return self.audit.dir or self.state.dir / "audit"

    def secrets(self) -> list[str]:
        return list(_secrets_in(self))


def _secrets_in(value: object) -> Iterator[str]:
    if isinstance(value, BasicAuth):
        yield value.encoded
    if isinstance(value, Upstream) and (password := urlsplit(value.url).password):
        yield from {value.url, password, unquote(password)}
    if isinstance(value, Upstream):
        yield from (text for name, text in value.environment.items() if _SECRET_VARIABLE.search(name))
    if isinstance(value, SecretStr):
        yield value.get_secret_value()
    elif isinstance(value, Section | dict):
        for member in dict(value).values():
            yield from _secrets_in(member)

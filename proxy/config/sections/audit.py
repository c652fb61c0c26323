"""The keys under `audit`."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, TypeAdapter, field_validator

from proxy.config import redis_url
from proxy.config.section import FilePath, Section
from proxy.config.sections.state import Tls, redis_passwords
from proxy.config.values import Duration, Secret, Size

_SHORTEST_KEY = 32


def _long_enough(key: SecretStr) -> SecretStr:
    if len(key) < _SHORTEST_KEY:
        raise ValueError(f"use at least {_SHORTEST_KEY} random characters, as from `openssl rand -hex 32`")
    return key


def _section_or_switch(given: Any) -> Any:
    """Reads `true` as a `stream` section with its defaults, and `false` as no section."""
    if not isinstance(given, str | bool):
        return given
    try:
        return {} if TypeAdapter(bool).validate_python(given) else None
    except ValueError:
        raise ValueError("write true to use `state.redis`, or put an address under `redis` here") from None


AuditKey = Annotated[Secret, AfterValidator(_long_enough)]


class Stream(Section):
    """The keys under `audit.stream`, for the Redis Stream that records are also sent to."""

    redis: Secret | None = None
    tls: Tls = Tls()
    sentinel_password: Secret | None = None
    max_size: Size = 64 * 1024**2

    @field_validator("redis")
    @classmethod
    def _is_an_address(cls, url: SecretStr) -> SecretStr:
        redis_url.parse(url.get_secret_value())
        return url

    def secrets(self) -> list[str]:
        url = self.redis.get_secret_value() if self.redis else None
        whole = [url] if url and redis_url.parse(url).password else []
        return [*redis_passwords(self.redis, self.sentinel_password), *whole]


class Audit(Section):
    """The keys under `audit`."""

    dir: FilePath | None = None
    retention: Duration = 180 * 86400.0
    segment_size: Size = 64 * 1024**2
    compress_after: Duration = 86400.0
    claims: list[str] = Field(default_factory=list)
    text: bool = False
    readers: list[str] = Field(default_factory=lambda: ["auditor"])
    key: AuditKey | None = None
    previous_keys: list[AuditKey] = Field(default_factory=list)
    stdout: bool = False
    stream: Annotated[
        Stream | None, BeforeValidator(_section_or_switch, json_schema_input_type=Stream | bool)
    ] = None

    @property
    def sinks(self) -> list[str]:
        """The names of the places that records are sent to besides the log's files."""
        return [name for name, is_on in (("stdout", self.stdout), ("stream", self.stream)) if is_on]

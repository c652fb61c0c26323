"""The keys under `audit`."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, TypeAdapter, field_validator

from proxy.config import redis_url
from proxy.config.section import FilePath, Section
from proxy.config.tls import Tls
from proxy.config.values import Duration, Secret, Size

_SHORTEST_KEY = 32


def _long_enough(key: SecretStr) -> SecretStr:
    if len(key) < _SHORTEST_KEY:
        raise ValueError(f"use at least {_SHORTEST_KEY} random characters, as from `openssl rand -hex 32`")
    return key


def _switched(given: Any) -> Any:
    if not isinstance(given, str | bool):
        return given
    try:
        return {} if TypeAdapter(bool).validate_python(given) else None
    except ValueError:
        raise ValueError("write true to use `state.redis`, or put an address under `redis` here") from None


AuditKey = Annotated[Secret, AfterValidator(_long_enough)]


class Stream(Section):
    redis: Secret | None = None
    tls: Tls = Tls()
    sentinel_password: Secret | None = None
    max_size: Size = 64 * 1024**2

    @field_validator("redis")
    @classmethod
    def _is_an_address(cls, url: SecretStr) -> SecretStr:
        redis_url.parse(url.get_secret_value())
        return url


class Audit(Section):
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
    stream: Annotated[Stream | None, BeforeValidator(_switched, json_schema_input_type=Stream | bool)] = None

    @property
    def sinks(self) -> list[str]:
        return [name for name, is_on in (("stdout", self.stdout), ("stream", self.stream)) if is_on]

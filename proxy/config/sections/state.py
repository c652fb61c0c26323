"""The keys under `state`, which say where a sidecar or a fleet stores its state."""

from pathlib import Path
from typing import Literal

from pydantic import Field, SecretStr, field_validator

from proxy.config import redis_url
from proxy.config.section import FilePath, Section
from proxy.config.values import Duration, Secret, Secrets, UpstreamName


class Tls(Section):
    """The certificates for a connection to Redis."""

    ca_file: FilePath | None = None
    cert_file: FilePath | None = None
    key_file: FilePath | None = None


class Outage(Section):
    """The behaviour of each kind of call while Redis is down."""

    limits: Literal["local", "refuse"] = "local"
    budgets: Literal["refuse", "allow"] = "refuse"
    duplicates: Literal["refuse", "allow"] = "refuse"
    suspensions: Literal["allow", "refuse"] = "allow"
    taint: Literal["refuse", "allow"] | None = None


class State(Section):
    """The keys under `state`."""

    dir: FilePath = Field(Path(".sidegate"), validate_default=True)
    key: Secrets = []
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
    def _is_long_enough(cls, lease: float) -> float:
        """Refuses a lease so short that it could expire between its renewals."""
        if lease < 1:
            raise ValueError("write at least 1s")
        return lease

    def secrets(self) -> list[str]:
        keys = (each.get_secret_value() for each in self.key)
        return [*keys, *redis_passwords(self.redis, self.sentinel_password)]


def redis_passwords(url: SecretStr | None, sentinel_password: SecretStr | None) -> list[str]:
    """Returns the passwords for a Redis. The URL without its password is no secret: a product may use it."""
    parsed = redis_url.parse(url.get_secret_value()) if url else None
    in_url = {parsed.password, parsed.written_password} if parsed else ()
    return list(filter(None, [*in_url, sentinel_password.get_secret_value() if sentinel_password else None]))

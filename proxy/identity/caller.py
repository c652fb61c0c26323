"""The (user, agent, context) of a call."""

from dataclasses import dataclass, field

from adapters.errors import Malformed
from adapters.json_text import JsonObject

MAX_VALUE_LENGTH = 256


@dataclass(slots=True)
class User:
    id: str | None = None
    """None for an anonymous user. Unless `trusted`, it only labels audit and limits."""
    tenant: str | None = None
    trusted_tenant: str | None = None
    """The tenant, if policy may rely on it."""
    trusted: bool = False
    verified: bool = False
    roles: list[str] = field(default_factory=list)
    level: str = "read_only"
    reveal: list[str] = field(default_factory=list)
    claims: JsonObject = field(default_factory=dict)


@dataclass(slots=True)
class Stated:
    """What the product says about a call, in its `X-Sidegate-*` headers or its baggage."""

    key: str | None = None
    user_token: str | None = None
    user: str | None = None
    tenant: str | None = None
    session: str | None = None
    task: str | None = None
    intent: str | None = None
    labels: list[str] = field(default_factory=list)


def checked(value: str, what: str) -> str | None:
    """An identifier from a caller becomes a key of tables and a field of records."""
    if len(value) > MAX_VALUE_LENGTH or not value.isprintable():
        raise Malformed(f"{what} must be at most {MAX_VALUE_LENGTH} printable characters, in UTF-8")
    return value or None

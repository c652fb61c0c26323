"""The user and the context of a call."""

import re
from dataclasses import dataclass, field

from adapters.errors import Malformed
from adapters.json_text import JsonObject
from proxy.config.sections.identity import Level
from proxy.identity.issued_key import IssuedKey

MAX_VALUE_LENGTH = 256
_NOT_TEXT = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


@dataclass(slots=True, eq=False)
class User:
    """The person for whom a call is made. Calls may share one, so it is not changed once it is made."""

    id: str | None = None
    """The user's id, or None if anonymous. Unless it is `trusted`, it only labels records and limits."""
    tenant: str | None = None
    trusted_tenant: str | None = None
    """The tenant, if policy may rely on it."""
    trusted: bool = False
    """Whether a token or an agent with `trust_user` vouches for the id."""
    verified: bool = False
    """Whether the id comes from a verified token."""
    roles: list[str] = field(default_factory=list)
    token_roles: list[str] = field(default_factory=list)
    level: Level = "read_only"
    reveal: list[str] = field(default_factory=list)
    claims: JsonObject = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class ClientContext:
    """The context that the product states for a call, in its `X-Sidegate-*` headers or its baggage."""

    key: str | None = field(default=None, repr=False)
    """The Sidegate key, from whichever header it came in."""
    user_token: str | None = field(default=None, repr=False)
    user: str | None = None
    tenant: str | None = None
    session: str | None = None
    task: str | None = None
    intent: str | None = None
    labels: list[str] = field(default_factory=list)
    issued_key: IssuedKey | None = None
    """The issued key that identified the agent. It is here so that it follows a call into its subrequests."""


def checked(value: str, what: str) -> str | None:
    """Returns a caller's identifier, or None if it is empty.

    It raises Malformed for a long or unprintable one, since it becomes a key of tables and part of records.
    """
    if len(value) > MAX_VALUE_LENGTH or _NOT_TEXT.search(value):
        raise Malformed(
            f"{what} must be at most {MAX_VALUE_LENGTH} characters of UTF-8, without control characters"
        )
    return value or None

"""The interface of an authentication type, and what a type may read of a call."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Protocol

from multidict import CIMultiDict

from proxy.config.section import Section

if TYPE_CHECKING:  # The configuration imports this module, and identity imports the configuration.
    from proxy.identity.caller import ClientContext, User
    from proxy.upstream.auth.oauth.token import Token
    from proxy.upstream.auth.source import Services, TokenSource


class Caller(Protocol):
    """The party for whom a request is sent. The pipeline's `Caller` is one."""

    @property
    def agent(self) -> str: ...

    @property
    def user(self) -> "User": ...

    @property
    def context(self) -> "ClientContext": ...


@dataclass(slots=True)
class OutgoingRequest:
    """A request as the upstream will receive it. Authentication may change `target` and `headers`."""

    method: str
    host: str
    """The value of the Host header."""
    target: str
    """The path and the query, percent-encoded."""
    headers: CIMultiDict[str]
    body: bytes
    """The whole body. It is empty for a streamed upload, which a type with `needs_body` never gets."""
    token: "Token | None" = None
    """The OAuth token that the request carries. If one is set beforehand, that one is sent."""


class Auth(Section):
    """An upstream's `auth` section, and the behaviour that it configures.

    A subclass narrows `type` to a `Literal` of its name, and gives each field a description for the
    configuration reference. It overrides `static_headers`, `authenticate` or both, or else `token_source`.
    The scrubber learns its `Secret` fields from `secrets`, which a type overrides if it sends a secret in
    another form.
    """

    type: str

    needs_body: ClassVar[bool] = False
    """Whether `authenticate` reads the body, so that an upload must be read whole before it is sent."""
    is_in_the_url: ClassVar[bool] = False
    """Whether the secret is part of the URL, which a service repeats in the links of any response."""
    uses_tokens: ClassVar[bool] = False
    """Whether the type gets bearer tokens from an authorization server, and so overrides `token_source`."""
    is_per_user: ClassVar[bool] = False
    """Whether each user has a token of their own, so that nothing which it fetched may serve another."""

    @property
    def stores_tokens(self) -> bool:
        return self.uses_tokens

    def token_source(self, services: "Services") -> "TokenSource | None":
        """Returns the source of the upstream's tokens. It is called once, when the configuration loads."""
        return None

    def static_headers(self) -> Mapping[str, str]:
        """Returns the headers that every request gets. It is called once, when the configuration loads."""
        return {}

    async def authenticate(self, request: OutgoingRequest, caller: Caller | None) -> None:
        """Adds the credentials that depend on the request, the caller or the time.

        It runs for each attempt and each redirect, after every other change to the request. If it raises,
        nothing is sent. `caller` is None for a request that the sidecar or a command makes for itself.
        """

    def note_rejection(self, status: int) -> None:
        """Learns that the upstream answered a request with 401 or 403, which may be for its credentials."""

    @property
    def missing_extra(self) -> str | None:
        """The extra that this type needs, if it is not installed."""
        return None

    @property
    def secret_variables(self) -> tuple[str, ...]:
        """The environment variables from which the type's library reads a secret by itself."""
        return ()

    @property
    def callers_keys_from(self) -> list[str] | None:
        """The other upstreams whose callers' keys this one gets too, or None if it gets no caller's key."""
        return None

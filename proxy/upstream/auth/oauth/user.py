"""The tokens that users have consented to, one for each agent, tenant, user and upstream."""

import hashlib
from dataclasses import dataclass
from typing import NamedTuple, Self

from adapters import json_text
from adapters.json_text import JsonObject
from proxy.config.schema import Upstream
from proxy.errors import ProxyError
from proxy.storage.token_store import Slot
from proxy.upstream.auth.base import Caller
from proxy.upstream.auth.oauth.challenges import bearer_parameters, scopes_in
from proxy.upstream.auth.oauth.endpoint import OAuthError, TokenEndpoint
from proxy.upstream.auth.oauth.failures import log_failure, token_unavailable
from proxy.upstream.auth.oauth.keeper import Grant, TokenKeeper
from proxy.upstream.auth.oauth.token import Token
from proxy.upstream.auth.source import Services, TokenSource
from proxy.upstream.auth.types.oauth_user import UserAuth
from proxy.upstream.client import Client

CONNECTION, PENDING = "connection", "pending"
"""The kinds of slot of a connection, and of a consent that its user has yet to confirm."""


class Owner(NamedTuple):
    """The caller and the upstream that a connection is for."""

    upstream: str
    agent: str
    tenant: str | None
    user: str

    @classmethod
    def of(cls, upstream: str, caller: Caller | None) -> Self:
        """Returns the owner for a call. It refuses a user for whom nothing vouches, who could be anybody."""
        if caller is None or not (caller.user.id and caller.user.trusted):
            message = "A connection to a user's own account needs a verified or trusted user."
            error = ProxyError.denied("user", "IDENTITY_REQUIRED", message)
            error.suggestion = "Send the user's JWT, or name the user from an agent that has `trust_user`."
            raise error
        key = caller.context.issued_key  # The user's consent passes down a chain, and never up it.
        return cls(
            upstream, key.chain[0] if key else caller.agent, caller.user.trusted_tenant, caller.user.id
        )

    @classmethod
    def managed_by(cls, upstream: str, caller: Caller) -> Self:
        """Returns the owner for a request that confirms or revokes, which would outlast a delegated key."""
        if (key := caller.context.issued_key) and key.delegator:
            message = f"Only agent '{key.chain[0]}' itself may confirm or revoke its connections."
            error = ProxyError.denied("agent", "CONNECTION_NOT_DELEGATED", message)
            error.suggestion = "Leave this to the agent that delegated."
            raise error
        return cls.of(upstream, caller)

    @property
    def digest(self) -> str:
        return hashlib.sha256(json_text.dump_plain(list(self))).hexdigest()

    def slot(self, kind: str = CONNECTION) -> Slot:
        return Slot(kind, self.agent, self.digest)


class OAuthClient(NamedTuple):
    """Sidegate's client at one authorization server."""

    id: str
    secret: str | None = None
    method: str | None = None
    """The way in which the secret is sent, if that is known."""


@dataclass(frozen=True, repr=False)
class Consent:
    """What is stored with a user's token, in its `notes`. The names of the fields are the JSON's keys."""

    id: str
    """A new id for each consent, since the next one may be for another account."""
    owner: Owner
    binding: str
    """The `binding_of` the upstream when the user consented."""
    created_at: float
    issuer: str | None
    token_url: str
    revocation_url: str | None
    resource: str | None
    scope: str | None
    """The scope that was asked for."""
    client: OAuthClient | None
    """The client that Sidegate registered, or None for the configured one, whose secret may be rotated."""

    def as_notes(self) -> JsonObject:
        return vars(self) | {"owner": list(self.owner), "client": self.client and list(self.client)}

    @classmethod
    def from_notes(cls, notes: JsonObject) -> Self:
        client = notes["client"] and OAuthClient(*notes["client"])
        typed: JsonObject = {"owner": Owner(*notes["owner"]), "client": client}
        return cls(**notes | typed)

    def endpoint(self, http: Client, auth: UserAuth | None) -> TokenEndpoint:
        """Returns the token endpoint with the client that got the consent. A configured one needs `auth`."""
        client = self.client or (configured_client(auth) if auth else None)
        assert client is not None
        return TokenEndpoint(http, self.token_url, *client)


def configured_client(auth: UserAuth) -> OAuthClient | None:
    secret = auth.client_secret.get_secret_value() if auth.client_secret else None
    return OAuthClient(auth.client_id, secret, auth.client_auth) if auth.client_id else None


def binding_of(upstream: Upstream) -> str:
    """Returns a digest of where tokens come from and go to. A consent holds only while it stays the same."""
    auth = upstream.auth
    assert isinstance(auth, UserAuth)
    parts = [upstream.url, auth.issuer, auth.token_url, auth.client_id, auth.resource]
    return hashlib.sha256(json_text.dump_plain([*parts, sorted(scopes_in(auth.scope))])).hexdigest()


class ConsentRequired(ProxyError):
    """A call needs a consent that its user has not given. The feature `connections` adds the link."""

    def __init__(self, owner: Owner, scopes: list[str] | None = None, lacking: str = "") -> None:
        what = "grant more access to" if scopes else "connect"
        message = f"The user must first {what} their account at '{owner.upstream}'."
        reason = "INSUFFICIENT_SCOPE" if scopes else "NOT_CONNECTED"
        reasons = [{"part": "user", "code": reason, "message": message}]
        super().__init__("CONSENT_REQUIRED", message, reasons=reasons)
        self.owner = owner
        self.scopes = scopes or []
        """The scopes to ask for besides the usual ones."""
        self.lacking = lacking
        """The id of the consent that was not enough, if there is one."""


class UserTokens(TokenSource):
    """The tokens of one upstream. Each call reads the store, so a revocation holds at once."""

    is_per_user = True

    def __init__(self, auth: UserAuth, services: Services) -> None:
        self.auth, self.http, self._name = auth, services.client, services.name
        self.binding = binding_of(services.upstream)
        self._keeper = TokenKeeper(services.storage)

    async def token(self, caller: Caller | None, rejected: str | None = None) -> Token:
        owner = Owner.of(self._name, caller)
        try:
            token = await self._keeper.current(_Refresh(self, owner), rejected)
        except OAuthError as error:
            is_misconfigured = error.error == "invalid_client" and self.auth.client_id
            if error.is_transient or is_misconfigured or not (error.error or 400 <= error.status < 404):
                raise token_unavailable(self._name, error) from None
            # Servers have many names for a dead refresh token. It stays stored, in case they meant otherwise.
            log_failure(self._name, error)
            dead = await self._keeper.get(owner.slot())
            raise ConsentRequired(owner, lacking=dead.notes["id"] if dead else "") from None
        if token is None or token.notes["binding"] != self.binding:
            raise ConsentRequired(owner)
        return token

    async def scope(self, caller: Caller) -> str:
        return str((await self.token(caller)).notes["id"])

    async def on_challenge(self, caller: Caller | None, status: int, challenge: str) -> None:
        """Asks for a new consent if that could give what is lacking. A configured `scope` is the limit."""
        asked = bearer_parameters(challenge)
        if status != 403 or asked.get("error") != "insufficient_scope" or self.auth.scope:
            return
        token = await self.token(caller)
        granted, needed = scopes_in(token.scope or token.notes["scope"]), scopes_in(asked.get("scope"))
        if not set(needed) <= set(granted):
            scopes = scopes_in(*needed, token.notes["scope"] or token.scope)
            raise ConsentRequired(Owner.of(self._name, caller), scopes, token.notes["id"])


class _Refresh(Grant):
    needs_store = needs_token = True

    def __init__(self, source: UserTokens, owner: Owner) -> None:
        self.slot, self.basis, self._source = owner.slot(), source.binding, source

    def serves(self, token: Token, now: float) -> bool:
        # An outdated consent is handed back as it is, since its refresh token may be another client's.
        return token.notes["binding"] != self.basis or token.is_valid(now)

    def is_due(self, token: Token, now: float) -> bool:
        return token.notes["binding"] == self.basis and super().is_due(token, now)

    async def renew(self, old: Token | None) -> Token | None:
        if old and old.notes["binding"] != self.basis:
            return old
        if old is None or old.refresh is None:
            return None
        consent = Consent.from_notes(old.notes)
        try:
            endpoint = consent.endpoint(self._source.http, self._source.auth)
            return await endpoint.refresh(old, resource=consent.resource)
        except OAuthError as error:
            if error.error == "invalid_grant":
                return None
            raise

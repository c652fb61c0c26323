"""Exchanges a user's JWT for that user's token at an upstream: RFC 8693, or Entra's on-behalf-of.

A token belongs to the claims of the JWT that it was exchanged for. So a JWT with fewer scopes or roles never
gets it, and a call that is sent later, which has only the claims, finds it again.
"""

import hashlib
import time
from dataclasses import replace

from adapters.json_text import JsonObject
from proxy.errors import ProxyError
from proxy.identity.bearer import unverified_claims
from proxy.storage.token_store import Slot
from proxy.upstream.auth.base import Caller
from proxy.upstream.auth.oauth.endpoint import OAuthError
from proxy.upstream.auth.oauth.failures import log_failure, token_unavailable
from proxy.upstream.auth.oauth.keeper import Grant, TokenKeeper
from proxy.upstream.auth.oauth.requests import TokenRequests
from proxy.upstream.auth.oauth.settings import TokenEndpointAuth
from proxy.upstream.auth.oauth.token import Token
from proxy.upstream.auth.source import Services, TokenSource

LONGEST_REUSE = 3600.0
"""The seconds after which a JWT is exchanged again, so that the server can refuse a barred user."""
_OF_ONE_ISSUE = frozenset(
    {"exp", "iat", "nbf", "jti", "uti", "aio", "rh", "xms_ftd", "at_hash", "c_hash", "nonce"}
)
"""The claims that differ between two JWTs that say the same of their user."""
_ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token"
_ABOUT_THE_CONFIGURATION = (
    "invalid_client",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_target",
)
_KEEP_LONGER_BY = 60.0
"""The seconds that are added to a wait, so that the calls of one minute store their JWT once."""


class TokenExchange(TokenSource):
    """The source of `oauth_exchange`."""

    def __init__(self, auth: TokenEndpointAuth, services: Services, *, is_on_behalf_of: bool) -> None:
        self._upstream, self._is_on_behalf_of = services.name, is_on_behalf_of
        self._keeper = TokenKeeper(services.storage)
        self.requests = TokenRequests(auth, services, is_entra=is_on_behalf_of)

    async def scope(self, caller: Caller) -> str:
        return self._digest(self._verified(caller).user.claims)

    async def token(self, caller: Caller | None, rejected: str | None = None) -> Token:
        return await self._token(self._grant_of(self._verified(caller)), rejected)

    async def keep_for(self, caller: Caller, seconds: float) -> None:
        await self._token(self._grant_of(self._verified(caller), time.time() + seconds), None)

    async def exchanged(self, jwt: str) -> Token:
        """Returns a new token for the JWT. It raises OAuthError."""
        if self._is_on_behalf_of:
            grant_type = "urn:ietf:params:oauth:grant-type:jwt-bearer"
            return await self.requests.send(grant_type, assertion=jwt, requested_token_use="on_behalf_of")
        return await self.requests.send(
            "urn:ietf:params:oauth:grant-type:token-exchange",
            subject_token=jwt,
            subject_token_type=_ACCESS_TOKEN,
            requested_token_type=_ACCESS_TOKEN,
        )

    def _verified(self, caller: Caller | None) -> Caller:
        if caller and caller.user.verified:
            return caller
        message = (
            f"The upstream '{self._upstream}' is called with the user's own token, "
            "so this call needs a user's JWT in X-Sidegate-User-Token."
        )
        error = ProxyError.because("UNAUTHENTICATED", "user", "USER_TOKEN_REQUIRED", message)
        error.is_about_the_target = True
        raise error

    def _digest(self, claims: JsonObject) -> str:
        lasting = {name: value for name, value in claims.items() if name not in _OF_ONE_ISSUE}
        return self.requests.digest(self._is_on_behalf_of, lasting)

    def _grant_of(self, caller: Caller, needed_until: float = 0.0) -> "_Exchange":
        """Returns the grant for the verified claims. The caller's JWT is used only if it has the same."""
        digest = self._digest(caller.user.claims)
        jwt = (caller.context.user_token or "").removeprefix("Bearer ")
        is_usable = _expiry_of(jwt) > time.time() and self._digest(unverified_claims(jwt)) == digest
        return _Exchange(self, Slot("exchange", "", digest), jwt if is_usable else None, needed_until)

    async def _token(self, grant: "_Exchange", rejected: str | None) -> Token:
        try:
            token = await self._keeper.current(grant, rejected)
        except OAuthError as error:
            raise self._refusal(error) from None
        if token is None:
            raise self._denial(
                "USER_TOKEN_EXPIRED",
                f"The user's JWT has expired, and so has their token for the upstream '{self._upstream}'. "
                "Nothing was sent.",
                "Make the call again with a current JWT of the user.",
            )
        return token

    def _refusal(self, error: OAuthError) -> ProxyError:
        if not _is_about_the_user(error):
            return token_unavailable(self._upstream, error)
        log_failure(self._upstream, error)
        denial = self._denial(
            "EXCHANGE_REFUSED",
            f"This user gets no token for the upstream '{self._upstream}'. Its authorization server {error}.",
            "Have the user sign in again, or ask an operator for access.",
        )
        denial.details |= {"claims": error.claims} if error.claims else {}
        return denial

    def _denial(self, code: str, message: str, suggestion: str) -> ProxyError:
        error = ProxyError.denied("user", code, message)
        error.suggestion, error.is_about_the_target = suggestion, True
        return error


class _Exchange(Grant):
    """The grant of one caller, who has a JWT that has not expired, or else only its claims.

    A token's notes hold `jwt_expiry`, of the JWT that it was exchanged for. While a call waits for approval,
    they also hold `needed_until`, and that JWT as `jwt`.
    """

    def __init__(self, source: TokenExchange, slot: Slot, jwt: str | None, needed_until: float) -> None:
        self._source, self.slot, self._jwt, self._needed_until = source, slot, jwt, needed_until
        self.needs_token = self.waits_for_key = jwt is None
        self.needs_store = jwt is None or bool(needed_until)
        self.basis = hashlib.sha256(jwt.encode()).hexdigest() if jwt else ""

    def serves(self, token: Token, now: float) -> bool:
        needed_until = token.notes.get("needed_until", 0.0)
        if not token.is_valid(now) or needed_until < self._needed_until:
            return False
        if self._jwt is None:
            return now < max(token.obtained_at + LONGEST_REUSE, needed_until)
        if self._needed_until and _expiry_of(self._jwt) > token.notes["jwt_expiry"] + _KEEP_LONGER_BY:
            return False  # The newer JWT lets the call wait for longer.
        return _is_reusable(token, now)

    def is_due(self, token: Token, now: float) -> bool:
        return self._jwt is not None and token.is_due(now)

    async def renew(self, old: Token | None) -> Token | None:
        now, notes = time.time(), old.notes if old else {}
        needed_until = max(notes.get("needed_until", 0.0), self._needed_until + _KEEP_LONGER_BY)
        is_needed = needed_until > now
        kept = notes.get("jwt", "") if is_needed else ""
        if self._jwt and old and self._only_needs_notes(old, now):
            jwt, new = self._jwt, old
        elif jwt := self._jwt or (kept if _expiry_of(kept) > now else ""):
            new = await self._source.exchanged(jwt)
        elif old and old.refresh and is_needed:
            try:
                new = await self._source.requests.refresh(old)
            except OAuthError as error:
                if not _is_about_the_user(error):
                    raise
                return None
        elif old and old.is_valid(now) and (is_needed or now < old.obtained_at + LONGEST_REUSE):
            new = old
        else:
            return None
        own: JsonObject = {"jwt_expiry": _expiry_of(jwt)}
        keep_until = min(new.expires_at or now, new.obtained_at + LONGEST_REUSE)
        if not is_needed:
            return replace(new, notes=own, keep_until=keep_until)
        own |= {"needed_until": needed_until, "jwt": max(jwt, kept, key=_expiry_of)}
        return replace(new, notes=own, keep_until=max(keep_until, needed_until))

    def _only_needs_notes(self, old: Token, now: float) -> bool:
        """Returns whether a call that is about to wait can keep the token that there is."""
        is_same_jwt = old.notes["jwt_expiry"] == _expiry_of(self._jwt or "")
        return bool(self._needed_until) and is_same_jwt and _is_reusable(old, now) and not old.is_due(now)


def _is_reusable(token: Token, now: float) -> bool:
    return bool(now < min(token.notes["jwt_expiry"], token.obtained_at + LONGEST_REUSE))


def _is_about_the_user(error: OAuthError) -> bool:
    is_refusal = bool(error.error) and error.status != 401 and not error.is_transient
    return is_refusal and error.error not in _ABOUT_THE_CONFIGURATION


def _expiry_of(jwt: str) -> float:
    try:
        return float(unverified_claims(jwt).get("exp", 0))
    except (ValueError, TypeError, OverflowError):
        return 0.0

"""Verifies user tokens, against a shared secret or a JWKS whose keys rotate."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import jwt
from aiolimiter import AsyncLimiter
from cachetools import FIFOCache

from adapters import json_text
from adapters.errors import Unreadable
from adapters.json_text import JsonObject
from proxy.config.sections.identity import Jwt
from proxy.errors import ProxyError

log = logging.getLogger(__name__)

_PUBLIC_KEY_ALGORITHMS = [f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)]
_PUBLIC_KEY_ALGORITHMS.append("EdDSA")
_SECRET_ALGORITHMS = ["HS256", "HS384", "HS512"]
_CLOCK_SKEW = 5
_MAX_REMEMBERED = 2048
# Made-up key ids must not turn into a flood at the identity provider.
_FETCH_INTERVAL = 1.0
# Keys outlive an outage of the provider, but a withdrawn key must not work for ever.
_LONGEST_OUTAGE = 24 * 3600.0
_FAULTS = {
    jwt.ExpiredSignatureError: "it has expired",
    jwt.ImmatureSignatureError: "it is not valid yet",
    jwt.InvalidAudienceError: "it is for another audience",
    jwt.InvalidIssuerError: "it is from another issuer",
    jwt.InvalidSignatureError: "its signature does not match",
    jwt.InvalidAlgorithmError: "its algorithm is not accepted",
    jwt.MissingRequiredClaimError: "it needs the claims exp, iss, and aud or client_id",
}


def _rejected(why: str) -> ProxyError:
    return ProxyError("UNAUTHENTICATED", f"The user token was rejected: {why}.")


def _check_audience(claims: JsonObject, audience: str, urls: Sequence[str]) -> None:
    """Raises unless the token is for this audience, or for one of these URLs.

    An access token of Amazon Cognito has no `aud`, and names its app client in `client_id`. A token that has
    an `aud` is for those that it names, whichever client asked for it.
    """
    if "aud" in claims:
        named = claims["aud"] if isinstance(claims["aud"], list) else [claims["aud"]]
    elif "client_id" in claims and claims.get("token_use", "access") == "access":
        named = [claims["client_id"]]
    else:
        raise _rejected(_FAULTS[jwt.MissingRequiredClaimError])
    if audience not in named and not any(url in named or f"{url}/" in named for url in urls):
        raise _rejected(_FAULTS[jwt.InvalidAudienceError])


class TokenVerifier:
    """Verifies the JWTs of one issuer, and keeps that issuer's keys current."""

    def __init__(self, settings: Jwt, fetch: Callable[[str], Awaitable[bytes]]) -> None:
        """Takes `fetch`, which returns the body at a URL or raises OSError."""
        self.settings = settings
        self._fetch = fetch
        self._keys: list[tuple[JsonObject, Any]] = []
        self._fetched_at = self._attempted_at = -math.inf
        self._fetching: asyncio.Task[None] | None = None
        self._fetch_limiter = AsyncLimiter(1, _FETCH_INTERVAL)
        self._remembered = FIFOCache[str, JsonObject](_MAX_REMEMBERED)
        """The claims of each token that was verified with the current keys, whatever its audience."""

    async def verify(self, token: str, urls: Sequence[str] = ()) -> JsonObject:
        """Returns the token's claims. Raises UNAUTHENTICATED, or IDENTITY_UNAVAILABLE without keys.

        `urls` are those of the endpoint that was called, which count as audiences for this call alone.
        """
        token = token.removeprefix("Bearer ")
        await self._keep_keys_fresh()
        claims = self._remembered.get(token)
        if claims is None or float(claims["exp"]) <= time.time():
            try:
                claims = await self._decode(token)
            except (jwt.PyJWTError, ValueError, TypeError, OverflowError, RecursionError) as error:
                faults = (why for fault, why in _FAULTS.items() if isinstance(error, fault))
                raise _rejected(next(faults, "it is not a well-formed JWT")) from None
            self._remembered[token] = claims
        _check_audience(claims, self.settings.audience, urls)
        return claims

    async def _decode(self, token: str) -> JsonObject:
        if self.settings.secret:
            key, algorithms = self.settings.secret.get_secret_value(), _SECRET_ALGORITHMS
        else:
            key, algorithms = await self._public_key(jwt.get_unverified_header(token).get("kid"))
        claims = jwt.decode(
            token,
            key,
            algorithms=algorithms,
            issuer=self.settings.issuer,
            leeway=_CLOCK_SKEW,
            options={"require": ["exp"], "verify_sub": False, "verify_aud": False},
        )
        try:  # Claims go into the policy input, so the bounds on other JSON hold for them too.
            return json_text.parse_object(json_text.dump_plain(claims))
        except Unreadable as error:
            raise _rejected(str(error)) from None

    async def _public_key(self, key_id: str | None) -> tuple[Any, list[str]]:
        if not self._keys_named(key_id):
            await asyncio.shield(self._refresh())
        for published, key in self._keys_named(key_id):
            return key, [each for each in _PUBLIC_KEY_ALGORITHMS if published.get("alg", each) == each]
        if self._fetched_at < self._attempted_at:
            raise ProxyError("IDENTITY_UNAVAILABLE", "The keys that verify user tokens could not be fetched.")
        raise _rejected("its key is not in the JWKS")

    def _keys_named(self, key_id: str | None) -> list[tuple[JsonObject, Any]]:
        if key_id is None and len(self._keys) == 1:
            return self._keys
        return [each for each in self._keys if each[0].get("kid") == key_id]

    async def _keep_keys_fresh(self) -> None:
        age = time.monotonic() - self._fetched_at
        if not self._keys or age < self.settings.jwks_refresh:
            return
        refresh = self._refresh()
        if age > self.settings.jwks_refresh + _LONGEST_OUTAGE:
            self._replace_keys([])
        elif self._fetched_at >= self._attempted_at:  # During an outage, no call waits for the fetch.
            await asyncio.shield(refresh)

    def _refresh(self) -> asyncio.Task[None]:
        if self._fetching is None or self._fetching.done():
            self._fetching = asyncio.create_task(self._fetch_keys())
        return self._fetching

    async def _fetch_keys(self) -> None:
        await self._fetch_limiter.acquire()
        try:
            document = json_text.parse_object(await self._fetch(self.settings.jwks_url or ""))
            keys = [
                (each, key) for each in json_text.objects_at(document, "keys") if (key := _signing_key(each))
            ]
            if "keys" not in document:
                raise OSError("it has no `keys`")
        except (OSError, Unreadable) as error:
            if self._fetched_at >= self._attempted_at:
                log.warning("The JWKS could not be fetched, so the last keys stay in use: %s", error)
            self._attempted_at = time.monotonic()
            return
        self._fetched_at = self._attempted_at = time.monotonic()
        if [each[0] for each in keys] != [each[0] for each in self._keys]:
            self._replace_keys(keys)

    def _replace_keys(self, keys: list[tuple[JsonObject, Any]]) -> None:
        self._keys = keys
        self._remembered.clear()


def _signing_key(published: JsonObject) -> Any:
    if published.get("use", "sig") != "sig" or published.get("kty") == "oct":
        return None
    try:
        return jwt.PyJWK(published).key
    except (jwt.PyJWTError, ValueError, TypeError):
        return None  # A set may hold kinds of key that we have no use for.

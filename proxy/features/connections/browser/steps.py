"""Stores a browser's visit to an authorization server, so that any sidecar can serve its return."""

import hmac
import secrets
import time
from typing import NamedTuple, Self

from adapters import json_text
from adapters.json_text import JsonObject
from proxy.core.context import BuildContext
from proxy.features.connections.browser.pages import PageError
from proxy.features.connections.links import Link, digest_of
from proxy.storage.ttl_store import Item, TtlStore
from proxy.upstream.auth.oauth.discovery import AuthorizationServer

_KIND = "authorization"


class Step(NamedTuple):
    """A browser's visit to an authorization server, as it is stored under its `state`."""

    link: Link
    path: str
    """The path to which the browser must come back. Each server has its own, against a mix-up of servers."""
    verifier: str
    issuer: str | None
    needs_iss: bool
    consent: JsonObject | None
    """The consent that is asked for, or None if the visit is a sign-in."""
    is_signed_in: bool

    @classmethod
    def begin(
        cls,
        link: Link,
        path: str,
        server: AuthorizationServer,
        consent: JsonObject | None,
        *,
        is_signed_in: bool,
    ) -> Self:
        needs_iss = server.metadata.get("authorization_response_iss_parameter_supported") is True
        return cls(link, path, secrets.token_urlsafe(48), server.issuer, needs_iss, consent, is_signed_in)

    def packed(self) -> bytes:
        return json_text.dump_plain([self.link.packed().decode(), *self[1:]])

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        link, *rest = json_text.parse(packed)
        return cls(Link.unpack(link.encode()), *rest)


class Steps:
    """The visits that are under way. Each opens once, and only for the browser that began it."""

    def __init__(self, context: BuildContext) -> None:
        self._store, self._lifetime = context.storage.get(TtlStore), context.config.connections.link_lifetime

    async def keep(self, step: Step, browser: str) -> str:
        """Stores the step, and returns its `state`."""
        state, expiry = secrets.token_urlsafe(32), time.time() + self._lifetime
        stored = Item(f"{digest_of(browser)} ".encode() + step.packed(), expiry, step.link.owner.agent)
        await self._store.put(_KIND, digest_of(state), "", stored)
        return state

    async def take(self, state: str, browser: str) -> Step:
        """Returns the step of this browser. Another browser spends it too, since its URL has a code now."""
        name = digest_of(state)
        # Anybody may ask, so only a known state makes the store write.
        item = await self._store.get(_KIND, name, "") and await self._store.take(_KIND, name, "")
        began_in, _, packed = item.value.partition(b" ") if item else (b"", b"", b"")
        if not hmac.compare_digest(began_in, digest_of(browser).encode()):
            raise PageError(400, "This sign-in has expired, or began in another browser", "")
        return Step.unpack(packed)

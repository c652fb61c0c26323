"""What the parts of the admin API share: the process, who is asking, and how to answer."""

import asyncio
import hmac
from typing import Any, NamedTuple, Protocol

from aiohttp import web

from adapters import json_text
from adapters.json_text import JsonObject
from proxy.config.schema import Agent, Config
from proxy.errors import ProxyError
from proxy.generation import Generation
from proxy.http import downstream
from proxy.identity import users
from proxy.identity.caller import User

MAX_BODY_BYTES = 256 * 1024
TOKEN_HOLDER = "admin.token"
_NO_AGENT = Agent(level="read_only")


class Process(Protocol):
    generation: Generation
    is_config_valid: bool
    is_leaving: bool
    changing: asyncio.Lock
    """Held while the generation is being replaced."""

    @property
    def calls_in_flight(self) -> int: ...

    @property
    def audit_lag(self) -> dict[str, int]: ...

    @property
    def file_config(self) -> Config: ...

    async def follow_registry(self, *, is_changed: bool = False) -> None: ...


class Operator(NamedTuple):
    user: User | None
    """None for whoever holds the admin token."""

    @property
    def name(self) -> str:
        return (self.user.id or "") if self.user else TOKEN_HOLDER

    @property
    def tenant(self) -> str | None:
        return self.user.tenant if self.user else None

    @property
    def is_admin(self) -> bool:
        return self.user is None or self.user.level == "admin"


async def identify(request: web.BaseRequest, generation: Generation) -> Operator:
    config, verifier = generation.config, generation.admin_verifier
    given, token = request.headers.get("Authorization", ""), config.admin.token
    if token and hmac.compare_digest(
        given.encode(errors="replace"), f"Bearer {token.get_secret_value()}".encode()
    ):
        return Operator(None)
    if not (verifier and config.jwt and given.startswith("Bearer ") and given.count(".") == 2):
        wanted = "`admin.token`, or a JWT for `admin.audience`"
        raise ProxyError("UNAUTHENTICATED", f"The API needs {wanted}, set and sent as a bearer token.")
    claims = await verifier.verify(given)
    if config.jwt.audience in (claims["aud"] if isinstance(claims.get("aud"), list) else []):
        raise ProxyError("UNAUTHENTICATED", "This token is for the data port too, so an agent may hold it.")
    if users.has_empty_tenant(config.jwt, claims):  # Taken for no tenant, it would reach all of them.
        advice = "Name a tenant in it, or leave it out for an operator of every tenant."
        raise ProxyError(
            "UNAUTHENTICATED", f"This token's {config.jwt.tenant_claim!r} claim is empty. {advice}"
        )
    return Operator(users.verified_user(config, _NO_AGENT, config.jwt, claims, None))


async def body_of(request: web.BaseRequest) -> JsonObject:
    body = await downstream.read_body(request, MAX_BODY_BYTES)
    return json_text.parse_object(body) if body.strip() else {}


def require_audit(generation: Generation) -> None:
    if not generation.audit.log.healthy:
        raise ProxyError("AUDIT_UNAVAILABLE", "The audit log cannot be written, so nothing is changed.")


def answer(body: Any, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    """Bytes are JSON that is already written."""
    headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff", **(headers or {})}
    written = body if isinstance(body, bytes) else json_text.dump(body)
    return web.Response(status=status, headers=headers, body=written, content_type="application/json")

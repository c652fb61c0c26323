"""Identifies the operator behind a request to the admin API, by the admin token or a JWT."""

import hmac

from aiohttp import web

from proxy.admin_support.api import GenerationView, Operator
from proxy.config.schema import Agent
from proxy.errors import ProxyError
from proxy.identity import users

_NO_AGENT = Agent(level="read_only")


async def identify(request: web.BaseRequest, generation: GenerationView) -> Operator:
    """Returns the operator whom the request's bearer token names. Raises UNAUTHENTICATED."""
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
    if users.has_empty_tenant(config.jwt, claims):  # Read as no tenant, the token would reach all.
        advice = "Name a tenant in it, or leave it out for an operator of every tenant."
        raise ProxyError(
            "UNAUTHENTICATED", f"This token's {config.jwt.tenant_claim!r} claim is empty. {advice}"
        )
    return Operator(users.verified_user(config, _NO_AGENT, config.jwt, claims, None))

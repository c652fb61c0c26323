"""Decides whose memory a call reaches. This is ownership and not policy, so it holds in observe mode too."""

import hashlib
import json

from adapters import json_text
from adapters.json_text import JsonObject
from proxy.apps.memory.config import NOT_SHARED, Memory
from proxy.apps.memory.store.base import Space
from proxy.errors import ProxyError
from proxy.identity.caller import User


def owner_of(tenant: str | None, user: str) -> str:
    """Returns the owner id of a user's memory. It is stored, so its form must never change."""
    return _digest("user", tenant, user)


def owner_for(agent: str, user: User) -> str:
    """Returns the owner id of a run.

    For a user who is neither verified nor trusted, only the secrecy of run and session ids protects the
    run.
    """
    return _trusted_owner(user) or _digest("caller", agent, user.tenant, user.id)


def _trusted_owner(user: User) -> str | None:
    is_trusted = user.trusted and user.tenant == user.trusted_tenant
    return owner_of(user.tenant, user.id) if is_trusted and user.id else None


def _digest(*parts: str | None) -> str:
    """Returns a hash of the exact parts. JSON keeps them apart, whatever they hold."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def space_of(settings: Memory, agent: str, user: User, session: str | None, arguments: JsonObject) -> Space:
    """Returns the space that a call's arguments name. Raises ProxyError if the caller may not use it."""
    kind, named = arguments["kind"], arguments.get("agent") or agent
    if named != agent and (kind != "long_term" or agent not in settings.shared.get(named, ())):
        message = f"The {kind} memory of {json_text.quote(named)} is not shared with agent '{agent}'."
        raise ProxyError.denied("agent", NOT_SHARED, message)
    owner = _trusted_owner(user)
    if kind == "long_term":
        if owner is None:
            raise ProxyError.denied(
                "user",
                "IDENTITY_REQUIRED",
                "Long-term memory needs a verified or trusted user, and tenant if one is named.",
            )
        return Space(owner, named, kind)
    if not session:
        raise ProxyError.denied("context", "SESSION_REQUIRED", "Session memory needs X-Sidegate-Session.")
    # An untrusted user's session is an owner of its own.
    return Space(owner or _digest("session", agent, user.tenant, user.id, session), agent, kind, session)

"""Derives whose memory a call reaches. Policy has decided whether the caller may reach it."""

import hashlib
import json
from collections.abc import Sequence

from adapters.json_text import JsonObject
from proxy.apps.memory.store.base import Space
from proxy.identity.caller import User
from proxy.policy.decision import unavailable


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


def scoped_session(session: str, delegators: Sequence[str]) -> str:
    """Returns the name under which a session's notes and turns are kept. No stated session has a newline.

    A delegator holds the key that it delegated, so it must not reach what the agent keeps on its own.
    """
    return "\n".join([session, *delegators])


def space_of(agent: str, user: User, session: str | None, arguments: JsonObject) -> Space:
    """Returns the space that an allowed call's arguments name."""
    kind, owner = arguments["kind"], _trusted_owner(user)
    if kind == "long_term" and owner:
        return Space(owner, arguments.get("agent") or agent, kind)
    if kind == "session" and session:
        # An untrusted user's session is an owner of its own.
        return Space(owner or _digest("session", agent, user.tenant, user.id, session), agent, kind, session)
    raise unavailable("it allowed memory that has no owner", retryable=False)

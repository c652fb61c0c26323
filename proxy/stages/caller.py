"""Whose a call is, as a key for what is stored."""

import hashlib

from adapters import json_text
from proxy.call import Call
from proxy.routing.reasoning import Scope


def caller_digest(call: Call, *, as_stated: bool = False) -> str:
    """A digest, since a user's id may be a phone number. `as_stated` leaves out what only the body said."""
    user = call.user
    if as_stated and not user.verified and not call.stated.user:
        return digest_of(call.agent, call.stated.tenant, None, user.trusted)
    return digest_of(call.agent, user.tenant, user.id, user.trusted)


def digest_of(agent: str, tenant: str | None, user: str | None, is_trusted: bool) -> str:
    return hashlib.sha256(json_text.dump_plain([agent, tenant, user, is_trusted])).hexdigest()


def reasoning_scope(call: Call, upstream: str) -> Scope:
    """Returns the key under which a model's reasoning is kept for one caller and one upstream."""
    return Scope(call.agent, caller_digest(call), upstream)

"""The identity of a request's caller: the agent, the user, and the context that the product states."""

import hashlib
from typing import NamedTuple

from adapters import json_text
from proxy.identity.caller import ClientContext, User


class Caller(NamedTuple):
    """The identity behind a request. The agent's name is empty until a key has identified it."""

    agent: str
    user: User
    context: ClientContext
    is_observed: bool = False
    """Whether the agent is in observe mode."""

    @property
    def digest(self) -> str:
        """The key of this caller's stored state. It is a digest, since a user's id may be a phone number."""
        return digest_of(self.agent, self.user.tenant, self.user.id, self.user.trusted)

    @property
    def header_digest(self) -> str:
        """The same as `digest`, without a user named only in the body, whom other endpoints cannot see."""
        if self.user.verified or self.context.user:
            return self.digest
        return digest_of(self.agent, self.context.tenant, None, self.user.trusted)


UNIDENTIFIED = Caller("", User(), ClientContext())


def digest_of(agent: str, tenant: str | None, user: str | None, is_trusted: bool) -> str:
    return hashlib.sha256(json_text.dump_plain([agent, tenant, user, is_trusted])).hexdigest()

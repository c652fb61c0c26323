"""The identity of a request's caller: the agent, the user, and the context that the product states."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from adapters import json_text
from proxy.identity.caller import ClientContext, User
from proxy.identity.delegation import Inheritance, delegators_of


class Caller(NamedTuple):
    """The identity behind a request. The agent's name is empty until a key has identified it."""

    agent: str
    user: User
    context: ClientContext
    is_observed: bool = False
    """Whether the agent is in observe mode."""

    @property
    def digest(self) -> str:
        """The key of this caller's stored state. It is a digest, since a user's id may be a phone number.

        A delegator holds the key that it delegated, so a delegated caller is not the agent on its own.
        """
        key = self.context.issued_key
        others = delegators_of(key.chain) if key else ()
        return digest_of(self.agent, self.user.tenant, self.user.id, self.user.trusted, others)

    @property
    def header_digest(self) -> str:
        """The same as `digest`, without a user named only in the body, whom other endpoints cannot see."""
        if self.user.verified or self.context.user:
            return self.digest
        key = self.context.issued_key
        others = delegators_of(key.chain) if key else ()
        return digest_of(self.agent, self.context.tenant, None, self.user.trusted, others)

    @property
    def agents(self) -> list[str]:
        """The agents whose guards all apply to the call: those that delegated it, and then its own."""
        return self.context.issued_key.chain if self.context.issued_key else [self.agent]

    @property
    def root_digest(self) -> str:
        """The `digest` of the first delegator, whose taint and history its whole chain shares."""
        key = self.context.issued_key
        return digest_of(
            key.chain[0] if key else self.agent, self.user.tenant, self.user.id, self.user.trusted
        )

    @property
    def root_header_digest(self) -> str:
        """The `header_digest` of the first delegator, whose session its whole chain shares."""
        if self.user.verified or self.context.user:
            return self.root_digest
        key = self.context.issued_key
        return digest_of(key.chain[0] if key else self.agent, self.context.tenant, None, self.user.trusted)

    @property
    def root_session(self) -> str | None:
        """The session that the first delegator stated. A chain that was given none has made one up."""
        key = self.context.issued_key
        return Inheritance.of(key).session if key and key.delegator else self.context.session


UNIDENTIFIED = Caller("", User(), ClientContext())


def digest_of(
    agent: str, tenant: str | None, user: str | None, is_trusted: bool, delegators: Sequence[str] = ()
) -> str:
    return hashlib.sha256(json_text.dump_plain([agent, tenant, user, is_trusted, *delegators])).hexdigest()

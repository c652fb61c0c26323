"""A key that Sidegate issued, to an operator or to an agent that delegates, as a request knows it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from adapters.json_text import JsonObject
from proxy.errors import ProxyError


@dataclass(frozen=True, slots=True, eq=False)
class IssuedKey:
    """An issued key without its secret, and with the keys that it was delegated from.

    The names of the fields are the keys of the stored JSON.
    """

    id: str
    agent: str
    """The agent that the key identifies."""
    grants: JsonObject = field(default_factory=dict)
    """Any of `models`, `tools`, `deny_tools` and `level`, which narrow the agent's own."""
    budget: JsonObject | None = None
    """The most that the key and its descendants may spend together, as the request for the key wrote it."""
    expires_at: float | None = None
    delegator: str | None = None
    """The agent that delegated the key, or None if an operator issued it."""
    parent: IssuedKey | None = None
    """The key with which `delegator` called, or None if that was not an issued one."""
    configured_parent: str | None = field(default=None, repr=False)
    """The hash of the configured key with which `delegator` called, if it called with one."""
    user: str | None = None
    """The only user that the key acts for. A delegated key without one acts for nobody."""
    tenant: str | None = None
    claims: JsonObject | None = field(default=None, repr=False)
    """The claims of the token by which the user was verified when the key was delegated."""
    delegation: JsonObject = field(default_factory=dict, repr=False)
    """Whatever else a delegated key inherits. The store does not look into it."""
    name: str | None = None
    created_by: str = ""
    created_at: float = 0.0
    digest: str = field(default="", repr=False)

    def lineage(self) -> Iterator[IssuedKey]:
        """Yields this key, and then each key above it."""
        key: IssuedKey | None = self
        while key:
            yield key
            key = key.parent

    @property
    def chain(self) -> list[str]:
        """The agents that the authority has passed through, from the first one to this key's own."""
        return [*reversed([each.delegator for each in self.lineage() if each.delegator]), self.agent]

    @property
    def fixes_user(self) -> bool:
        return self.user is not None or self.delegator is not None


def key_refusal(key: IssuedKey, at_fault: IssuedKey, code: str, fault: str) -> ProxyError:
    """Returns the error for a key that is no longer valid, through its own fault or an ancestor's."""
    whose = f"The key {key.id}" if at_fault is key else f"The key {key.id} stems from {at_fault.id}, which"
    return ProxyError.because("UNAUTHENTICATED", "agent", code, f"{whose} {fault}.")

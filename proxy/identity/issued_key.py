"""A key that Sidegate issued, to an operator or to an agent that delegates, as a request knows it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from adapters.json_text import JsonObject


@dataclass(frozen=True, slots=True, eq=False)
class IssuedKey:
    """An issued key without its secret, and with the keys that it was delegated from."""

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

"""A suspension: what it stops, why, and for how long."""

from typing import NamedTuple

from adapters import json_text
from adapters.json_text import JsonObject
from proxy.audit import times


class Target(NamedTuple):
    """What a suspension stops. A call must match every member that is given. The narrowest comes first."""

    session: str | None = None
    user: str | None = None
    tool: str | None = None
    model: str | None = None
    agent: str | None = None
    tenant: str | None = None

    @property
    def given(self) -> dict[str, str]:
        return {kind: name for kind, name in zip(self._fields, self, strict=True) if name is not None}

    @property
    def kind(self) -> str:
        """The name of the narrowest member."""
        return next(iter(self.given))

    def described(self) -> str:
        """Returns a phrase such as "the tool 'crm.refund' (agent 'support')"."""
        first, *others = (f"{kind} '{name}'" for kind, name in self.given.items())
        return f"the {first} ({', '.join(others)})" if others else f"the {first}"


class Suspension(NamedTuple):
    """One suspension. It never changes, so copies of it cannot disagree."""

    id: str
    target: Target
    reason: str
    by: str
    """The operator who set it."""
    created_at: float
    expires_at: float | None = None

    def has_expired(self, now: float) -> bool:
        return self.expires_at is not None and now >= self.expires_at

    def packed(self) -> str:
        return json_text.dump_plain(self._asdict() | {"target": self.target.given}).decode()

    @classmethod
    def unpack(cls, packed: bytes) -> "Suspension":
        members = json_text.parse_own(packed)
        return cls(**members | {"target": Target(**members["target"])})

    def shown(self) -> JsonObject:
        """Returns the suspension as the admin API shows it."""
        return {
            "id": self.id,
            **self.target.given,
            "reason": self.reason,
            "by": self.by,
            "created_at": times.of_epoch(self.created_at),
            "expires_at": self.expires_at and times.of_epoch(self.expires_at),
        }

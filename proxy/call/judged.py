"""What policy said of an action."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from adapters.json_text import JsonObject
from proxy.policy.decision import Decision
from proxy.policy.inputs import Action


@dataclass(slots=True)
class Judged:
    action: Action
    decision: Decision
    document: bytes = b""
    """The policy input, unless it is about a tool."""
    waived: Decision | None = None
    """What policy said, where `decision` is the part of it that holds in observe mode."""

    @property
    def said(self) -> Decision:
        return self.waived or self.decision


class Spared(NamedTuple):
    """What would have been done to a call, were its agent not only observed."""

    would: Literal["refuse", "hold", "hide", "remove", "downgrade"]
    reasons: list[JsonObject]
    action: Action | None = None
    """None for the call's own."""

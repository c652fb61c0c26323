"""What policy answered, and the interface of whatever evaluates it."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

from adapters.json_text import JsonObject
from proxy.redaction.detectors import KINDS
from proxy.refusals import Refusal

MAX_INPUT_BYTES = 8 * 1024**2


class PolicyError(Exception):
    """A policy cannot be loaded. The message says what to change."""


def unavailable(why: str, *, retryable: bool = True) -> Refusal:
    message = f"Policy gave no decision, so the call is refused: {why}."
    return Refusal("POLICY_UNAVAILABLE", message, retryable=retryable)


@dataclass(frozen=True, slots=True)
class Decision:
    allow: bool
    reasons: list[JsonObject]
    mask: frozenset[str]
    mask_results: frozenset[str] | None = None
    """None if the decision does not say. Then the configuration does."""
    confirm: bool = False
    """It is allowed once a person has approved it."""

    @classmethod
    def of(cls, result: Any) -> "Decision":
        """Only a boolean true allows."""
        if not isinstance(result, dict) or not isinstance(result.get("allow"), bool):
            raise unavailable("data.sidegate.decision is undefined, or has no boolean `allow`")
        given = result.get("reasons")
        reasons = [_reason(each) for each in given] if isinstance(given, list) else []
        # The engines order a set differently.
        reasons.sort(key=lambda reason: (reason["code"], reason["message"], reason["part"]))
        allow, redact = result["allow"], result.get("redact")
        confirm = allow and result.get("confirm", False) is not False
        mask = _kinds(redact, "to_caller")
        return cls(
            allow,
            reasons,
            frozenset(KINDS) if mask is None else mask,
            _kinds(redact, "tool_results"),
            confirm,
        )

    def unconfirmable(self) -> "Decision":
        """For what cannot be held until somebody approves."""
        message = "Policy wants a person to confirm this, and only a tool's call can be held for that."
        reason = {"part": "policy", "code": "CONFIRMATION_REQUIRED", "message": message}
        return replace(self, allow=False, confirm=False, reasons=[*self.reasons, reason])

    def refusal(self) -> Refusal:
        return Refusal("DENIED", self.explanation(), reasons=self.reasons)

    def explanation(self) -> str:
        return " ".join(reason["message"] for reason in self.reasons) or "Policy does not allow it."


def _kinds(redact: Any, key: str) -> frozenset[str] | None:
    kinds = redact.get(key) if isinstance(redact, dict) else None
    return frozenset(kind for kind in KINDS if kind in kinds) if isinstance(kinds, list) else None


def _reason(given: Any) -> JsonObject:
    """A rule may deny with a bare string, or leave members out."""
    members = given if isinstance(given, dict) else {"message": given}
    code = str(members.get("code", "DENIED"))
    return {
        "part": str(members.get("part", "policy")),
        "code": code,
        "message": str(members.get("message", code)),
    }


class Engine(ABC):
    revision: str
    argument_paths: Collection[tuple[str, ...]] = ()
    """The arguments that the rules are known to read."""
    reads_arguments = True
    """Rules that cannot are not given them, so that calls which differ only in those share a decision."""

    @abstractmethod
    async def decide(self, document: bytes) -> Decision:
        """Raises a refusal when there is no decision."""

    async def decide_all(self, documents: Iterable[bytes]) -> list[Decision]:
        return [await self.decide(document) for document in documents]

    @abstractmethod
    async def close(self) -> None: ...

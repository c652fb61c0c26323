"""What policy answered, and the interface of whatever evaluates it."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from adapters.json_text import JsonObject
from proxy.detection.fields import FieldRule
from proxy.detection.kinds import (
    DIRECTIONS,
    KINDS,
    NUMBER_KINDS,
    REVERSIBLE,
    TREATMENTS,
    Direction,
    RedactionAction,
)
from proxy.errors import OperatorError, ProxyError

MAX_INPUT_BYTES = 8 * 1024**2

ByDirection = Mapping[Direction, Mapping[str, RedactionAction]]


class PolicyError(OperatorError):
    """A policy cannot be loaded. The message says what to change."""


def unavailable(why: str, *, retryable: bool = True) -> ProxyError:
    message = f"Policy gave no decision, so the call is refused: {why}."
    return ProxyError("POLICY_UNAVAILABLE", message, retryable=retryable)


@dataclass(frozen=True, slots=True)
class Decision:
    allow: bool
    reasons: list[JsonObject]
    treatments: ByDirection = field(default_factory=dict)
    fields: tuple[FieldRule, ...] | None = None
    """Of a tool's result. None from a policy that knows only of masks."""
    confirm: bool = False
    """It is allowed once a person has approved it."""
    unconfirmed: bool = False
    """The tool's result cannot be relied on."""
    own_kinds: frozenset[str] = frozenset()
    """The kinds in `treatments` that are not built in, and so must be configured."""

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
        redact = redact if isinstance(redact, dict) else {}
        treatments = _treatments(redact)
        return cls(
            allow,
            reasons,
            treatments,
            _fields(redact),
            confirm,
            result.get("unconfirmed", False) is not False,
            frozenset(kind for kinds in treatments.values() for kind in kinds if kind not in KINDS),
        )

    def unconfirmable(self) -> "Decision":
        """For what cannot be held until somebody approves."""
        message = "Policy wants a person to confirm this, and only a tool's call can be held for that."
        reason = {"part": "policy", "code": "CONFIRMATION_REQUIRED", "message": message}
        return replace(self, allow=False, confirm=False, reasons=[*self.reasons, reason])

    def treatments_beside(self, configured: ByDirection) -> ByDirection:
        """Where a policy says nothing, as an older bundle does, the configuration holds for everybody."""
        said = self.treatments
        if self.fields is not None:
            return said
        unsaid = {
            direction: {kind: each for kind, each in kinds.items() if each != "mask" or direction not in said}
            for direction, kinds in configured.items()
        }
        return strongest(said, unsaid)

    def refusal(self) -> ProxyError:
        refusal = ProxyError("DENIED", self.explanation(), reasons=self.reasons)
        refusal.is_from_policy = True
        return refusal

    def explanation(self) -> str:
        return " ".join(reason["message"] for reason in self.reasons) or "Policy does not allow it."


def strongest(*several: ByDirection) -> ByDirection:
    joined: dict[Direction, dict[str, RedactionAction]] = {}
    for direction, kinds in (item for each in several for item in each.items()):
        own = joined.setdefault(direction, {})
        own |= {kind: max(each, own.get(kind, each), key=TREATMENTS.index) for kind, each in kinds.items()}
    return joined


def _treatments(redact: JsonObject) -> ByDirection:
    listed = {"to_caller": list(NUMBER_KINDS)} | {
        key: each for key, each in redact.items() if isinstance(each, list)
    }
    masks: list[ByDirection] = [
        {direction: dict.fromkeys(map(str, listed[direction]), "mask")}
        for direction in DIRECTIONS
        if direction in listed and direction not in REVERSIBLE
    ]
    return strongest(*masks, *map(_treatment, listed.get("actions", ())))


def _treatment(given: Any) -> ByDirection:
    """A misspelt rule must not pass for one that protects something."""
    match given:
        case {"direction": direction, "kind": str(kind), "action": action} if (
            direction in DIRECTIONS and action in TREATMENTS
        ):
            return {
                direction: {kind: "mask" if action == "replace" and direction not in REVERSIBLE else action}
            }
    raise unavailable(
        "an entry of `redact_actions` lacks a known direction, a kind or a known action", retryable=False
    )


def _fields(redact: JsonObject) -> tuple[FieldRule, ...] | None:
    return tuple(sorted(map(_field, redact["fields"]))) if isinstance(redact.get("fields"), list) else None


def _field(given: Any) -> FieldRule:
    match given:
        case {"path": str(path), "action": "hide" | "mask" as action}:
            return FieldRule(path, action)
    raise unavailable("an entry of `redact_fields` lacks a path, or the action hide or mask", retryable=False)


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
    is_deterministic: bool = False
    """Whether the same input always gets the same decision from this engine, so that it may be cached."""

    @abstractmethod
    async def decide(self, document: bytes) -> Decision:
        """Raises a refusal when there is no decision."""

    async def decide_all(self, documents: Iterable[bytes]) -> list[Decision]:
        return [await self.decide(document) for document in documents]

    @abstractmethod
    async def close(self) -> None: ...

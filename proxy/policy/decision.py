"""A policy decision, how it is read from Rego's result, and the interface of an engine."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from adapters.json_text import JsonObject
from proxy.detection.fields import FieldRule
from proxy.detection.kinds import (
    DIRECTIONS,
    KINDS,
    NUMBER_KINDS,
    REDACTION_ACTIONS,
    REVERSIBLE,
    Direction,
    RedactionAction,
)
from proxy.errors import OperatorError, ProxyError
from proxy.policy import confirmations
from proxy.policy.reach import Reach, selects

if TYPE_CHECKING:
    from proxy.policy.inputs import Action

MAX_INPUT_BYTES = 8 * 1024**2
_REBUILD = (
    "Rebuild it with this release's `sidegate policy build`. For an OPA server, add `--target server` and "
    "reload the server"
)
OUTDATED_RULES = (
    f"its stock rules are outdated or missing, since its decision has no `redact.fields`. {_REBUILD}"
)
GUARDS = {
    "refuse_labels": "`refuse_labels`",
    "restrictions": "the grants of issued and delegated keys",
    "memory": "who may read memory and knowledge",
    "pins": "the pins of MCP tools",
}
"""The names in a decision's `enforces`, each with what an error calls that guard."""
LABELS_UNKNOWN = "DATA_LABELS_UNKNOWN"
"""The code of a denial for want of the conversation's data labels, which the store could not give."""
_NO_DECISION = "Policy gave no decision, so the call is refused: {}."

ByDirection = Mapping[Direction, Mapping[str, RedactionAction]]


class PolicyError(OperatorError):
    """A policy cannot be loaded. The message says what to change."""


def unavailable(why: str, *, retryable: bool = True) -> ProxyError:
    """Returns the error for a call on which policy gave no usable decision."""
    return ProxyError("POLICY_UNAVAILABLE", _NO_DECISION.format(why), retryable=retryable)


class OutdatedRules(ProxyError):
    """A decision shows that its stock rules predate guards that the sidecar relies on."""

    def __init__(self, why: str = OUTDATED_RULES) -> None:
        super().__init__("POLICY_UNAVAILABLE", _NO_DECISION.format(why), retryable=False)
        self.why = why

    @classmethod
    def without(cls, guard: str) -> "OutdatedRules":
        return cls(f"its stock rules are outdated or missing, and do not enforce {GUARDS[guard]}. {_REBUILD}")


@dataclass(frozen=True, slots=True)
class Decision:
    """Whether policy allows an action, why not, and what is redacted if it does."""

    allow: bool
    reasons: list[JsonObject]
    redaction_actions: ByDirection = field(default_factory=dict)
    """The redaction action for each kind of value, in each direction."""
    fields: tuple[FieldRule, ...] = ()
    """The fields of a tool's result that are hidden or masked."""
    confirm: bool = False
    """Whether the action is allowed only once a person has approved it."""
    unconfirmed: bool = False
    """Whether the tool's result is marked as one that cannot be relied on."""
    own_kinds: frozenset[str] = frozenset()
    """The kinds in `redaction_actions` that are not built in, and so must be configured."""
    confirm_reasons: tuple[JsonObject, ...] = ()
    """The reasons for `confirm`, each with the `approvers` that it names, if any."""
    unenforced: frozenset[str] = frozenset()
    """The `GUARDS` that the rules do not say they enforce."""

    @classmethod
    def of(cls, result: Any) -> "Decision":
        """Returns the decision in the value of `data.sidegate.decision`. Only a boolean true allows.

        Raises POLICY_UNAVAILABLE for a value that is no decision, or that comes from outdated stock rules.
        """
        if not isinstance(result, dict) or not isinstance(result.get("allow"), bool):
            raise unavailable("data.sidegate.decision is undefined, or has no boolean `allow`")
        given = result.get("reasons")
        reasons = [_reason(each) for each in given] if isinstance(given, list) else []
        # The engines order a set differently.
        reasons.sort(key=lambda reason: (reason["code"], reason["message"], reason["part"]))
        allow, redact, enforces = result["allow"], result.get("redact"), result.get("enforces")
        confirm = allow and (result.get("confirm", False) is not False or bool(result.get("confirm_reasons")))
        if not isinstance(redact, dict) or not isinstance(redact.get("fields"), list):
            raise OutdatedRules
        redaction_actions = _redaction_actions(redact)
        return cls(
            allow,
            reasons,
            redaction_actions,
            tuple(sorted(map(_field, redact["fields"]))),
            confirm,
            result.get("unconfirmed", False) is not False,
            frozenset(kind for kinds in redaction_actions.values() for kind in kinds if kind not in KINDS),
            _confirm_reasons(result.get("confirm_reasons")) if confirm else (),
            frozenset(each for each in GUARDS if not (isinstance(enforces, list) and each in enforces)),
        )

    def unconfirmable(self) -> "Decision":
        """Returns a denial in place of this decision, for an action that cannot wait for an approval."""
        message = "Policy wants a person to confirm this, and only a tool's call can be held for that."
        if why := [each for each in self.confirm_reasons if each != confirmations.UNEXPLAINED]:
            message += f" {confirmations.explanation_of(why)}"
        reason = {"part": "policy", "code": confirmations.CODE, "message": message}
        return replace(self, allow=False, confirm=False, reasons=[*self.reasons, reason], confirm_reasons=())

    def refusal(self) -> ProxyError:
        if [each["code"] for each in self.reasons] == [LABELS_UNKNOWN]:
            return ProxyError("STATE_UNAVAILABLE", self.explanation(), reasons=self.reasons)
        refusal = ProxyError("DENIED", self.explanation(), reasons=self.reasons)
        refusal.is_from_policy = True
        return refusal

    def explanation(self) -> str:
        return " ".join(reason["message"] for reason in self.reasons) or "Policy does not allow it."


def strongest(*several: ByDirection) -> ByDirection:
    """Returns the union of these actions. Of two for one kind and direction, the stronger holds."""
    joined: dict[Direction, dict[str, RedactionAction]] = {}
    for direction, kinds in (item for each in several for item in each.items()):
        own = joined.setdefault(direction, {})
        own |= {
            kind: max(each, own.get(kind, each), key=REDACTION_ACTIONS.index) for kind, each in kinds.items()
        }
    return joined


def _redaction_actions(redact: JsonObject) -> ByDirection:
    listed = {"to_caller": list(NUMBER_KINDS)} | {
        key: each for key, each in redact.items() if isinstance(each, list)
    }
    masks: list[ByDirection] = [
        {direction: dict.fromkeys(map(str, listed[direction]), "mask")}
        for direction in DIRECTIONS
        if direction in listed and direction not in REVERSIBLE
    ]
    return strongest(*masks, *map(_redaction_action, listed.get("actions", ())))


def _redaction_action(given: Any) -> ByDirection:
    """Reads one entry of `redact_actions`. A misspelt one raises, or it would seem to protect something."""
    match given:
        case {"direction": direction, "kind": str(kind), "action": action} if (
            direction in DIRECTIONS and action in REDACTION_ACTIONS
        ):
            return {
                direction: {kind: "mask" if action == "replace" and direction not in REVERSIBLE else action}
            }
    raise unavailable(
        "an entry of `redact_actions` lacks a known direction, a kind or a known action", retryable=False
    )


def _confirm_reasons(given: Any) -> tuple[JsonObject, ...]:
    try:
        return confirmations.reasons_in(given)
    except ValueError as error:
        raise unavailable(str(error), retryable=False) from None


def _field(given: Any) -> FieldRule:
    match given:
        case {"path": str(path), "action": "hide" | "mask" as action}:
            return FieldRule(path, action)
    raise unavailable("an entry of `redact_fields` lacks a path, or the action hide or mask", retryable=False)


def _reason(given: Any) -> JsonObject:
    """Returns a reason with all three members. A rule may deny with a bare string, or leave members out."""
    members = given if isinstance(given, dict) else {"message": given}
    code = str(members.get("code", "DENIED"))
    return {
        "part": str(members.get("part", "policy")),
        "code": code,
        "message": str(members.get("message", code)),
    }


class Engine(ABC):
    """Evaluates the policy, in this process or on an OPA server."""

    revision: str
    """The name of this version of the rules, for audit records."""
    argument_paths: Collection[tuple[str, ...]] = ()
    """The arguments that the rules are known to read."""
    reads_arguments = True
    """Whether the rules may read a tool's arguments. If not, they are left out, so calls share a decision."""
    is_deterministic: bool = False
    """Whether the same input always gets the same decision from this engine, so that it may be cached."""
    reach: Reach = MappingProxyType({})
    """The actions for which the rules may read each member of `input.context`, as far as that is known."""

    def may_read(self, member: str, action: "Action | None" = None) -> bool:
        """Returns whether a rule may read this member of `input.context`, for this action or for any.

        It is false only when the member cannot change the decision.
        """
        selectors = self.reach.get(member)
        if selectors is None:
            return True
        return bool(selectors) and (action is None or selects(selectors, action))

    @abstractmethod
    async def decide(self, document: bytes, *, is_one_of_many: bool = False) -> Decision:
        """Returns the decision for an input in JSON. Raises POLICY_UNAVAILABLE when there is none.

        `is_one_of_many` says that the request brings so many inputs that they would fill a cache.
        """

    async def decide_all(self, documents: Iterable[bytes]) -> list[Decision]:
        return [await self.decide(document) for document in documents]

    @abstractmethod
    async def close(self) -> None: ...

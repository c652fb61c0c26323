"""The reasons for which policy wants a call approved, and the approvers that follow from them."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from adapters.json_text import JsonObject
from proxy.config.sections.tools import Approvers

CODE = "CONFIRMATION_REQUIRED"
MAX_REASONS = 32
"""The most reasons that a decision keeps. Past it, only a reason that names new approvers is kept."""
UNEXPLAINED = {"part": "policy", "code": CODE, "message": "A policy rule asks for approval."}
_MEMBERS = ("part", "code", "message", "approvers")
_SENTENCE_ENDS = tuple(".!?。！？")


class ApproverGroup(NamedTuple):
    """The people of whom one must approve a call."""

    user: bool = False
    """Whether the call's own user is one of them."""
    roles: tuple[str, ...] = ()
    admin: bool = False

    @classmethod
    def of(cls, members: JsonObject) -> "ApproverGroup":
        """Returns the group of a tool's or a reason's `approvers`, or of what `as_json` returned."""
        return cls(members["user"], tuple(dict.fromkeys(members["roles"])), members.get("admin", False))

    def as_json(self) -> JsonObject:
        return {"user": self.user, "roles": list(self.roles), "admin": self.admin}

    def is_within(self, other: "ApproverGroup") -> bool:
        """Returns whether all of this group are also in the other, so that its approval counts for both."""
        return self.user <= other.user and self.admin <= other.admin and set(self.roles) <= set(other.roles)

    def described(self) -> str:
        """Returns the group in words, such as "somebody with the role finance"."""
        by_role = [f"somebody with the role {' or '.join(self.roles)}"] if self.roles else []
        return " or ".join(["an admin"] * self.admin + ["the call's own user"] * self.user + by_role)


ADMINS, NOBODY = ApproverGroup(admin=True), ApproverGroup()


def reasons_in(given: Any) -> tuple[JsonObject, ...]:
    """Returns the reasons in the `confirm_reasons` of a decision that asks for approval, and at least one.

    Raises ValueError for a reason that is mistyped, since its call would go to the wrong approver.
    """
    if not isinstance(given, list | None):
        raise ValueError("`confirm_reasons` is not a set")
    kept: list[JsonObject] = []
    for reason in sorted(map(_reason, given or [UNEXPLAINED]), key=_order):  # The engines order sets apart.
        if len(kept) < MAX_REASONS or all(each.get("approvers") != reason.get("approvers") for each in kept):
            kept.append(reason)
    return tuple(kept)


def _order(reason: JsonObject) -> tuple[str, ...]:
    return reason["code"], reason["message"], reason["part"], str(reason.get("approvers"))


def _reason(given: Any) -> JsonObject:
    members = given if isinstance(given, dict) else {"message": given}
    if not members.keys() <= set(_MEMBERS):
        raise ValueError(f"an entry of `confirm_reasons` has a member other than {', '.join(_MEMBERS)}")
    code = str(members.get("code", CODE))
    reason = {"part": str(members.get("part", "policy")), "code": code}
    reason["message"] = str(members.get("message", code))
    return reason | {"approvers": _approvers(members["approvers"])} if "approvers" in members else reason


def _approvers(given: Any) -> JsonObject:
    match {"user": False, "roles": []} | given if isinstance(given, dict) else None:
        case {"user": bool(user), "roles": list(roles), **others} if not others and all(
            isinstance(each, str) for each in roles
        ):
            return {"user": user, "roles": sorted(set(roles))}
    raise ValueError('the `approvers` of a reason are not like {"roles": ["finance"], "user": false}')


def approvers_needed(reasons: Sequence[JsonObject], of_tool: Approvers | None) -> list[ApproverGroup]:
    """Returns the groups that must each approve a call, and at least one.

    A reason that names none is for the tool's own approvers, or else for an admin. Every reason keeps its
    group, so that a further reason never makes a call easier to approve.
    """
    named = [ApproverGroup.of(each["approvers"]) for each in reasons if "approvers" in each]
    default = ApproverGroup.of(dict(of_tool)) if of_tool else ADMINS
    needed = [] if reasons and len(named) == len(reasons) else [default]
    for group in named:
        if not any(group.is_within(each) and each.is_within(group) for each in needed):
            needed.append(group)
    return needed


def unmet(needed: Iterable[ApproverGroup], given: Iterable[ApproverGroup]) -> list[ApproverGroup]:
    """Returns the needed groups for which none of the given groups' approvals counts."""
    approved = list(given)
    return [group for group in needed if not any(each.is_within(group) for each in approved)]


def explanation_of(reasons: Iterable[JsonObject]) -> str:
    """Returns the reasons' messages, each as a sentence of its own."""
    messages = dict.fromkeys(each["message"].strip() for each in reasons)
    return " ".join(each if each.endswith(_SENTENCE_ENDS) else f"{each}." for each in messages if each)

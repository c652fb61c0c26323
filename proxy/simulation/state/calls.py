"""Reads from a record who made a call, and what became of it."""

from typing import NamedTuple

from adapters.json_text import JsonObject
from adapters.tools import tool_results
from proxy.identity import key_text
from proxy.policy.history import CallOutcome
from proxy.simulation.recorded_decisions import RecordedDecision, chain_of, is_masked
from proxy.tools.catalog import Tool

FORGOTTEN = "some earlier calls are not known"
UNJUDGED = "an earlier call cannot be judged"
NOTHING_SHOWN: JsonObject = {"tools_used": [], "steps": 0, "failures": 0}
_DECLINED = ("INVALID_ARGUMENTS", "RATE_LIMITED")
_UNANSWERED = ("UPSTREAM_FAILED", "UPSTREAM_TIMEOUT")


class Caller(NamedTuple):
    """The caller and the session of a recorded call. A delegated call has those of its first delegator."""

    agent: str
    tenant: str | None
    user: str | None
    session: str | None
    masked: frozenset[str] = frozenset()
    """The fields whose recorded value may stand for several real ones."""

    @classmethod
    def of(cls, record: JsonObject, *, is_redacted: bool) -> "Caller":
        names = {name: record.get(name) for name in ("tenant", "user", "session")}
        masked = frozenset(name for name, each in names.items() if is_redacted and is_masked(each))
        caller = cls(chain_of(record)[0], names["tenant"], names["user"], names["session"], masked)
        return caller.without_session() if caller.user and has_made_up_session(record) else caller

    def without_session(self) -> "Caller":
        return self._replace(session=None, masked=self.masked - {"session"})

    def as_user(self, user: str | None) -> "Caller":
        return self._replace(user=user, masked=self.masked - {"user"})

    @property
    def doubt(self) -> str:
        """Why the calls under this caller's name may not all be its own, or an empty string."""
        # A session's id tells apart users who share a mask.
        is_told_apart = self.session and "session" not in self.masked
        return (
            f"the {min(self.masked)} of earlier calls is masked" if self.masked and not is_told_apart else ""
        )


class Ending(NamedTuple):
    """What became of a call that was let through. None means that the record does not tell."""

    outcome: CallOutcome
    has_reached: bool | None = True
    """Whether the call reached its tool, and so stays in a history."""
    may_have_run: bool | None = True
    """Whether the call may have had an effect, and so stays in a total."""


def has_made_up_session(record: JsonObject) -> bool:
    """Returns whether the call's chain was given no session, and so has its first key's id for one."""
    return "agent_chain" in record and key_text.is_id(record.get("session") or "")


def conversation_in(record: JsonObject) -> JsonObject:
    """Returns the `tools_used`, `steps` and `failures` that the request itself showed."""
    policy = record["policy"]
    if policy["input"].get("action", {}).get("kind") != "model":
        return NOTHING_SHOWN
    shown = policy.get("conversation", policy["input"]["context"])
    return {name: shown.get(name, nothing) for name, nothing in NOTHING_SHOWN.items()}


def ending_of(record: JsonObject, tool: Tool | None) -> Ending:
    outcome, code, status = record.get("outcome"), record.get("code"), record.get("status") or 0
    if outcome == "ok":
        return Ending("ok", may_have_run=record.get("served_from") != "cache")
    if outcome == "abandoned" and not (record.get("may_have_run") or record.get("usage") or 0 < status < 300):
        return Ending("unknown", None, None)
    if outcome != "failed":  # A call that was refused at the time has no known ending either.
        return Ending("unknown")
    if record.get("may_have_run"):
        return Ending("failed")
    says_if_it_ran = tool is not None and tool.has_effects and not tool.is_idempotent
    if code in _UNANSWERED:
        return Ending("failed", False, False) if says_if_it_ran else Ending("failed", None, None)
    is_plain_http = tool is None or (tool.settings.request is not None and tool.shape is None)
    if says_if_it_ran or code in _DECLINED or (is_plain_http and tool_results.is_refusal(status)):
        return Ending("failed", may_have_run=False)
    return Ending("failed", may_have_run=True if status >= 500 else None)


def is_repeat(record: JsonObject) -> bool:
    """Returns whether the request only asked about an earlier call, or got that call's stored result."""
    is_a_poll = record.get("door") == "approvals" and record.get("outcome") in ("refused", "abandoned")
    return is_a_poll or record.get("served_from") in ("stored", "page")


def was_stopped(original: RecordedDecision) -> bool:
    """Returns whether something other than policy or a person stopped the call, such as a limit."""
    record, then = original.record, original.recorded
    if original.stage == "propose":
        reasons = then.get("reasons", ())
        return any(x["part"] == "limit" or x["code"] in ("INVALID_ARGUMENTS", "BAD_REQUEST") for x in reasons)
    has_waited = then.get("confirm") and record.get("code") in ("APPROVAL_PENDING", "DENIED")
    return record.get("outcome") == "refused" and then["allow"] and not has_waited


def went_on(original: RecordedDecision) -> bool:
    """Returns whether the call was sent at the time, or a proposed one was given to the product."""
    record, then = original.record, original.recorded
    if original.stage == "propose":
        return bool(then["allow"] or record.get("mode") == "observe")
    has_left = record.get("outcome") == "abandoned" and "approval_id" in record and not record["decided_by"]
    return record.get("outcome") != "refused" and not has_left


def was_approved(original: RecordedDecision) -> bool | None:
    """Returns whether a person let the call go on in this very request, or None if nobody was asked."""
    then = original.recorded
    was_held = then.get("confirm") or any(each["part"] == "approval" for each in then.get("reasons", ()))
    was_held = was_held or (original.stage != "propose" and "approval_id" in original.record)
    return went_on(original) if was_held and original.record.get("mode") != "observe" else None

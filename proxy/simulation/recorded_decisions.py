"""Extracts the decisions from a call's record, each in a form that a policy can evaluate again."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from adapters.json_text import JsonObject

Outcome = Literal["allowed", "held", "refused"]
InputPath = tuple[str, ...]

ARGUMENTS: InputPath = ("action", "arguments")
OTHER_ARGUMENTS = "(other)"
"""The key in `argument_types` that stands for the arguments whose names are not recorded."""
_MASKED = re.compile(r"\*\*|\*[.:@]\*|\[redacted\]")


@dataclass(frozen=True, slots=True)
class RecordedDecision:
    """One action that policy was asked about, with the record that it comes from."""

    record: JsonObject
    action: JsonObject
    """The action as it was recorded. For an offered tool, only the name is recorded."""
    recorded: JsonObject
    """The decision at the time: `allow`, `reasons` and perhaps `confirm`."""
    stage: str
    """`offer`, `propose` or `execute` for a tool, and otherwise `model` or `request`."""

    @property
    def response_flags(self) -> list[str]:
        """The flags of the answer or the result that the decision is about. Other decisions have none."""
        flags: list[str] = self.action.get("response_flags", [])
        return flags

    @property
    def subject(self) -> JsonObject:
        """The recorded policy input, which has the user, the agent and the context."""
        subject: JsonObject = self.record["policy"]["input"]
        return subject

    @property
    def context(self) -> JsonObject:
        """The `input.context` that this decision saw. A proposal has totals and flags of its own."""
        context: JsonObject = self.subject["context"]
        if self.response_flags:
            return context | {"flags": list(dict.fromkeys([*context["flags"], *self.response_flags]))}
        if self.stage not in ("offer", "propose"):
            return context
        own = {name: self.recorded[name] for name in ("totals", "flags") if name in self.recorded}
        return {name: each for name, each in context.items() if name != "totals"} | own

    @property
    def totals(self) -> JsonObject:
        totals: JsonObject = self.context.get("totals", {})
        return totals

    @property
    def outcome(self) -> Outcome:
        is_held = self.recorded.get("confirm") and self.stage != "offer"
        return "refused" if not self.recorded["allow"] else "held" if is_held else "allowed"


def of_call(record: JsonObject) -> RecordedDecision | None:
    """Returns the decision on the call itself, or None if the call ended before policy was asked."""
    if not (policy := record.get("policy")):
        return None
    action = policy["input"]["action"]
    # For invalid arguments, policy was asked only whether the caller may see the tool.
    return RecordedDecision(record, action, policy, "execute" if action["kind"] == "tool" else action["kind"])


def of_response(call: RecordedDecision) -> RecordedDecision | None:
    """Returns the decision on the call's answer or result, or None if no guardrail raised a flag for it."""
    if not (given := call.record.get("response_policy")):
        return None
    recorded = {"allow": given["allow"], "reasons": given["reasons"]}  # A response cannot be held.
    return replace(call, action=call.action | {"response_flags": given["flags"]}, recorded=recorded)


def of_tools(record: JsonObject) -> Iterator[RecordedDecision]:
    """Yields the decision on each tool that a model was offered, and on each that it proposed to call."""
    offers = [{"name": name, "allow": True, "reasons": []} for name in record.get("tools_offered", ())]
    for each in (*offers, *({"allow": False} | hidden for hidden in record.get("tools_hidden", ()))):
        yield RecordedDecision(
            record, {"kind": "tool", "name": each["name"], "stage": "offer"}, each, "offer"
        )
    for each in record.get("proposals", ()):
        yield RecordedDecision(record, each["action"], each, "propose")


def chain_of(record: JsonObject) -> tuple[str, ...]:
    """Returns the agents that delegated a recorded call, and then its own."""
    return tuple(record.get("agent_chain") or [record["agent"]])


def is_masked(value: Any) -> bool:
    """Returns whether a value looks masked. A false yes only makes a decision count as `unjudged`."""
    return isinstance(value, str) and _MASKED.search(value) is not None


def masked_in(value: Any, path: InputPath) -> Iterator[InputPath]:
    """Yields the path of each masked value in JSON data, which is itself at `path`."""
    if isinstance(value, dict):
        for name, member in value.items():
            yield from [path] if is_masked(name) else masked_in(member, (*path, name))
    elif is_masked(value) or (isinstance(value, list) and any(any(masked_in(each, path)) for each in value)):
        yield path


def hides_any(value: object, paths: Sequence[str]) -> bool:
    """Returns whether a mask covers one of these dotted paths in a recorded value, or a part of one."""
    if isinstance(value, list):
        return any(hides_any(each, paths) for each in value)
    for path in paths:
        name, _, rest = path.partition(".")
        if not isinstance(value, dict):
            return any(True for _ in masked_in(value, ()))
        member = value.get(name)
        if hides_any(member, [rest]) if rest else any(True for _ in masked_in(member, ())):
            return True
    return False

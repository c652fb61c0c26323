"""The decisions in a call's record, each ready to be put to a policy again."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from adapters.json_text import JsonObject

Outcome = Literal["allowed", "held", "refused"]
InputPath = tuple[str, ...]

ARGUMENTS: InputPath = ("action", "arguments")
OTHER_ARGUMENTS = "(other)"
"""In `argument_types`, for those whose names are not recorded."""
_MASKED = re.compile(r"\*\*|\*[.:@]\*|\[redacted\]")


@dataclass(frozen=True, slots=True)
class Question:
    record: JsonObject
    action: JsonObject
    """As it was recorded. Of an offer, only the name is."""
    said: JsonObject
    """The verdict at the time: `allow`, `reasons` and perhaps `confirm`."""
    stage: str
    """A tool's, or else `model` or `request`."""

    @property
    def subject(self) -> JsonObject:
        subject: JsonObject = self.record["policy"]["input"]
        return subject

    @property
    def outcome(self) -> Outcome:
        is_held = self.said.get("confirm") and self.stage != "offer"
        return "refused" if not self.said["allow"] else "held" if is_held else "allowed"


def of_call(record: JsonObject) -> Question | None:
    """None for a call that ended before policy was asked."""
    if not (policy := record.get("policy")):
        return None
    action = policy["input"]["action"]
    # For invalid arguments, policy was asked only whether the caller may see the tool.
    return Question(record, action, policy, "execute" if action["kind"] == "tool" else action["kind"])


def of_tools(record: JsonObject) -> Iterator[Question]:
    """Those that a model was offered, and those that it called."""
    offers = [{"name": name, "allow": True, "reasons": []} for name in record.get("tools_offered", ())]
    for each in (*offers, *({"allow": False} | hidden for hidden in record.get("tools_hidden", ()))):
        yield Question(record, {"kind": "tool", "name": each["name"], "stage": "offer"}, each, "offer")
    for each in record.get("proposals", ()):
        yield Question(record, each["action"], each, "propose")


def is_masked(value: Any) -> bool:
    """It errs towards yes, which only counts a decision as one that cannot be judged."""
    return isinstance(value, str) and _MASKED.search(value) is not None


def masked_in(value: Any, path: InputPath) -> Iterator[InputPath]:
    if isinstance(value, dict):
        for name, member in value.items():
            yield from [path] if is_masked(name) else masked_in(member, (*path, name))
    elif is_masked(value) or (isinstance(value, list) and any(any(masked_in(each, path)) for each in value)):
        yield path

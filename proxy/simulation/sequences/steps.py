"""The steps of a sequence, as a Rego test writes them."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from adapters.errors import Malformed
from adapters.json_text import JsonObject
from proxy.config.sections.policy import Mode
from proxy.config.spelling import nearest
from proxy.config.values import Wait

MAX_STEPS = 10_000


class Step(BaseModel):
    """One call to a tool or a model, with what becomes of it if it is allowed."""

    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)

    tool: str | None = None
    model: str | None = None
    arguments: JsonObject = {}
    stage: Literal["execute", "propose", "offer"] | None = None
    """The stage of a tool. By default it is `execute` if Sidegate runs the tool, and otherwise `propose`."""
    upstream: str | None = None
    """The upstream at which the product asks for a model."""
    undeclared: bool = False
    """Whether the step means a tool or a model that the configuration does not name."""

    agent: str | None = None
    mode: Mode | None = None
    """The mode in which the agent is taken to be, in place of the configured one."""
    user: str | None = None
    tenant: str | None = None
    roles: list[str] = []
    claims: JsonObject = {}

    session: str | None = None
    task: str | None = None
    intent: str | None = None
    labels: list[str] = []
    flags: list[str] = []
    findings: list[str] = []
    conversation: list[str] | None = None
    """The tools whose calls the conversation shows from now on, in place of those proposed so far."""

    time: str | None = None
    after: Wait = 0.0
    approved: bool = False
    outcome: Literal["ok", "declined", "failed", "unknown"] = "ok"
    result: Any = None
    result_labels: list[str] | None = None
    """The data labels of what a built-in tool returns."""


def steps_in(sequence: JsonObject) -> list[Step]:
    """Returns the steps, each with the shared members that it lacks. Raises Malformed."""
    shared, given = sequence.get("shared"), sequence.get("steps")
    if not isinstance(shared, dict):
        raise Malformed("the first argument of `play_with` must be an object")
    if not isinstance(given, list) or not 0 < len(given) <= MAX_STEPS:
        raise Malformed(f"the steps must be an array of 1 to {MAX_STEPS:,} objects")
    # A shared time is where the clock starts. At every step it would undo `after`.
    later = {name: each for name, each in shared.items() if name != "time"}
    return [_step(later if position else shared, each, position) for position, each in enumerate(given)]


def _step(shared: JsonObject, given: Any, position: int) -> Step:
    if not isinstance(given, dict):
        raise Malformed(f"steps[{position}] must be an object")
    if "model" in given and "tool" not in given:  # The step asks a model, and does not call the shared tool.
        shared = {name: each for name, each in shared.items() if name != "tool"}
    try:
        return Step.model_validate(shared | given)
    except ValidationError as error:
        fault = error.errors()[0]
        name, advice = str(fault["loc"][0]), fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "extra_forbidden":
            meant = nearest(name, Step.model_fields, cutoff=0.6)
            advice = "a step has no such member" + (f"; did you mean `{meant}`?" if meant else "")
        raise Malformed(f"steps[{position}].{name}: {advice}") from None

"""The stored state of a run, from which any sidecar can continue it. The field names are a stored format."""

import time
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Literal

from adapters import json_text
from adapters.json_text import JsonObject
from proxy.core.inbound import UsageTotals
from proxy.errors import ProxyError

FORMAT_VERSION = 1
_OPTIONAL = ("key_id", "is_delegated", "delegators", "child", "is_masked")
"""The fields that are stored only when set, so that an ordinary run is still one of format 1."""

Status = Literal["running", "paused", "completed", "partial", "failed", "cancelled"]
StepKind = Literal["tool", "delegate", "model", "plan", "read", "question", "confirm", "branch", "answer"]
StepStatus = Literal["running", "pending", "ok", "failed", "unknown", "cancelled"]


class Stop(Exception):
    """Raised to end the work on a run, either finally or until it is resumed."""

    def __init__(self, status: Status, code: str = "", message: str = "") -> None:
        self.status = status
        self.reason = {"code": code, "message": message} if code else None

    @classmethod
    def by(cls, refusal: ProxyError) -> "Stop":
        """Returns the stop for a refused request. The run is only paused if the refusal will pass."""
        will_pass = refusal.retryable or refusal.code == "SUSPENDED"
        return cls("paused" if will_pass else "failed", refusal.code, refusal.message)


@dataclass
class Step:
    """One action of a run, such as a tool call, a question to the user or the model's answer."""

    number: int
    round: int
    """A number that is shared by the steps that one model response asked for."""
    kind: StepKind
    name: str = ""
    status: StepStatus = "running"
    arguments: JsonObject = field(default_factory=dict)
    result: Any = None
    page: JsonObject | None = None
    error: JsonObject | None = None
    label: str | None = None
    """The step's id in a flow."""
    call: JsonObject | None = None
    """The model's own tool call, which may hold a signature that must be sent back to it."""
    said: JsonObject | None = None
    """The rest of the model's message. Only the first step of a round has it."""
    created_at: float = field(default_factory=time.time)
    request_id: str | None = None
    approval_id: str | None = None
    repeats: int | None = None
    """The number of the earlier step that made this same write."""
    is_unconfirmed: bool = False
    is_shortened: bool = False
    """Whether the result was too long to keep whole."""
    is_masked: bool = False
    """Whether a value was masked in the answer of the agent that did the step."""
    child: JsonObject | None = None
    """That agent's run: `turn_id`, `keys`, `proposed_by`, what it has `used`, and what it waits for."""

    @property
    def is_open(self) -> bool:
        return self.status in ("running", "pending")

    def succeed(self, result: Any) -> None:
        self.status, self.result = "ok", result

    def fail(self, code: str, message: str, status: StepStatus = "failed") -> None:
        self.status, self.error = status, {"code": code, "message": message}


@dataclass
class Run:
    """One task of an agent, from the user's message to the final answer."""

    id: str
    fingerprint: str
    """A hash of the request that began the run."""
    message: str
    constraints: list[str]
    expected_output: str | JsonObject | None
    stated: JsonObject
    """The caller's session, task, intent, labels and tenant when the run began."""
    planning: str
    flow: list[JsonObject]
    """The flow as it was at the start, because an edit would shift the position of a paused run."""
    status: Status = "running"
    reason: JsonObject | None = None
    steps: list[Step] = field(default_factory=list)
    answer: str | None = None
    output: JsonObject | None = None
    tab: UsageTotals = field(default_factory=UsageTotals)
    """The tokens and the cost of the run so far."""
    background: list[str] | None = None
    """The texts that were recalled for the run, the most useful first."""
    seen: int = 0
    """The number of steps that planning has taken into account."""
    plan: list[JsonObject] | None = None
    """The steps of the current plan that are still to be made."""
    position: int = 0
    """The index of the next step in the flow."""
    held_by: str | None = None
    """The id of the approval that the run's session is waiting for."""
    scale: float = 1.0
    """The measured ratio of the model's real tokens to estimated ones."""
    works_until: float = 0.0
    """The time by which the current driver must stop. Every save sets it."""
    remembered: str | None = None
    """The result of saving the run's conclusion to memory."""
    key_id: str | None = None
    """The id of the issued key with which the run began. The run cannot go on without that key."""
    is_delegated: bool = False
    """Whether that key was delegated. An agent that delegates to itself has no `delegators`."""
    delegators: list[str] = field(default_factory=list)
    """The other agents in the chain of that key. Only a caller with the same ones reaches the run."""

    @property
    def has_ended(self) -> bool:
        return self.status not in ("running", "paused")

    @property
    def schema(self) -> JsonObject:
        return self.expected_output if isinstance(self.expected_output, dict) else {}

    def rounds(self) -> list[list[Step]]:
        return [list(steps) for _, steps in groupby(self.steps, lambda step: step.round)]

    def add(self, kind: StepKind, name: str = "", *, in_same_round: bool = False) -> Step:
        last = self.steps[-1].round if self.steps else 0
        self.steps.append(Step(len(self.steps) + 1, last if in_same_round else last + 1, kind, name))
        return self.steps[-1]

    def packed(self) -> bytes:
        tab = [self.tab.input, self.tab.output, None if self.tab.cost is None else str(self.tab.cost)]
        steps = list(map(_members_of, self.steps))
        return json_text.dump({**_members_of(self), "format": FORMAT_VERSION, "tab": tab, "steps": steps})

    @classmethod
    def unpack(cls, packed: bytes) -> "Run":
        members = json_text.parse_own(packed)
        if members.pop("format") > FORMAT_VERSION:
            raise ProxyError("STATE_UNAVAILABLE", "This run was stored by a newer Sidegate.")
        tokens_in, tokens_out, cost = members["tab"]
        members["tab"] = UsageTotals(tokens_in, tokens_out, None if cost is None else int(cost))
        members["steps"] = [Step(**each) for each in members["steps"]]
        return cls(**members)


def _members_of(stored: Run | Step) -> JsonObject:
    return {name: each for name, each in vars(stored).items() if each or name not in _OPTIONAL}

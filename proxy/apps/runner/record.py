"""A run as it is stored. Any sidecar can go on from this alone."""

import time
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Literal

from adapters import json_text
from adapters.json_text import JsonObject
from proxy.core.inbound import UsageTotals
from proxy.errors import ProxyError

FORMAT_VERSION = 1

Status = Literal["running", "paused", "completed", "partial", "failed", "cancelled"]
StepKind = Literal["tool", "model", "plan", "read", "question", "confirm", "branch", "answer"]
StepStatus = Literal["running", "pending", "ok", "failed", "unknown", "cancelled"]


class Stop(Exception):
    """Ends the work on a run, for good or for now."""

    def __init__(self, status: Status, code: str = "", message: str = "") -> None:
        self.status = status
        self.reason = {"code": code, "message": message} if code else None


@dataclass
class Step:
    number: int
    round: int
    """Shared by the steps that one answer of the model asked for."""
    kind: StepKind
    name: str = ""
    status: StepStatus = "running"
    arguments: JsonObject = field(default_factory=dict)
    result: Any = None
    page: JsonObject | None = None
    error: JsonObject | None = None
    label: str | None = None
    """Its id in a flow."""
    call: JsonObject | None = None
    """The model's own, which may hold a signature that it wants back."""
    said: JsonObject | None = None
    """The rest of the model's message, on the first step of a round."""
    created_at: float = field(default_factory=time.time)
    request_id: str | None = None
    approval_id: str | None = None
    repeats: int | None = None
    """The earlier step that made this same write."""
    is_unconfirmed: bool = False
    is_shortened: bool = False
    """Its result was too long to keep whole."""

    @property
    def is_open(self) -> bool:
        return self.status in ("running", "pending")

    def succeed(self, result: Any) -> None:
        self.status, self.result = "ok", result

    def fail(self, code: str, message: str, status: StepStatus = "failed") -> None:
        self.status, self.error = status, {"code": code, "message": message}


@dataclass
class Run:
    id: str
    fingerprint: str
    """Of the request that began it."""
    message: str
    constraints: list[str]
    expected_output: str | JsonObject | None
    stated: JsonObject
    planning: str
    flow: list[JsonObject]
    """As it was at the start, since an edit would move the place that a paused run has reached."""
    status: Status = "running"
    reason: JsonObject | None = None
    steps: list[Step] = field(default_factory=list)
    answer: str | None = None
    output: JsonObject | None = None
    tab: UsageTotals = field(default_factory=UsageTotals)
    background: list[str] | None = None
    """What was recalled for it, the most useful first."""
    seen: int = 0
    """The steps that planning has taken account of."""
    plan: list[JsonObject] | None = None
    """What is left of it."""
    position: int = 0
    """In the flow."""
    held_by: str | None = None
    """The approval that its session waits for."""
    scale: float = 1.0
    """How many of the model's tokens an estimated one has turned out to be."""
    works_until: float = 0.0
    remembered: str | None = None

    @property
    def has_ended(self) -> bool:
        return self.status not in ("running", "paused")

    @property
    def schema(self) -> JsonObject:
        return self.expected_output if isinstance(self.expected_output, dict) else {}

    def rounds(self) -> list[list[Step]]:
        return [list(steps) for _, steps in groupby(self.steps, lambda step: step.round)]

    def add(self, kind: StepKind, name: str = "", *, beside_the_last: bool = False) -> Step:
        last = self.steps[-1].round if self.steps else 0
        self.steps.append(Step(len(self.steps) + 1, last if beside_the_last else last + 1, kind, name))
        return self.steps[-1]

    def packed(self) -> bytes:
        tab = [self.tab.input, self.tab.output, None if self.tab.cost is None else str(self.tab.cost)]
        return json_text.dump(
            {**vars(self), "format": FORMAT_VERSION, "tab": tab, "steps": list(map(vars, self.steps))}
        )

    @classmethod
    def unpack(cls, packed: bytes) -> "Run":
        members = json_text.parse_own(packed)
        if members.pop("format") > FORMAT_VERSION:
            raise ProxyError("STATE_UNAVAILABLE", "This run was stored by a newer Sidegate.")
        tokens_in, tokens_out, cost = members["tab"]
        members["tab"] = UsageTotals(tokens_in, tokens_out, None if cost is None else int(cost))
        members["steps"] = [Step(**each) for each in members["steps"]]
        return cls(**members)

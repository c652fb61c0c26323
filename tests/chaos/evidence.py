"""What a run leaves to be checked. Every request carries a mark, by which its traces are matched."""

import threading
import time
from bisect import bisect_left
from dataclasses import dataclass, field
from operator import attrgetter

PRODUCTS = ("support", "sales", "billing", "research", "operations")
KINDS = ("whole", "streamed", "paid", "read", "keyed", "unkeyed", "approved", "forbidden")
WRITES = ("refund", "cancel")
SIDECARS = 3
BUDGET = 3
"""Of each payer. A call costs 1."""

IN_PROMPT = "13800138000"
IN_RESPONSE = "4111111111111111"
IN_ARGUMENT = "canary-in-an-argument"
IN_RESULT = "canary-in-a-result"
UPSTREAM_KEY = "made-up-upstream-key"
AGENT_KEY = "sg-made-up-agent-key"


@dataclass
class Call:
    """A call as its caller saw it. The status is 0 if no response came."""

    mark: str
    kind: str
    product: str
    sidecar: int
    is_tool: bool
    status: int = 0
    code: str | None = None
    request_id: str | None = None
    text: str = ""
    is_complete: bool = False
    has_left: bool = False
    at: float = 0.0


@dataclass
class Arrival:
    """A call as a mock server saw it.

    `action` is `model` or a tool, and `treatment` is `served` or a fault.
    """

    mark: str
    action: str
    sidecar: int
    text: str
    treatment: str
    at: float = 0.0


@dataclass
class Event:
    """Something that the run did: `approved` with a mark, or `reloaded` or `killed` with a sidecar."""

    what: str
    subject: object
    at: float = 0.0


@dataclass
class Sample:
    sidecar: int
    megabytes: float
    descriptors: int
    at: float = 0.0


@dataclass
class Period:
    """A stretch of the run, with its faults. A calm period has none."""

    faults: tuple[str, ...]
    began: float
    ended: float


@dataclass
class Evidence:
    calls: list[Call] = field(default_factory=list)
    arrivals: list[Arrival] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)
    periods: list[Period] = field(default_factory=list)
    payers: dict[str, str] = field(default_factory=dict)
    """By mark."""
    forbidden: set[str] = field(default_factory=set)
    records: list[dict] = field(default_factory=list)
    written: dict[str, str] = field(default_factory=dict)
    """Each log, audit segment and page of metrics."""
    exits: dict[str, int] = field(default_factory=dict)
    """Of the sidecars, and of `audit verify` on each log."""
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def add(self, item):
        lists = {Call: self.calls, Arrival: self.arrivals, Event: self.events, Sample: self.samples}
        with self._lock:  # So that each list is in order of time.
            item.at = time.monotonic()
            lists[type(item)].append(item)

    def between(self, began, ended=float("inf")):
        def part(items):
            first, last = (bisect_left(items, each, key=attrgetter("at")) for each in (began, ended))
            return items[first:last]

        return Evidence(part(self.calls), part(self.arrivals), part(self.events))

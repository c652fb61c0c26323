"""The two kinds of request that refer to an earlier call, and the feature's state for one request."""

from collections.abc import Sequence
from dataclasses import dataclass

from adapters.json_text import JsonObject
from proxy.core.attempt import ToolAttempt
from proxy.core.flow import Flow
from proxy.core.request import ToolRequest
from proxy.features.approvals.store.base import Entry
from proxy.forwarding.tools.requests import call_fingerprint
from proxy.tools.snapshot import Snapshot


@dataclass(slots=True, eq=False, repr=False, kw_only=True)
class StatusQuery(ToolRequest):
    """A request for the status of a held call. It is authorized like that call, and never sends it."""

    is_status_query = True
    is_new_call = False

    entry: Entry


@dataclass(slots=True, eq=False, repr=False, kw_only=True)
class ResumedCall(ToolRequest):
    """A retry of a call that failed, perhaps with edited arguments."""

    is_new_call = False

    resume_id: str
    failed: Snapshot
    is_edited: bool

    @property
    def is_a_repeat(self) -> bool:
        """Whether this is an unedited retry of a call that did nothing.

        Such a retry shares that call's key, approval and duplicate window.
        """
        return self.failed.is_repeatable and not self.is_edited

    @property
    def takes_defaults(self) -> bool:
        return self.is_edited

    @property
    def upstream_key(self) -> str | None:
        """The Idempotency-Key for the tool. An unedited call keeps its key, so the tool sees a repeat."""
        return self.key or (None if self.is_edited else self.failed.key)


class ApprovalState:
    """The approval feature's state for one request."""

    entry: Entry | None = None
    """The call's entry in the ledger."""
    earlier: Entry | None = None
    """The entry of an earlier request for this very call, if a feature has asked for it."""
    has_looked_for_earlier = False
    first_mark: tuple[int, float] | None = None
    """The name and the expiry of the mark by which this request goes before others with its key."""
    is_claimed = False
    """Whether this request is the one that sends the entry's call."""
    left_no_trace = False
    """Whether the call did nothing, so that an identical call is this one again and not a second."""
    of_proposals: Sequence[JsonObject] = ()
    """The id and the state of each approval that a model's response asked for."""

    @property
    def is_repeat(self) -> bool:
        """Whether the earlier request has sent the call, so that this one only gets its result."""
        return self.earlier is not None and self.earlier.state in ("running", "done", "unknown")

    @property
    def joins_an_approval(self) -> bool:
        """Whether the call was held before. If it went on by itself now, its approval would send it again."""
        earlier = self.earlier
        return earlier is not None and earlier.kind == "call" and earlier.state not in ("rejected", "refused")


def note_entry(flow: Flow, entry: Entry) -> None:
    flow.state[ApprovalState].entry, flow.facts.is_result_kept = entry, True


def last_attempt(flow: Flow) -> ToolAttempt | None:
    return flow.attempt if isinstance(flow.attempt, ToolAttempt) else None


def was_sent(flow: Flow) -> bool:
    return flow.attempt is not None and flow.attempt.progress.is_sent


def was_served_from_store(flow: Flow) -> bool:
    return (attempt := last_attempt(flow)) is not None and attempt.served_from is not None


def identity_of(flow: Flow, request: ToolRequest) -> str:
    """Returns the call's fingerprint in the ledger. Each resumption that could act again has its own."""
    if isinstance(request, ResumedCall) and not request.is_a_repeat:
        return call_fingerprint(flow, request, [request.resume_id, request.failed.resumes_left])
    return call_fingerprint(flow, request)

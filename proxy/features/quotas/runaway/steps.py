"""Derives what a request adds to its session: a step at its start, and tokens or a failure at its end."""

import hashlib
import time

from adapters import json_text
from adapters.formats.contract import MAX_NAME_LENGTH, History
from proxy.clock import timestamp
from proxy.core.flow import Flow
from proxy.core.request import ModelRequest, Request, ToolRequest
from proxy.features.quotas.config import Runaway
from proxy.features.quotas.reservations import Proposal, SessionDelta, SessionKey, Step
from proxy.features.quotas.runaway.sessions import FINGERPRINT_LENGTH
from proxy.features.quotas.state import QuotaState, is_counted
from proxy.tools.catalog import Catalog
from proxy.tools.snapshot import fingerprint

_REFUSALS_THAT_COUNT = ("CIRCUIT_OPEN", "INVALID_ARGUMENTS", "DENIED", "NOT_FOUND")


def is_step(request: Request | None) -> bool:
    if isinstance(request, ModelRequest):
        return request.format.purpose == "generate"
    return isinstance(request, ToolRequest) and not request.is_status_query


def step_of(flow: Flow, session: SessionKey, limits: Runaway) -> Step:
    request, mark = flow.request, ""
    if limits.repeats and isinstance(request, ModelRequest):
        mark = _shortened(hashlib.sha256(request.source).hexdigest())
    elif limits.repeats and isinstance(request, ToolRequest):
        mark = _fingerprint_of(request)
    return Step(session, limits, mark, _proposal_of(flow))


def _proposal_of(flow: Flow) -> Proposal | None:
    request, proposed_by = flow.request, flow.facts.proposed_by
    return (
        Proposal(proposed_by, _fingerprint_of(request))
        if proposed_by and isinstance(request, ToolRequest)
        else None
    )


def _fingerprint_of(request: ToolRequest) -> str:
    return _shortened(fingerprint(request.tool.key, request.arguments, request.page_token))


def _shortened(digest: str) -> str:
    return f"{digest[: FINGERPRINT_LENGTH - 1]},"


def delta_of(flow: Flow, session: SessionKey, *, counts_failures: bool) -> SessionDelta | None:
    request, state, outcome, error = flow.request, flow.state[QuotaState], flow.outcome, flow.error
    if isinstance(request, ModelRequest):
        tokens, has_succeeded = (
            state.billed_tokens,
            _has_own_success(flow.plan.catalog, request.summary.history),
        )
        return SessionDelta(session, tokens, has_succeeded=has_succeeded) if tokens or has_succeeded else None
    assert isinstance(request, ToolRequest)
    delta = SessionDelta(
        session, proposal=_proposal_of(flow), duration=time.monotonic() - flow.inbound.started
    )
    if outcome == "ok":
        return delta._replace(has_succeeded=True) if counts_failures else None
    if outcome == "abandoned" or (state.runaway_approval and not is_counted(flow)):
        return None
    if outcome == "refused" and not (error and error.code in _REFUSALS_THAT_COUNT):
        return None
    what = error.code if error else f"answered {flow.status}" if (flow.status or 0) >= 400 else "failed"
    failure = {"tool": request.tool.key, "error": what, "request_id": flow.id, "time": timestamp(time.time())}
    return delta._replace(failure=json_text.dump_plain(failure).decode())


def _has_own_success(catalog: Catalog, history: History) -> bool:
    """Returns whether the latest turn called no tool, or succeeded with a tool that the product runs."""
    if not history.step_results:
        return False
    step = history.step_results[-1]
    if step.ends_in_text:
        return True
    failed = {call_id for call_id, _ in history.failed[len(history.failed) - step.failures :]}
    first = len(history.calls) - step.calls
    for name, (call_id, _) in zip(history.tools_used[first:], history.calls[first:], strict=True):
        tool = catalog.named(name[:MAX_NAME_LENGTH])
        if call_id not in failed and not any(each.server for each in (tool, *catalog.behind_a_prefix(tool))):
            return True
    return False
